// One run: its log, and beside that what it is, what it was denied, and why it went wrong.

import { get, isOutage, repeat } from "../api.js";
import { Changes } from "../changes.js";
import { draw, h } from "../dom.js";
import {
  bytes,
  caveats,
  commandLine,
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
import { Log } from "../log.js";
import { action, asked, badge, chips, facts, failure, heading, link, loading, panel, sentence } from "../parts.js";
import { clipped } from "../text.js";
import { timelineRow } from "../timeline.js";
import { stopButton } from "./runs.js";

/** @param {Place} place */
export function run({ root, id, signal }) {
  const [top, side] = [h("div", {}, loading()), h("div.beside")];
  root.append(top);
  /** @type {Log | undefined} */
  let log;
  /** @type {Changes | undefined} */
  let changes;
  /** @type {Why | undefined} */
  let why;
  let diagnosed = "";

  // A diagnosis reads the whole log, so it is made when the state or the denials change, and on request.
  async function diagnose() {
    why = await get(`/api/runs/${id}/why`, signal);
  }

  async function step() {
    /** @type {Run} */
    const run = await get(`/api/runs/${id}`, signal);
    id = run.id;
    if (!log) root.append(h("div.split", {}, (log = new Log(run, signal)).element, side));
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
    const grounds = `${run.state} ${run.denials.length}`;
    if (grounds !== diagnosed) await diagnose().then(drawSide);
    diagnosed = grounds;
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
function denials({ id, denials, tampered, held }) {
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
    );
  };
  return [
    denials.length > 0 && panel("Denials", denials.map(item)),
    tampered.length > 0 &&
      panel(
        "Protected files that changed",
        tampered.map((path) => h("code.bad", {}, path)),
      ),
    held.length > 0 &&
      panel("Held changes to protected files", [
        ...held.map((path) => h("code", {}, path)),
        h("p", {}, "To review and apply them: ", h("code", {}, `pinfold apply ${id}`)),
      ]),
  ];
}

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
        tokens: (run.usage?.inputTokens ?? 0) + (run.usage?.outputTokens ?? 0),
        costUsd: run.usage?.costUsd ?? 0,
      }),
      Secrets: run.secrets.length > 0 && chips(run.secrets),
      Used: run.resources && `${bytes(run.resources.peakMemoryBytes)}, ${span(run.resources.cpuTimeMs)} of CPU`,
      Sandbox: run.sandbox.backend,
      Gaps: run.sandbox.gaps.length > 0 && chips(run.sandbox.gaps),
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
        h("code", {}, target),
        h("p.muted", {}, `${bytes(bytesSent)} sent, ${bytes(bytesReceived)} received`),
      ),
    ),
  );
