// The requests that wait for an answer, and below them the outcomes of the others.

import { action, toast } from "../action.js";
import { post, repeat } from "../api.js";
import { approver } from "../approver.js";
import { draw, h } from "../dom.js";
import { commandLine, span, title, worker } from "../format.js";
import { postWithKey } from "../key.js";
import { empty, facts, heading, link } from "../parts.js";

/** @typedef {import("../approver.js").Asked} Asked */

/** @type {Record<string, [tone: string, text: string]>} */
const OUTCOMES = {
  allowed_once: ["good", "Allowed once"],
  allowed_for_run: ["good", "Allowed for this run"],
  denied: ["bad", "Denied"],
  no_approver: ["bad", "Denied, since no approver was connected"],
  timed_out: ["bad", "Denied, since nobody answered in time"],
  withdrawn: ["plain", "Withdrawn, since the run stopped waiting"],
};

/** @param {Approval} approval */
function answers({ id, target, rule, expiresAt }) {
  const path = `/api/approvals/${encodeURIComponent(id)}`;
  const answer = (/** @type {string} */ label, /** @type {string} */ tone, /** @type {string} */ decision) =>
    action(label, tone, id, () => post(path, { decision }));
  const always = async () => {
    await postWithKey(path, { decision: "allow_always" });
    toast(`${target} is now allowed for later runs in this workspace too.`);
  };
  return [
    answer("Allow once", "primary", "allow_once"),
    answer("Allow for this run", "normal", "allow_run"),
    // Only a host can be saved for a workspace.
    rule.startsWith("network.ask ") && action("Allow always", "normal", id, always),
    answer("Deny", "danger", "deny"),
    h("span.muted", {}, `Denied in ${span(Date.parse(expiresAt) - Date.now())}, if nobody answers`),
  ];
}

/** @param {Asked["outcome"]} outcome */
function verdict(outcome) {
  if (outcome === undefined) return h("strong.plain", {}, "No longer waiting");
  if (outcome === null) return h("strong.plain", {}, "No longer waiting. The outcome could not be read; see the run.");
  const [tone, text] = OUTCOMES[outcome.state] ?? ["plain", outcome.state];
  const { decidedBy, onBehalfOf } = outcome;
  return h(`strong.${tone}`, {}, text, decidedBy && ` by ${decidedBy}`, onBehalfOf && ` for ${onBehalfOf}`);
}

/** @param {Asked} asked */
function card({ approval, isWaiting, run, outcome }) {
  const { id, runId, kind, target, command, rule } = approval;
  return h(
    `section.card.panel.question.${isWaiting ? "waiting" : "settled"}`,
    { "data-key": id },
    h("h2", {}, h(`span.badge.${isWaiting ? "warn" : "plain"}`, {}, kind), h("code", {}, target)),
    facts({
      Agent: run && `${worker(run)}, as ${run.user}`,
      Workspace: run && h("code", {}, run.workspace || run.cwd),
      Run: h("div.cut", {}, link("runs", runId), " ", run && title(run)),
      "Asked by": command.length > 0 && h("code", {}, commandLine(command)),
      Rule: rule,
    }),
    h("div.actions", {}, isWaiting ? answers(approval) : verdict(outcome)),
  );
}

/** @param {Place} place */
export function approvals({ root, signal }) {
  const about =
    "While the console is open you are an approver. With no approver, a request that asks is denied at once.";
  const [top, list] = [h("div"), h("div.view")];
  root.append(heading("Approvals", about), top, list);

  const render = async () => {
    const known = [...approver.asked.values()].filter(({ run }) => run !== undefined);
    const waiting = known.filter(({ isWaiting }) => isWaiting);
    let order = [...waiting, ...known.filter(({ isWaiting }) => !isWaiting).reverse()];
    // While the pointer is on a card, each card stays in its place and a new one goes last.
    if (list.querySelector(".question:hover")) {
      const shown = [...list.children].map((card) => card.getAttribute("data-key"));
      const place = (/** @type {Asked} */ { approval: { id } }) =>
        shown.includes(id) ? shown.indexOf(id) : shown.length;
      order = order.toSorted((a, b) => place(a) - place(b));
    }
    const { pending } = approver;
    const none = pending
      ? empty("Nothing is waiting", "A request under a policy’s ", h("code", {}, "ask"), " rule will appear here.")
      : empty("Connecting…");
    const status = pending ? (pending.length ? `${pending.length} waiting` : "Nothing is waiting") : "Connecting…";
    draw(top, order.length || pending?.length ? h("p.muted", { role: "status" }, status) : h("div.card", {}, none));
    draw(list, order.map(card));
  };
  approver.addEventListener("change", render, { signal });
  void repeat(1000, signal, render, console.error);
}
