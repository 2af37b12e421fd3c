// The tasks, and one task with its diff.

import { get } from "../api.js";
import { diffView, tally } from "../diff.js";
import { draw, h } from "../dom.js";
import { clock, count, moment, title, worker } from "../format.js";
import { asked, action, badge, empty, facts, failure, heading, keep, link, loading, table } from "../parts.js";

const PAGE = 100;
const RECENT_RUNS = 10;

/** @param {Task} task @returns {[string, ...Child[]]} */
const row = (task) => [
  task.id,
  badge(task.agentStatus),
  [h("div.cut", {}, title(task)), h("div.about", {}, link("tasks", task.id), h("span.cut", {}, task.repo))],
  worker(task),
  String(task.runs.length),
  moment(task.updatedAt),
];

/** @param {Place} place */
export function tasks({ root, signal }) {
  let limit = PAGE;
  const more = () => {
    limit += PAGE;
    refresh();
  };
  const refresh = keep(root, signal, 2000, async () => {
    /** @type {{tasks: Task[]}} */
    const { tasks } = await get(`/api/tasks?limit=${limit}`, signal);
    const none = empty("No tasks yet", "Make one with ", h("code", {}, 'pinfold task new claude "…"'));
    return [
      heading("Tasks", "Each works on a checkout of its own, over as many runs as it takes."),
      tasks.length
        ? table(["Status", "Task.wide", "Agent", "Runs.number", "Updated.number"], tasks.map(row))
        : h("div.card", {}, none),
      tasks.length >= limit && h("div.tools", {}, h("button", { onclick: more }, "Show more")),
    ];
  });
}

/** @param {Place} place */
export function task({ root, id, signal }) {
  const [top, bar, changes] = [h("div.view"), h("div.tools"), h("div")];
  root.append(top, bar, changes);
  let [version, turn] = ["", 0];

  // A diff runs git in a sandbox, so it is read when the task changes and on request.
  async function readDiff() {
    const own = ++turn;
    /** @type {Diff | Error} */
    const diff = await get(`/api/tasks/${id}/diff`, signal).catch((error) => error);
    if (own !== turn) return;
    const summary = !(diff instanceof Error) && [
      tally(diff),
      h("span.muted", {}, `in ${count(diff.files.length, "file")}, at ${clock(new Date().toISOString())}`),
      diff.truncated && h("span.badge.warn", {}, "cut short"),
    ];
    draw(bar, h("h2", {}, "Changes"), summary, h("div.actions", {}, action("Refresh", "small", id, readDiff)));
    changes.replaceChildren(diff instanceof Error ? failure(diff) : diffView(diff));
  }

  keep(top, signal, 2000, async () => {
    /** @type {Task} */
    const task = await get(`/api/tasks/${id}`, signal);
    if (!version) changes.append(loading());
    if (version !== task.updatedAt + task.agentStatus) readDiff();
    version = task.updatedAt + task.agentStatus;
    const runs = task.runs.slice(-RECENT_RUNS).map((run) => link("runs", run));
    const known = facts({
      Repository: h("code", {}, task.repo),
      Branch: [h("code", {}, task.branch), " from ", h("code", {}, task.base)],
      Runs: runs.length > 0 && h("span.chips", {}, task.runs.length > RECENT_RUNS && "…", runs),
    });
    return [
      heading(title(task), [badge(task.agentStatus), link("tasks", task.id), h("span", {}, worker(task))]),
      h("div.card.panel", {}, known, asked(task)),
    ];
  });
}
