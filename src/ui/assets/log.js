// A run's log, as a timeline or a raw stream. It holds one stretch at a time, and follows the end unless told otherwise.

import { isOutage, repeat } from "./api.js";
import { draw, h, valueOf } from "./dom.js";
import { firstMatch, mark, patternsOf } from "./find.js";
import { count } from "./format.js";
import { inWholeLines, isOutput } from "./lines.js";
import { Pager, joined, tailOf } from "./pager.js";
import { choices, failure, loading, step } from "./parts.js";
import { isOnTimeline, rawPiece, timelineRow } from "./timeline.js";

/** @typedef {import("./pager.js").Stretch} Stretch */
/** @typedef {"top" | "bottom" | "end" | "same"} Where To scroll to. The end is the bottom, and follows. */

const MODES = { timeline: "Timeline", raw: "Raw stream" };
const POLL_MS = 400;
/** How near to its bottom, in pixels, the log counts as scrolled to the end. */
const SLACK = 2;

export class Log {
  #mode = "timeline";
  /** @type {Stretch | null} */
  #stretch = null;
  #isFollowing = true;
  /** The `scrollTop` that was last seen or set. Any other is the user's doing. */
  #top = 0;
  /** Rises with each move, so that the answer to an older one is dropped. */
  #turn = 0;
  #isMoving = false;
  /** @type {Map<string, HTMLElement>} */
  #drawn = new Map();
  #note = "";
  #bar = h("div.bar");
  #body = h("div.log", { role: "log", "aria-live": "off", "aria-label": "Log", tabindex: "0" }, loading());
  #slider = /** @type {HTMLInputElement} */ (h("input", { type: "range", "aria-label": "Place in the log" }));
  #places = h("div.bar.places", { hidden: true });
  #pager;
  #run;
  #patterns;

  element = h("section.card.logbox", {}, this.#bar, this.#body, this.#places);

  /** @param {Run} run @param {string} words Those of a search, to open at. @param {AbortSignal} signal */
  constructor(run, words, signal) {
    this.#run = run;
    this.#patterns = patternsOf(words);
    this.#pager = new Pager(run.id, signal, (event) =>
      this.#mode === "raw" ? isOutput(event) : isOnTimeline(event, run),
    );
    this.#slider.onpointerdown = this.#slider.oninput = () => this.#stay();
    this.#slider.onchange = (event) => {
      const after = Number(valueOf(event));
      void (after < Number(this.#slider.max) ? this.#from(after) : this.#end());
    };
    this.#body.onscroll = () => this.#noteScroll();
    // A smooth scroll starts later than the wheel turns, and new output would cancel it in between.
    const onWheel = (/** @type {WheelEvent} */ { deltaY }) => {
      if (deltaY < 0 && this.#body.scrollTop > 0) this.#stay();
      else if (deltaY > 0 && this.#below < SLACK) this.#readOn();
    };
    this.#body.addEventListener("wheel", onWheel, { passive: true });
    this.#drawBars();
    if (this.#patterns.length) void this.#find();
    void repeat(
      POLL_MS,
      signal,
      () => this.#poll(),
      (error) => this.#fail(error),
    );
  }

  /** The run as it now is. @param {Run} run */
  update(run) {
    this.#run = run;
    this.#drawBars();
  }

  /** The pixels of the stretch that are below the view. */
  get #below() {
    return this.#body.scrollHeight - this.#body.scrollTop - this.#body.clientHeight;
  }

  #stay() {
    this.#isFollowing = false;
    this.#drawBars();
  }

  #noteScroll() {
    const moved = this.#body.scrollTop - this.#top;
    this.#top = this.#body.scrollTop;
    if (moved < 0 && this.#below >= 1) this.#stay();
    else if (moved > 0 && this.#below < SLACK) this.#readOn();
  }

  async #poll() {
    const [turn, held] = [this.#turn, this.#stretch];
    if (this.#isMoving) return;
    if (!held) return this.#end();
    if (this.#pager.endsAt === held.until) return;
    if (!this.#isFollowing) {
      if (this.#pager.endsAt === Infinity) await this.#pager.findLast();
      return this.#drawBars();
    }
    const more = await this.#pager.from(held.until);
    if (more.until === held.until) return;
    // Nobody can read as fast as this run writes.
    const newest = more.isFull ? await this.#newest() : tailOf(joined(held, more));
    this.#noteScroll();
    if (turn === this.#turn && this.#isFollowing) this.#show(newest, "end");
  }

  #newest = async () => this.#pager.withLead(await this.#pager.upTo(await this.#pager.findLast()));

  #end = () => this.#move("end", this.#newest);

  /** @param {number} after */
  #from = (after) => this.#move("top", async () => this.#pager.withLead(await this.#pager.from(after)));

  /** @param {number} until */
  #upTo = (until) => this.#move("bottom", async () => this.#pager.withLead(await this.#pager.upTo(until)));

  /** Adds what comes next below what the user has read. If that is all, and fits in the view, the log follows again. */
  #readOn() {
    const held = this.#stretch;
    if (!held || this.#isFollowing || this.#isMoving) return;
    let isAll = false;
    const read = async () => {
      const more = await this.#pager.from(held.until);
      isAll = !more.isFull && this.#below < SLACK;
      return joined(tailOf(held), more);
    };
    void this.#move("same", read).then((isShown) => {
      if (isShown && isAll && this.#stretch && this.#below < this.#body.clientHeight) this.#show(this.#stretch, "end");
    });
  }

  /** Opens at the words of the search. An adapter's own output is only in the raw stream. */
  async #find() {
    /** @type {number | null} */
    let seq = null;
    this.#note = "Looking for the match…";
    const turn = this.#turn + 1;
    const isShown = await this.#move("top", async () => {
      for (const mode of Object.keys(MODES)) {
        if (turn === this.#turn) this.#mode = mode;
        seq = await firstMatch(this.#pager, this.#patterns, () => turn === this.#turn);
        if (seq !== null) return this.#pager.around(seq);
      }
      if (turn === this.#turn) this.#mode = "timeline";
      return this.#pager.from(0);
    });
    this.#note = isShown && seq === null ? "The words were not found in the log. See the prompt or the command." : "";
    this.#drawBars();
    if (!isShown || seq === null) return;
    const row = this.#body.querySelector(`[data-seq="${seq}"]`);
    (row?.querySelector("mark") ?? row)?.scrollIntoView({ block: "center" });
    this.#top = this.#body.scrollTop;
  }

  /** Returns whether the stretch is shown. @param {Where} where @param {() => Promise<Stretch>} read */
  async #move(where, read) {
    const turn = ++this.#turn;
    [this.#isMoving, this.#isFollowing] = [true, where === "end"];
    this.#drawBars();
    const stretch = await read().catch((error) => this.#fail(error));
    if (turn !== this.#turn) return undefined;
    this.#isMoving = false;
    if (!stretch) return undefined;
    this.#show(stretch, where);
    return true;
  }

  /** @param {Error} error */
  #fail(error) {
    if (!isOutage(error)) this.#body.replaceChildren(failure(error));
  }

  /** Keeps the rows that have not changed. @param {Stretch} stretch */
  #rowsOf({ lead, entries }) {
    const render = this.#mode === "raw" ? rawPiece : timelineRow;
    const events = entries.map(({ event }) => event);
    const rows = inWholeLines(lead, events).map((event) => {
      const key = `${this.#mode} ${event.seq} ${isOutput(event) && event.text?.length}`;
      const row = this.#drawn.get(key) ?? mark(render(event), this.#patterns);
      Object.assign(row.dataset, { key, seq: event.seq });
      return /** @type {const} */ ([key, row]);
    });
    return new Map(rows);
  }

  /** @param {Stretch} stretch @param {Where} where */
  #show(stretch, where) {
    const rows = this.#rowsOf(stretch);
    const anchor = where === "same" ? [...rows.values()].find((row) => row.isConnected) : undefined;
    const anchorTop = () => anchor?.getBoundingClientRect().top ?? 0;
    const before = anchorTop();
    [this.#stretch, this.#drawn, this.#isFollowing] = [stretch, rows, where === "end"];
    this.#body.dataset.mode = this.#mode;
    draw(this.#body, rows.size ? [...rows.values()] : h("div.empty", {}, "No output here"));
    // Before the scrolling, since the bars take their room from the log.
    this.#drawBars();
    if (where === "same") this.#body.scrollTop += anchorTop() - before;
    else this.#body.scrollTop = where === "top" ? 0 : this.#body.scrollHeight;
    this.#top = this.#body.scrollTop;
    this.#slider.max = String(this.#pager.last);
    this.#slider.value = String(this.#isFollowing ? this.#pager.last : stretch.after);
  }

  /** @param {string} mode */
  #choose(mode) {
    const after = this.#isFollowing ? null : this.#stretch?.after;
    [this.#mode, this.#stretch] = [mode, null];
    void (typeof after === "number" ? this.#from(after) : this.#end());
  }

  #drawBars() {
    const { after = 0, until = 0 } = this.#stretch ?? {};
    const unread = this.#isFollowing || !this.#stretch ? 0 : this.#pager.last - until;
    const following = this.#isFollowing
      ? h("span.badge.live", {}, "following")
      : h("button.small", { onclick: this.#end }, "Follow");
    const more = unread > 0 && h("span.badge.warn", {}, `${count(unread, "more event")} below`);
    draw(
      this.#bar,
      choices("Log", MODES, this.#mode, (mode) => this.#choose(mode)),
      h("span.muted", { role: "status" }, this.#note),
      h("div.actions", {}, more, !this.#run.endedAt && following),
    );

    const [first, last, all] = [after + 1, until, this.#pager.last].map((seq) => seq.toLocaleString("en"));
    this.#places.hidden = after === 0 && unread <= 0;
    draw(
      this.#places,
      step("Start", after > 0, () => this.#from(0)),
      step("Earlier", after > 0, () => this.#upTo(after)),
      this.#slider,
      step("Later", unread > 0, () => this.#from(until)),
      step("End", !this.#isFollowing, this.#end),
      h("span.muted", {}, `Events ${first}–${last} of ${all}`),
    );
  }
}
