// One event, as a row of the timeline or a piece of the raw stream.

import { h } from "./dom.js";
import { clock, commandLine, count, dollars, ending, span, words } from "./format.js";
import { bytesOf, isOutput } from "./lines.js";
import { clipped, plain } from "./text.js";

/** The arguments of a tool that say most about a call, best first. */
const TELLING = ["command", "cmd", "file_path", "filePath", "path", "pattern", "url", "query", "title"];
const QUIET = ["session", "title", "usage", "traffic"];
const FOLD_LINES = 8;
const FOLD_CHARACTERS = 1200;

/** An adapter's stdout is the JSON that its other events were read from. @param {RunEvent} event @param {Run} run */
export const isOnTimeline = (event, run) =>
  !QUIET.includes(event.type) && !(event.type === "stdout" && run.stream && run.stream !== "text");

/** @param {RunEvent} event */
export const rawPiece = (event) =>
  h(event.type.endsWith("stderr") ? "span.stderr" : "span", {}, isOutput(event) && outputOf(event));

/** @param {RunEvent & Output} event */
const outputOf = (event) => plain(event.text ?? new TextDecoder().decode(bytesOf(event)));

/** Each change in a few words. @param {Grants} grants */
const grantsInWords = ({ network, files, always }) =>
  Object.entries({ ...network, ...files })
    .flatMap(([verb, values]) => values.map((value) => `${verb === "deny" ? "revoke" : verb} ${value}`))
    .join(", ") + (always ? ", for later runs too" : "");

/** @param {RunEvent} event */
export function timelineRow(event) {
  const [tone, label, ...body] = describe(event);
  const time = h("time", { datetime: event.time }, clock(event.time));
  return h(`div.event.${tone}`, {}, time, h("span.kind", {}, label), h("div.what", {}, body));
}

/** @param {string} text */
function folded(text) {
  const whole = plain(text).trimEnd();
  const start = whole.slice(0, FOLD_CHARACTERS).split("\n").slice(0, FOLD_LINES).join("\n");
  if (start === whole) return whole && h("pre.quote", {}, whole);
  const rest = h("pre.quote", {}, whole.slice(start.length).replace(/^\n/, ""));
  return [h("pre.quote", {}, start), h("details", {}, h("summary", {}, "The rest"), rest)];
}

/** @param {string} name @param {unknown} input */
function call(name, input) {
  const fields = /** @type {Record<string, unknown>} */ (Object(input));
  const telling = TELLING.map((key) => fields[key]).find((value) => typeof value === "string");
  const brief = clipped(telling ?? JSON.stringify(input), 200);
  const summary = h("summary", {}, h("strong", {}, name), " ", h("code", {}, brief));
  return h("details", {}, summary, h("pre.quote", {}, JSON.stringify(input, null, 2)));
}

/** @param {RunEvent} event @returns {[tone: string, label: string, ...body: Child[]]} */
function describe(event) {
  switch (event.type) {
    case "started":
      return ["plain", "started", `pid ${event.pid}, sandbox ${event.sandbox.backend}`];
    case "stdout":
    case "stderr":
      return [event.type === "stderr" ? "warn" : "plain", event.type, h("pre", {}, outputOf(event))];
    case "exec_stdout":
    case "exec_stderr":
      return [event.type === "exec_stderr" ? "warn" : "plain", `exec ${event.execId}`, h("pre", {}, outputOf(event))];
    case "exec_started":
      return ["live", `exec ${event.execId}`, h("code", {}, commandLine(event.command)), `, started by ${event.by}`];
    case "exec_ended": {
      const how = event.message ?? (event.signal ? `killed by ${event.signal}` : `exit code ${event.exitCode}`);
      return [event.state === "succeeded" ? "good" : "bad", `exec ${event.execId}`, `${words(event.state)}: ${how}`];
    }
    case "transfer": {
      const path = h("code", {}, event.path);
      return [
        event.ok ? "plain" : "bad",
        event.upload ? "upload" : "download",
        path,
        ` by ${event.by}`,
        !event.ok && ", which failed",
      ];
    }
    case "granted":
      return ["warn", "rules", h("code", {}, grantsInWords(event.grants)), ` by ${event.by}`];
    case "revised":
      return ["warn", "revised", `The config was reloaded: ${event.changes.join(", ")}`];
    case "published": {
      const ports = event.ports.map(({ port, hostPort }) => `port ${port} at 127.0.0.1:${hostPort}`);
      return ["plain", "published", ports.join(", ") || "no ports"];
    }
    case "interrupted":
      return ["warn", "interrupted", `${event.by} ended the agent’s turn`];
    case "extended": {
      const limits = [
        event.timeoutMs && `${span(event.timeoutMs)} in all`,
        event.quietTimeoutMs && `${span(event.quietTimeoutMs)} without output`,
      ];
      return ["plain", "extended", `now ${limits.filter(Boolean).join(", ") || "unlimited"}`];
    }
    case "budget": {
      const limits = [
        event.maxTokens && count(event.maxTokens, "token"),
        event.maxCostUsd && dollars(event.maxCostUsd),
      ];
      return ["plain", "budget", `now ${limits.filter(Boolean).join(", ") || "unlimited"}`];
    }
    case "message":
      return ["accent", "agent", plain(event.text)];
    case "prompt":
      return ["accent", "prompt", plain(event.text)];
    case "request": {
      const request = h("code", {}, `${event.method} ${event.host}${event.path}`);
      return [
        "plain",
        "request",
        request,
        ` ${event.status ?? "no answer"}`,
        event.credential && `, with ${event.credential}`,
      ];
    }
    case "tool_started":
      return ["live", "tool", call(event.name, event.input)];
    case "tool_finished":
      return [event.ok ? "plain" : "bad", event.ok ? "output" : "failed", folded(event.output) || "No output"];
    case "result":
      return [event.ok ? "good" : "bad", "result", plain(event.text)];
    case "warning":
      return ["warn", "warning", plain(event.message)];
    case "denied":
      return ["bad", "denied", h("code", {}, event.target), h("p.muted", {}, event.rule)];
    case "approval":
      return [
        "warn",
        "approval",
        h("code", {}, event.target),
        ` ${words(event.state)}`,
        event.decidedBy && ` by ${event.decidedBy}`,
        event.onBehalfOf && ` for ${event.onBehalfOf}`,
      ];
    case "tampered":
      return ["bad", "tampered", h("code", {}, event.path)];
    case "held":
      return ["warn", "held", h("code", {}, event.path), ` (${event.kind})`];
    case "checkpoint":
      return ["plain", "checkpoint", `${event.turn ? `turn ${event.turn}` : event.stage}, ${event.files} files`];
    case "signed":
      return ["plain", "signed", `a ${event.object} of `, h("code", {}, event.target), `, with ${event.format}`];
    case "snapshot": {
      const lines = event.processes.map((it) => `${it.pid}  ${it.blockedOn ?? it.state}  ${commandLine(it.command)}`);
      return ["plain", "processes", folded(lines.join("\n"))];
    }
    case "ended": {
      const tone = event.state === "succeeded" ? "good" : event.state === "stopped" ? "plain" : "bad";
      return [
        tone,
        "ended",
        `${words(event.state)}: ${ending(event)}`,
        event.message && h("p.muted", {}, event.message),
      ];
    }
    default: {
      const { seq: _seq, time: _time, type, ...fields } = event;
      return ["plain", words(type), h("code", {}, JSON.stringify(fields))];
    }
  }
}
