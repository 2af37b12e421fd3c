// Numbers, times and names, for people.

import { clipped } from "./text.js";

export const NONE = "–";

const COMPACT = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** @param {number} number */
export const compact = (number) => COMPACT.format(number);

/** @param {number} number */
export const exact = (number) => number.toLocaleString("en");

/** As `pinfold usage` prints it. @param {number | null} usd */
export const exactDollars = (usd) => (usd === null ? NONE : `$${usd.toFixed(4)}`);

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${exact(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number | null} usd */
export const dollars = (usd) => (usd === null ? NONE : `$${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`);

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(3, Math.floor(Math.log2(size || 1) / 10));
  return `${(size / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

/** @param {number} ms */
export function span(ms) {
  const seconds = Math.floor(Math.max(0, ms) / 1000);
  const two = (/** @type {number} */ number) => String(Math.floor(number) % 60).padStart(2, "0");
  if (seconds < 1) return `${Math.max(0, ms)}ms`;
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${two(seconds)}s`;
  return `${Math.floor(seconds / 3600)}h ${two(seconds / 60)}m`;
}

/** @param {string} time */
export const clock = (time) => CLOCK.format(new Date(time));

/** With the day, unless that is today. @param {string | null} time */
export function moment(time) {
  if (!time) return NONE;
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  return isToday ? clock(time) : `${DAY.format(new Date(time))}, ${clock(time)}`;
}

/** @param {Run} run */
export const isLive = (run) => run.state === "running" || run.state === "queued";

/** @param {Task} task */
export const isWorking = (task) => task.agentStatus === "executing" || task.agentStatus === "planning";

/** @param {Task} task */
export const labelsOf = ({ labels }) => Object.entries(labels).map(([name, value]) => `${name}=${value}`);

/** @param {Run} run */
export function duration(run) {
  if (isLive(run) && run.startedAt) return span(Date.now() - Date.parse(run.startedAt));
  return run.durationMs === null ? NONE : span(run.durationMs);
}

/** @param {string} name */
export const words = (name) => name.replace(/[_-]/g, " ");

/** @param {Ending} end */
export function ending({ reason, exitCode, signal }) {
  if (reason === "exited") return `exit code ${exitCode}`;
  return reason === "signaled" ? `killed by ${signal}` : words(reason ?? "");
}

/** As it would be typed. @param {string[]} command */
export const commandLine = (command) =>
  command.map((word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`)).join(" ");

/** @param {Work} work */
export const title = (work) =>
  clipped(work.prompt ?? work.title ?? work.adapter ?? commandLine(work.command), 300) || "Idle sandbox";

/** @param {{agent: string | null, adapter: string | null}} work */
export const worker = ({ agent, adapter }) => (agent ? `@${agent}` : (adapter ?? "command"));

/** Such as "300 of 500 tokens". @param {Budget} budget @param {Spend} spent */
export const spending = ({ maxTokens, maxCostUsd }, { tokens, costUsd }) =>
  [
    maxTokens && `${tokens.toLocaleString("en")} of ${maxTokens.toLocaleString("en")} tokens`,
    maxCostUsd && `${dollars(costUsd)} of ${dollars(maxCostUsd)}`,
  ]
    .filter(Boolean)
    .join(", ");

/** The ways in which these are not exact. @param {Usage[]} usages */
export const caveats = (usages) =>
  [
    usages.some((it) => it.estimated) && "estimated",
    usages.some((it) => it.partial) && "partial",
    usages.some((it) => it.unpriced) && "a model has no price",
  ]
    .filter(Boolean)
    .join(", ");
