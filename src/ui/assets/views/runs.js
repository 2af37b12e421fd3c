// The runs, newest first, a page at a time.

import { action, confirmed } from "../action.js";
import { get, post, search } from "../api.js";
import { deniedCount } from "../denials.js";
import { h, valueOf } from "../dom.js";
import { NONE, count, duration, isLive, moment, title } from "../format.js";
import { badge, choices, empty, heading, keep, link, step, table } from "../parts.js";

const PAGE = 50;
const STATES = {
  "": "All",
  "queued,running": "Live",
  succeeded: "Succeeded",
  "failed,timed_out,lost": "Failed",
  stopped: "Stopped",
};
const COLUMNS = [
  "State",
  "Run.wide",
  "Adapter.minor",
  "Duration.number.minor",
  "Started.number.minor",
  "Ended.number.minor",
  "PID.number.minor",
  ".number",
];

/** @param {Run} run @param {string} tone */
export const stopButton = (run, tone) =>
  isLive(run) && action("Stop", tone, run.id, () => post(`/api/runs/${run.id}/stop`));

/** @param {Run} run @returns {[string, ...Child[]]} */
function row(run) {
  const denied = deniedCount(run);
  const about = [
    link("runs", run.id),
    run.agent && h("span", {}, `@${run.agent}`),
    denied && h("span.bad", {}, denied),
  ];
  return [
    run.id,
    badge(run.state),
    [h("div.cut", {}, title(run)), h("div.about", {}, about)],
    run.adapter ?? NONE,
    duration(run),
    moment(run.startedAt),
    moment(run.endedAt),
    run.pid?.toString() ?? NONE,
    stopButton(run, "small"),
  ];
}

/** @param {string} agent */
async function stopAll(agent) {
  const question = agent ? `Stop all runs of @${agent}?` : "Stop all runs?";
  const detail = "This ends the queued ones too, and those that are not on this page. For root, that is every user’s.";
  if (await confirmed(question, detail, "Stop them")) await post(`/api/runs/stop${search({ agent })}`);
}

/** @param {Place} place */
export function runs({ root, query, signal }) {
  const filter = { agent: query.get("agent") ?? "", state: query.get("state") ?? "" };
  /** The `after` of each page on the way to this one. @type {string[]} */
  let trail = query.get("pages")?.split(",") ?? [];
  /** @type {Run[]} */
  let shown = [];

  /** @param {Partial<typeof filter>} change */
  function narrow(change) {
    Object.assign(filter, change);
    turnTo([]);
  }

  /** @param {string[]} pages */
  function turnTo(pages) {
    [trail, shown] = [pages, []];
    history.replaceState(null, "", `#/runs${search({ ...filter, pages: trail.join() })}`);
    refresh();
  }

  /** While the pointer is at a Stop, each row stays in its place, so that a click stops that run. @param {Run[]} fresh */
  function rowsToShow(fresh) {
    const isHeld = shown.length > 0 && root.querySelector("tr:hover button, td:last-child:hover");
    return isHeld ? shown.map((old) => fresh.find(({ id }) => id === old.id) ?? old) : fresh;
  }

  const refresh = keep(root, signal, 1000, async () => {
    /** @type {[{runs: Run[], next: number | null}, {agents: Agent[]}, Host]} */
    const [page, { agents }, host] = await Promise.all([
      get(`/api/runs${search({ ...filter, limit: String(PAGE), after: trail.at(-1) })}`, signal),
      get("/api/agents", signal),
      get("/api/host", signal),
    ]);
    shown = rowsToShow(page.runs);
    const isBehind = shown.map(({ id }) => id).join() !== page.runs.map(({ id }) => id).join();
    const { agent, state } = filter;
    const { running, queued } = agents.find(({ name }) => name === agent)?.runs ?? host.runs;
    const names = new Set(["", agent, ...agents.map(({ name }) => name), ...page.runs.map((run) => run.agent ?? "")]);
    const options = [...names]
      .sort()
      .map((name) =>
        h(
          "option",
          { "data-key": `@${name}`, value: name || true, selected: name === agent },
          name ? `@${name}` : "All agents",
        ),
      );
    const none =
      agent || state || trail.length
        ? empty("No runs match", "Try another state or agent.")
        : empty("No runs yet", "Start one with ", h("code", {}, 'pinfold run claude "fix the failing test"'));
    return [
      heading(
        "Runs",
        [`${running} running, ${queued} queued`, isBehind && h("span.cut", {}, "Paused under the pointer")],
        running + queued > 0 && action("Stop all", "danger", agent, () => stopAll(agent)),
      ),
      h(
        "div.tools",
        {},
        choices("State", STATES, state, (state) => narrow({ state })),
        h("select", { "aria-label": "Agent", onchange: (event) => narrow({ agent: valueOf(event) }) }, options),
        (page.next !== null || trail.length > 0) &&
          h(
            "div.actions",
            {},
            h("span.muted", {}, `Page ${trail.length + 1}, ${count(page.runs.length, "run")}`),
            step("Newer", trail.length > 0, () => turnTo(trail.slice(0, -1))),
            step("Older", page.next !== null, () => turnTo([...trail, String(page.next)])),
          ),
      ),
      shown.length ? table(COLUMNS, shown.map(row)) : h("div.card", {}, none),
    ];
  });
}
