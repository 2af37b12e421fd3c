// A run's held changes to protected files, to read and then apply or discard.

import { action, confirmed } from "./action.js";
import { get } from "./api.js";
import { wholePatch } from "./diff.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { postWithKey } from "./key.js";
import { badge, failure, loading, sentence } from "./parts.js";

const DANGER = "Protected files can make this host run code, so read the changes before you apply them.";

/** @param {HeldChanges["changes"][0]} change */
function file({ path, kind, conflict, diff }) {
  const clash = conflict && h("span.badge.warn", {}, "changed on the host since");
  return h(
    "details.card.file",
    { open: true },
    h("summary", {}, h("code", {}, path), clash, badge(kind)),
    wholePatch(diff),
  );
}

/** For a run that has ended. @param {string} id @param {AbortSignal} signal */
export function heldChanges(id, signal) {
  const body = h("div", {}, loading());

  /** The digest makes the daemon refuse if what is held is no longer what the page shows. @param {HeldChanges} held */
  function buttons({ changes, digest }) {
    const what = count(changes.length, "held change");
    const force = changes.some((change) => change.conflict);
    const settle = async (/** @type {object} */ request, /** @type {string} */ outcome) => {
      let note = "";
      try {
        await postWithKey(`/api/runs/${id}/apply`, { digest, ...request });
        note = outcome;
      } finally {
        await load(note);
      }
    };
    const apply = async () => {
      const detail = [DANGER, force && " This also replaces what has changed on the host since the run."];
      if (await confirmed(`Apply ${what}?`, detail, "Apply them")) await settle({ force }, `Applied ${what}.`);
    };
    const discard = async () => {
      if (await confirmed(`Discard ${what}?`, "The host’s files stay as they are.", "Discard them"))
        await settle({ discard: true }, `Discarded ${what}.`);
    };
    return h("div.actions", {}, action("Apply", "small", digest, apply), action("Discard", "small", digest, discard));
  }

  /** @param {string} note */
  async function load(note) {
    /** @type {HeldChanges | Error} */
    const held = await get(`/api/runs/${id}/held`, signal).catch((error) => error);
    if (held instanceof Error) return body.replaceChildren(failure(held));
    const gone = "Nothing is held any more. The changes were applied or discarded, or a later run went on from them.";
    const hasAny = held.changes.length > 0;
    const status = h("span.muted", { role: "status" }, note || (hasAny ? DANGER : gone));
    const warnings = held.warnings.map((warning) => h("p.muted", {}, sentence(warning)));
    body.replaceChildren(
      h("div", {}, h("div.bar", {}, status, hasAny && buttons(held)), warnings, held.changes.map(file)),
    );
  }

  void load("");
  return h("details.card.changes", { open: true }, h("summary", {}, h("strong", {}, "Held changes")), body);
}
