// A task's history: what happened to it, and how each of its runs ended.

import { get } from "./api.js";
import { h } from "./dom.js";
import { ending, isWorking, moment, words } from "./format.js";
import { Pager } from "./pager.js";
import { badge, link, sentence } from "./parts.js";
import { clipped, plain } from "./text.js";

const PAGE = 50;
const MAX_TEXT = 2000;
const TROUBLE = ["needs_human", "timeout", "fetch_failed", "follow_up_dropped", "system_recovery"];

/** @param {TaskEvent} event @param {string} tone @param {string} label @param {Child[]} body */
const row = ({ seq, time }, tone, label, ...body) =>
  h(
    `div.event.${tone}`,
    { "data-key": String(seq) },
    h("time", { datetime: time }, moment(time)),
    h("span.kind", {}, label),
    h("div.what", {}, body),
  );

export class History {
  /** The task's own events, and the first event of each run. @type {TaskEvent[]} */
  #events = [];
  /** @type {Map<string, Ending>} */
  #endings = new Map();
  #after = 0;

  /** @param {AbortSignal} signal */
  constructor(signal) {
    this.signal = signal;
  }

  /** Reads what is new. The task's events include all the output of its runs, so this jumps over that. @param {Task} task */
  async catchUp(task) {
    const over = isWorking(task) ? task.runs.slice(0, -1) : task.runs;
    for (;;) {
      /** @type {{events: TaskEvent[]}} */
      const { events } = await get(`/api/tasks/${task.id}/events?after=${this.#after}&limit=${PAGE}`, this.signal);
      for (const event of events) this.#take(event);
      const last = events.at(-1);
      if (!last || (last.runId && !over.includes(last.runId))) return;
      if (!last.runId || last.type === "ended") continue;
      const length = await new Pager(last.runId, this.signal, () => false).findLast();
      const start = (this.#firstOf(last.runId) ?? last).seq - 1;
      this.#after = Math.max(this.#after, start + length - 1);
    }
  }

  /** @param {string} run */
  #firstOf = (run) => this.#events.findLast((event) => event.runId === run);

  /** @param {TaskEvent} event */
  #take(event) {
    if (event.seq <= this.#after) return;
    this.#after = event.seq;
    if (!event.runId || !this.#firstOf(event.runId)) this.#events.push(event);
    if (event.runId && event.type === "ended") this.#endings.set(event.runId, event);
  }

  /** Newest first. */
  rows() {
    return this.#events.toReversed().map((event) => {
      if (event.type === "activity") {
        const tone = TROUBLE.includes(event.kind) ? "warn" : "plain";
        return row(event, tone, words(event.kind), sentence(clipped(plain(event.message), MAX_TEXT)));
      }
      const id = event.runId ?? "";
      const end = this.#endings.get(id);
      const outcome = end && [badge(end.state), " ", end.message ?? ending(end)];
      return row(event, "accent", "run", link("runs", id), " ", outcome);
    });
  }
}
