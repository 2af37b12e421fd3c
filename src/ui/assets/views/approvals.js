// The requests that wait for an answer.

import { post, repeat } from "../api.js";
import { approver } from "../approver.js";
import { draw, h } from "../dom.js";
import { commandLine, span } from "../format.js";
import { action, empty, facts, heading, link } from "../parts.js";

/** @param {Approval} approval */
function card({ id, runId, kind, target, command, rule, expiresAt }) {
  const answer = (/** @type {string} */ label, /** @type {string} */ tone, /** @type {string} */ decision) =>
    action(label, tone, id, () => post(`/api/approvals/${encodeURIComponent(id)}`, { decision }));
  return h(
    "section.card.panel.question",
    { "data-key": id },
    h("h2", {}, h("span.badge.warn", {}, kind), h("code", {}, target)),
    facts({
      Run: link("runs", runId),
      "Asked by": command.length > 0 && h("code", {}, commandLine(command)),
      Rule: rule,
    }),
    h(
      "div.actions",
      {},
      answer("Allow once", "primary", "allow_once"),
      answer("Allow for this run", "normal", "allow_run"),
      answer("Deny", "danger", "deny"),
      h("span.muted", {}, `Denied in ${span(Date.parse(expiresAt) - Date.now())}, if nobody answers`),
    ),
  );
}

/** @param {Place} place */
export function approvals({ root, signal }) {
  const about =
    "While the console is open you are an approver. With no approver, a request that asks is denied at once.";
  const render = async () => {
    const { pending } = approver;
    const none = pending
      ? empty("Nothing is waiting", "A request under a policy’s ", h("code", {}, "ask"), " rule will appear here.")
      : empty("Connecting…");
    // A new one goes last, so that it never moves a button from under the pointer.
    const shown = [...root.querySelectorAll(".question")].map((card) => card.getAttribute("data-key"));
    const place = (/** @type {Approval} */ { id }) => (shown.includes(id) ? shown.indexOf(id) : shown.length);
    const cards = pending?.toSorted((a, b) => place(a) - place(b)).map(card);
    draw(root, heading("Approvals", about), cards?.length ? cards : h("div.card", {}, none));
  };
  approver.addEventListener("change", render, { signal });
  repeat(1000, signal, render, console.error);
}
