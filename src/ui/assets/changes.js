// What a run changed in its workspace, with its undo.

import { action, confirmed } from "./action.js";
import { get } from "./api.js";
import { diffView } from "./diff.js";
import { draw, h } from "./dom.js";
import { postWithKey } from "./key.js";
import { badge, failure, loading, sentence } from "./parts.js";

const MAX_NAMED = 12;

/** @param {ChangeCounts} counts */
export function changeSummary({ added, modified, deleted, git }) {
  const parts = Object.entries({ added, modified, deleted, "in git's own files": git });
  return parts.flatMap(([what, count]) => (count ? [`${count} ${what}`] : [])).join(", ") || "No changes";
}

/** @param {string[]} paths */
const someOf = (paths) => paths.slice(0, MAX_NAMED).join(", ") + (paths.length > MAX_NAMED ? " and more" : "");

/** Shows what would change, and asks. @param {string} id @param {boolean} redo @returns {Promise<string>} */
async function undo(id, redo) {
  const ask = async (/** @type {object} */ request) =>
    /** @type {Undone} */ (await postWithKey(`/api/runs/${id}/undo`, { redo, ...request }));
  const plan = async () => {
    const gentle = await ask({ dryRun: true });
    if (gentle.liveRun) throw new Error(`run ${gentle.liveRun} is at work in the same workspace; stop it first`);
    return gentle.conflicts.length ? ask({ dryRun: true, force: true }) : gentle;
  };
  const planned = await plan();
  const { changes, conflicts, left } = planned;
  if (!changes.length) return "There is nothing to undo.";
  const paths = changes.filter((it) => !it.git).map((it) => it.path);
  const detail = [
    `This changes ${[someOf(paths), paths.length < changes.length && "git's own files"].filter(Boolean).join(", and ")}.`,
    conflicts.length > 0 && `These have changed again since, and are replaced too: ${someOf(conflicts)}.`,
    left.length > 0 && `These stay as they are: ${someOf(left.map((it) => it.path))}.`,
    "Whatever is replaced is saved first.",
  ];
  const question = redo ? "Take back the last undo?" : "Undo this run?";
  if (!(await confirmed(question, detail.filter(Boolean).join(" "), redo ? "Redo" : "Undo"))) return "";
  if (JSON.stringify(await plan()) !== JSON.stringify(planned)) {
    throw new Error("the workspace has changed while the question stood, so nothing was done");
  }
  await ask({ force: conflicts.length > 0 });
  return redo ? "The undo was taken back." : "The run's changes were undone.";
}

/** It loads when it is opened, since a live run's workspace is read each time. */
export class Changes {
  /** @param {string} id @param {AbortSignal} signal */
  constructor(id, signal) {
    this.id = id;
    this.signal = signal;
    this.hasEnded = false;
    this.summary = h("summary");
    this.bar = h("div.bar");
    this.body = h("div");
    this.element = h("details.card.changes", {}, this.summary, this.bar, this.body);
    this.element.ontoggle = () => this.load();
  }

  /** @param {RunCheckpoints} checkpoints @param {boolean} hasEnded */
  update({ changes }, hasEnded) {
    draw(this.summary, h("strong", {}, "Changes"), " ", changes && h("span.muted", {}, changeSummary(changes)));
    if (hasEnded !== this.hasEnded) void this.load();
    this.hasEnded = hasEnded;
    this.drawBar("");
  }

  /** @param {string} note */
  drawBar(note) {
    const button = (/** @type {string} */ label, /** @type {boolean} */ redo) =>
      action(label, "small", this.id, async () => this.drawBar(await undo(this.id, redo)));
    const buttons = this.hasEnded
      ? [button("Undo", false), button("Redo", true)]
      : action("Refresh", "small", this.id, () => this.load());
    draw(this.bar, h("span.muted", { role: "status" }, note), h("div.actions", {}, buttons));
  }

  async load() {
    if (!this.element.hasAttribute("open")) return;
    this.body.replaceChildren(loading());
    try {
      /** @type {ChangeList} */
      const list = await get(`/api/runs/${this.id}/changes`, this.signal);
      /** @type {Diff} */
      const diff = await get(`/api/runs/${this.id}/diff`, this.signal);
      const others = list.changes.filter((it) => (it.directory || it.git) && !it.path.includes("/objects/"));
      const notes = [
        ...list.warnings,
        list.truncated && "The changes are too many, and only the first are shown.",
        list.skipped.length > 0 && `Not in the checkpoint: ${someOf(list.skipped.map((it) => it.path))}.`,
        others.length > 100 && "`pinfold diff --stat` lists the rest of the directories and git's own files.",
      ];
      this.body.replaceChildren(
        h(
          "div",
          {},
          notes.map((note) => note && h("p.muted", {}, sentence(note))),
          (diff.files.length > 0 || !list.changes.length) && diffView(diff),
          others.slice(0, 100).map((it) => h("p", {}, badge(it.kind), " ", h("code", {}, it.path))),
        ),
      );
    } catch (error) {
      this.body.replaceChildren(failure(/** @type {Error} */ (error)));
    }
  }
}
