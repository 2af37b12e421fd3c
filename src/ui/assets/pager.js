// Reads a bounded stretch of a run's events, from anywhere in a log of any length.

import { get } from "./api.js";

/** About the most that a stretch holds: see {@link weight}. */
const BUDGET = 200_000;
const MAX_PAGE = 1000;
/** A stretch that is mostly of events that are not shown stops growing after so many requests. */
const MAX_REQUESTS = 12;

/** @typedef {{event: RunEvent, weight: number}} Entry */
/** @typedef {{entries: Entry[], after: number, until: number}} Stretch What is shown of `after < seq <= until`. */

/** About what it costs to lay out, in characters. @param {RunEvent} event */
function weight(event) {
  const json = JSON.stringify(event);
  return 600 + json.length + 30 * json.split("\\n").length;
}

/** Those from the start that fit, and the one that crosses the limit. @param {Entry[]} entries */
function fitting(entries) {
  let total = 0;
  return entries.filter(({ weight }) => (total += weight) - weight < BUDGET);
}

/** Drops from the start what does not fit. @param {Stretch} stretch @returns {Stretch} */
export function tailOf(stretch) {
  const entries = fitting(stretch.entries.toReversed()).reverse();
  return entries.length < stretch.entries.length ? { ...stretch, entries, after: entries[0].event.seq - 1 } : stretch;
}

export class Pager {
  /** The highest `seq` that is known to exist. */
  last = 0;
  /** The `seq` of `ended`, once that has been read. */
  endsAt = Infinity;

  /** @param {string} id @param {AbortSignal} signal @param {(event: RunEvent) => boolean} shows */
  constructor(id, signal, shows) {
    this.id = id;
    this.signal = signal;
    this.shows = shows;
  }

  /** @param {number} after @param {number} limit */
  async #page(after, limit) {
    /** @type {{events: RunEvent[], next: number}} */
    const page = await get(`/api/runs/${this.id}/events?after=${after}&limit=${limit}`, this.signal);
    if (page.events.length) this.last = Math.max(this.last, page.next);
    if (page.events.at(-1)?.type === "ended") this.endsAt = page.next;
    return page;
  }

  /** @param {RunEvent[]} events */
  #entries = (events) => events.filter(this.shows).map((event) => ({ event, weight: weight(event) }));

  /** Finds the end by bisection, since the API reads only forwards. */
  async findLast() {
    const exists = async (/** @type {number} */ seq) => (await this.#page(seq - 1, 1)).events.length > 0;
    let stride = 1;
    while (await exists(this.last + stride)) stride *= 8;
    for (let beyond = this.last + stride; beyond - this.last > 1;) {
      const middle = Math.floor((this.last + beyond) / 2);
      if (!(await exists(middle))) beyond = middle;
    }
    return this.last;
  }

  /** The stretch that starts after this `seq`. `isFull` if more may follow. @param {number} after */
  async from(after) {
    /** @type {Stretch & {isFull: boolean}} */
    const stretch = { entries: [], after, until: after, isFull: true };
    for (let requests = 0; requests < MAX_REQUESTS; requests++) {
      const { events, next } = await this.#page(stretch.until, MAX_PAGE);
      const all = [...stretch.entries, ...this.#entries(events)];
      stretch.entries = fitting(all);
      if (stretch.entries.length < all.length) return { ...stretch, until: all[stretch.entries.length].event.seq - 1 };
      stretch.until = next;
      if (!events.length) return { ...stretch, isFull: false };
    }
    return stretch;
  }

  /** The stretch that ends with this `seq`. @param {number} until */
  async upTo(until) {
    /** @type {Stretch} */
    let stretch = { entries: [], after: until, until };
    for (let requests = 0, step = 16; stretch.after > 0 && requests < MAX_REQUESTS; requests++) {
      const after = Math.max(0, stretch.after - step);
      const { events, next } = await this.#page(after, stretch.after - after);
      // A page is cut at 1 MiB, and one that falls short would leave a hole.
      if (next < stretch.after) {
        step = Math.max(1, events.length >> 1);
        continue;
      }
      stretch = tailOf({ entries: [...this.#entries(events), ...stretch.entries], after, until });
      if (stretch.after > after) break;
      step = Math.min(MAX_PAGE, step * 2);
    }
    return stretch;
  }
}
