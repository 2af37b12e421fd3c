// What a run was denied, with Allow while the run is live.

import { action, confirmed } from "./action.js";
import { h } from "./dom.js";
import { commandLine } from "./format.js";
import { postWithKey } from "./key.js";
import { panel, sentence } from "./parts.js";
import { clipped } from "./text.js";

/** A run lists no more denials or protected files than this. Its events have the rest. */
const MOST_LISTED = 50;
/** How the run's `grants` name a line of policy. @type {Record<string, string>} */
const VERBS = { "network.allow": "allow", "files.read": "read", "files.write": "write" };

/** Such as "3 denied", or nothing. @param {Run} run */
export function deniedCount({ denials }) {
  const count = denials.filter((denial) => !denial.incidental).length;
  return count > 0 && `${count}${denials.length >= MOST_LISTED ? " or more" : ""} denied`;
}

/** @param {unknown[]} listed */
const cutNote = (listed) =>
  listed.length >= MOST_LISTED && h("p.muted", {}, `These are the first ${MOST_LISTED}. The timeline has any others.`);

/** @param {Run} run @param {Denial} denial */
function allowButton(run, { target, allowedBy, liveRemedy, inferred }) {
  if (!allowedBy || !liveRemedy) return null;
  const grant = `${VERBS[allowedBy.key]} ${allowedBy.value}`;
  const last = run.grants.findLast((it) => it === grant || it === `revoke ${allowedBy.value}`);
  if (last === grant) return h("span.badge.good", {}, "allowed since");
  const allow = async () => {
    const detail = [
      `This adds ${allowedBy.value} to ${allowedBy.key} until the run ends. The agent has to try again.`,
      inferred && " The denial rests on what the agent printed, and an agent can print anything.",
    ];
    if (await confirmed("Allow this for the run?", detail, "Allow it"))
      await postWithKey(`/api/runs/${run.id}/allow`, { target });
  };
  return run.state === "running" && action("Allow", "small", `${run.id} ${target}`, allow);
}

/** @param {Run} run */
export function denials(run) {
  const item = (/** @type {Run["denials"][0]} */ it) => {
    const notes = [
      it.kind,
      it.count > 1 && `${it.count} times`,
      it.inferred && "inferred",
      it.incidental && "incidental",
    ];
    return h(
      "div.item",
      {},
      h("code.bad", {}, it.target),
      h("p.muted", {}, `${notes.filter(Boolean).join(", ")}: ${it.rule}`),
      it.command.length > 0 && h("code.muted", {}, clipped(commandLine(it.command), 200)),
      h("p", {}, h("strong", {}, "Remedy: "), sentence(it.remedy)),
      allowButton(run, it),
    );
  };
  const tampered = run.tampered.map((path) => h("code.bad", {}, path));
  return [
    run.denials.length > 0 && panel("Denials", cutNote(run.denials), run.denials.map(item)),
    tampered.length > 0 && panel("Protected files that changed", cutNote(tampered), tampered),
  ];
}
