// Starts the console, and shows the view that the address names: `#/SECTION[/ID][?QUERY]`.

import { watchPointer } from "./action.js";
import { takeToken } from "./api.js";
import { startApproving } from "./approver.js";
import { byId, h } from "./dom.js";
import { empty, rememberRow } from "./parts.js";
import { enterSection, startShell, wakeDaemon } from "./shell.js";
import { adapters } from "./views/adapters.js";
import { approvals } from "./views/approvals.js";
import { run } from "./views/run.js";
import { runs } from "./views/runs.js";
import { results } from "./views/search.js";
import { task } from "./views/task.js";
import { tasks } from "./views/tasks.js";
import { usage } from "./views/usage.js";

const LISTS = new Map(Object.entries({ runs, tasks, approvals, adapters, usage, search: results }));
const SINGLES = new Map(Object.entries({ runs: run, tasks: task }));

let leaving = new AbortController();

function route() {
  const [, section, id = "", query] = /^#\/(\w+)(?:\/([\w-]+))?(?:\?(.*))?$/.exec(location.hash || "#/runs") ?? [];
  leaving.abort();
  leaving = new AbortController();
  const [root, view] = [h("div.view"), (id ? SINGLES : LISTS).get(section)];
  byId("view").replaceChildren(root);
  document.querySelector(".toast")?.remove();
  enterSection(section);
  if (view) view({ root, id, query: new URLSearchParams(query), signal: leaving.signal });
  else root.append(empty("There is no such page"));
}

addEventListener("hashchange", () => {
  if (takeToken()) return location.reload();
  route();
  byId("view").focus({ preventScroll: true });
  scrollTo(0, 0);
});

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target instanceof HTMLInputElement || event.target instanceof HTMLTextAreaElement)
    return;
  event.preventDefault();
  byId("words").focus();
});

addEventListener("click", rememberRow);
// A view is empty at first, so the browser has nothing to scroll back to.
history.scrollRestoration = "manual";

takeToken();
watchPointer();
// The shell reports whatever is wrong.
await wakeDaemon().catch(() => {});
startShell();
startApproving();
route();
