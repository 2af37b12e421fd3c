// The tasks, newest first.

import { get } from "../api.js";
import { h } from "../dom.js";
import { labelsOf, moment, title, worker } from "../format.js";
import { badge, chips, empty, heading, keep, link, table } from "../parts.js";

const PAGE = 100;
const COLUMNS = ["Status", "Task.wide", "Agent.minor", "Runs.number.minor", "Updated.number.minor"];

/** @param {Task} task @returns {[string, ...Child[]]} */
function row(task) {
  const about = [
    link("tasks", task.id),
    task.name && h("strong", {}, task.name),
    task.branchLacks && h("span.bad", {}, "work is not on the branch"),
    chips(labelsOf(task)),
    h("span.cut", {}, task.repo),
  ];
  return [
    task.id,
    badge(task.agentStatus),
    [h("div.cut", {}, title(task)), h("div.about", {}, about)],
    worker(task),
    String(task.runs.length),
    moment(task.updatedAt),
  ];
}

/** @param {Place} place */
export function tasks({ root, query, signal }) {
  let pages = Number(query.get("pages")) || 1;
  const more = () => {
    history.replaceState(null, "", `#/tasks?pages=${++pages}`);
    void refresh();
  };
  const refresh = keep(root, signal, 2000, async () => {
    /** @type {Task[]} */
    const tasks = [];
    /** @type {number | null} */
    let next = null;
    for (let read = 0; read === 0 || (read < pages && next !== null); read++) {
      /** @type {{tasks: Task[], next: number | null}} */
      const page = await get(`/api/tasks?limit=${PAGE}${next === null ? "" : `&after=${next}`}`, signal);
      tasks.push(...page.tasks);
      next = page.next;
    }
    const none = empty("No tasks yet", "Make one with ", h("code", {}, 'pinfold task new claude "…"'));
    return [
      heading("Tasks", "Each works on a checkout of its own, over as many runs as it takes."),
      tasks.length ? table(COLUMNS, tasks.map(row)) : h("div.card", {}, none),
      next !== null && h("div.tools", {}, h("button", { onclick: more }, "Show more")),
    ];
  });
}
