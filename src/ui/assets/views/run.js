// One run: its log, and beside that what it is, what it was denied, and why it went wrong.

import { action } from "../action.js";
import { get, isOutage, repeat } from "../api.js";
import { Changes } from "../changes.js";
import { denials } from "../denials.js";
import { draw, h } from "../dom.js";
import {
  bytes,
  caveats,
  compact,
  dollars,
  duration,
  ending,
  isLive,
  moment,
  span,
  spending,
  title,
  words,
  worker,
} from "../format.js";
import { gaps } from "../gaps.js";
import { heldChanges } from "../held.js";
import { Log } from "../log.js";
import { asked, badge, chips, facts, failure, heading, link, loading, panel, sentence } from "../parts.js";
import { timelineRow } from "../timeline.js";
import { stopButton } from "./runs.js";

/** The least time between two diagnoses of a live run whose state is the same. */
const DIAGNOSIS_MS = 2000;

/** @param {Place} place */
export function run({ root, id, query, signal }) {
  const [top, side] = [h("div", {}, loading()), h("div.beside")];
  root.append(top);
  /** @type {Log | undefined} */
  let log;
  /** @type {Changes | undefined} */
  let changes;
  /** @type {Why | undefined} */
  let why;
  let diagnosed = "";
  let due = 0;

  // A diagnosis reads the whole log, so the longer one takes, the later the next is due.
  async function diagnose() {
    const start = performance.now();
    why = await get(`/api/runs/${id}/why`, signal);
    due = start + Math.max(DIAGNOSIS_MS, 20 * (performance.now() - start));
  }

  async function step() {
    /** @type {Run} */
    const run = await get(`/api/runs/${id}`, signal);
    id = run.id;
    if (!log) root.append(h("div.split", {}, (log = new Log(run, query.get("find") ?? "", signal)).element, side));
    log.update(run);
    if (run.checkpoints) {
      if (!changes) top.after((changes = new Changes(id, signal)).element);
      changes.update(run.checkpoints, !isLive(run));
    }
    const about = [
      badge(run.state),
      link("runs", id),
      [worker(run), duration(run), ending(run)].map((fact) => h("span", {}, fact)),
    ];
    const again = isLive(run) && action("Look again", "small", id, diagnose);
    const drawSide = () => draw(side, why && diagnosis(why, again), denials(run), details(run), reach(run));
    draw(top, heading(title(run), about, stopButton(run, "danger")));
    drawSide();
    const grounds = `${run.state} ${run.denials.length} ${run.grants.length} ${run.approvals.map((it) => it.id).join()}`;
    if (grounds !== diagnosed || performance.now() > due) await diagnose().then(drawSide);
    diagnosed = grounds;
    if (!isLive(run) && run.held.length) top.after(heldChanges(id, signal));
    return isLive(run);
  }

  repeat(1000, signal, step, (error) => (log && isOutage(error)) || draw(top, failure(error)));
}

/** @param {Why} why @param {Child} again */
const diagnosis = (why, again) =>
  panel(
    "Diagnosis",
    why.class !== "none" && h("span.badge.warn", {}, words(why.class)),
    h("p", {}, sentence(why.summary)),
    why.remedy && h("p", {}, h("strong", {}, "Remedy: "), sentence(why.remedy)),
    why.policy && [h("p.muted", {}, "This policy would allow what it was denied:"), h("pre.quote", {}, why.policy)],
    why.inferred && h("p.muted", {}, "This rests on what the agent printed, and an agent can print anything."),
    why.evidence.length > 0 && h("details.evidence", {}, h("summary", {}, "Evidence"), why.evidence.map(timelineRow)),
    again,
  );

/** @param {Run} run */
const details = (run) =>
  panel(
    "Details",
    facts({
      Started: moment(run.startedAt),
      Ended: run.endedAt && moment(run.endedAt),
      PID: run.pid?.toString(),
      User: run.user,
      Adapter: run.adapter,
      Model: run.model,
      Mode: run.mode,
      Task: run.task && link("tasks", run.task),
      Workspace: h("code", {}, run.workspace || run.cwd),
      Output: bytes(run.outputBytes),
      Tokens: run.usage && `${compact(run.usage.inputTokens)} in, ${compact(run.usage.outputTokens)} out`,
      Cost: run.usage && dollars(run.usage.costUsd),
      "Not exact": run.usage && caveats([run.usage]),
      Budget: spending(run.limits, {
        tokens: (run.usage?.inputTokens ?? 0) + (run.usage?.outputTokens ?? 0) + (run.spentBefore?.tokens ?? 0),
        costUsd: (run.usage?.costUsd ?? 0) + (run.spentBefore?.costUsd ?? 0),
      }),
      Ports: run.ports.map(({ port, hostPort }) => `${port} at 127.0.0.1:${hostPort}`).join(", "),
      Secrets: run.secrets.length > 0 && chips(run.secrets),
      Used: run.resources && `${bytes(run.resources.peakMemoryBytes)}, ${span(run.resources.cpuTimeMs)} of CPU`,
      Sandbox: run.sandbox.backend,
      Gaps: gaps("", run.sandbox.gaps),
    }),
    asked(run),
  );

/** @param {Run} run */
const reach = ({ hosts }) =>
  hosts.length > 0 &&
  panel(
    "Hosts reached",
    hosts.map(({ target, bytesSent, bytesReceived }) =>
      h(
        "div.item",
        {},
        target === "other" ? "All further hosts" : h("code", {}, target),
        // A connection's bytes are counted when it closes.
        bytesSent + bytesReceived > 0 && h("p.muted", {}, `${bytes(bytesSent)} sent, ${bytes(bytesReceived)} received`),
      ),
    ),
  );
