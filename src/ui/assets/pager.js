// Reads a bounded stretch of a run's events, from anywhere in a log of any length.

import { get } from "./api.js";

/** About the most that a stretch holds: see {@link weight}. */
const BUDGET = 200_000;
const MAX_PAGE = 1000;
/** A stretch that is mostly of events that are not shown stops growing after so many requests. */
const MAX_REQUESTS = 12;
/** How many events before a stretch are read, for the start of its first line. */
export const LEAD = 4;
/** How many are shown before a match. */
const CONTEXT = 20;

/** @typedef {{event: RunEvent, weight: number}} Entry */
/**
 * What is shown of `after < seq <= until`. `lead` has a few events from before it.
 * @typedef {{lead: RunEvent[], entries: Entry[], after: number, until: number}} Stretch
 */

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
  if (entries.length === stretch.entries.length) return stretch;
  const dropped = stretch.entries.slice(0, -entries.length).map(({ event }) => event);
  return { ...stretch, lead: [...stretch.lead, ...dropped].slice(-LEAD), entries, after: entries[0].event.seq - 1 };
}

/** @param {Stretch} first @param {Stretch} next @returns {Stretch} */
export const joined = (first, next) => ({ ...first, entries: [...first.entries, ...next.entries], until: next.until });

export class Pager {
  /** The highest `seq` that is known to exist. */
  last = 0;
  /** The `seq` of `ended`, once that has been read. */
  endsAt = Infinity;

  /** @param {string} id @param {AbortSignal | undefined} signal @param {(event: RunEvent) => boolean} shows */
  constructor(id, signal, shows) {
    this.id = id;
    this.signal = signal;
    this.shows = shows;
  }

  /** @param {number} after @param {number} limit */
  async page(after, limit = MAX_PAGE) {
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
    const exists = async (/** @type {number} */ seq) => (await this.page(seq - 1, 1)).events.length > 0;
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
    const stretch = { lead: [], entries: [], after, until: after, isFull: true };
    for (let requests = 0; requests < MAX_REQUESTS; requests++) {
      const { events, next } = await this.page(stretch.until);
      const all = [...stretch.entries, ...this.#entries(events)];
      stretch.entries = fitting(all);
      if (stretch.entries.length < all.length) return { ...stretch, until: all[stretch.entries.length].event.seq - 1 };
      stretch.until = next;
      if (!events.length) return { ...stretch, isFull: false };
    }
    return stretch;
  }

  /** @param {Stretch} stretch @returns {Promise<Stretch>} */
  async withLead(stretch) {
    if (stretch.after === 0 || stretch.lead.length === LEAD) return stretch;
    const after = Math.max(0, stretch.after - LEAD);
    const { events } = await this.page(after, stretch.after - after);
    return { ...stretch, lead: events.filter((event) => event.seq <= stretch.after && this.shows(event)) };
  }

  /** A stretch that has this `seq`, and a little before it. @param {number} seq */
  async around(seq) {
    const before = await this.upTo(seq - 1);
    const entries = before.entries.slice(-CONTEXT);
    const after = entries.length < before.entries.length ? entries[0].event.seq - 1 : before.after;
    return this.withLead(joined({ ...before, lead: [], entries, after }, await this.from(seq - 1)));
  }

  /** The stretch that ends with this `seq`. @param {number} until */
  async upTo(until) {
    /** @type {Stretch} */
    let stretch = { lead: [], entries: [], after: until, until };
    for (let requests = 0, step = 16; stretch.after > 0 && requests < MAX_REQUESTS; requests++) {
      const after = Math.max(0, stretch.after - step);
      const { events, next } = await this.page(after, stretch.after - after);
      // A page is cut at 1 MiB, and one that falls short would leave a hole.
      if (next < stretch.after) {
        step = Math.max(1, events.length >> 1);
        continue;
      }
      stretch = tailOf({ lead: [], entries: [...this.#entries(events), ...stretch.entries], after, until });
      if (stretch.after > after) break;
      step = Math.min(MAX_PAGE, step * 2);
    }
    return stretch;
  }
}
