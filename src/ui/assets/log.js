// A run's log, as a timeline or a raw stream. It holds one stretch at a time, and follows the end unless told otherwise.

import { isOutage, repeat } from "./api.js";
import { draw, h, valueOf } from "./dom.js";
import { Pager, tailOf } from "./pager.js";
import { choices, failure, loading } from "./parts.js";
import { isOnTimeline, isOutput, rawPiece, timelineRow } from "./timeline.js";

/** @typedef {import("./pager.js").Stretch} Stretch */

const MODES = { timeline: "Timeline", raw: "Raw stream" };
const POLL_MS = 400;
/** How near to its bottom, in pixels, the log counts as scrolled to the end. */
const SLACK = 40;

export class Log {
  #mode = "timeline";
  /** @type {Stretch | null} */
  #stretch = null;
  /** Whether the stretch is the newest. */
  #isAtEnd = true;
  /** Rises with each move, so that the answer to an older one is dropped. */
  #turn = 0;
  #isMoving = false;
  /** @type {Map<number, HTMLElement | false>} */
  #drawn = new Map();
  #bar = h("div.bar");
  #body = h("div.log", { role: "log", "aria-live": "off", "aria-label": "Log", tabindex: "0" }, loading());
  #slider = /** @type {HTMLInputElement} */ (h("input", { type: "range", "aria-label": "Place in the log" }));
  #places = h("div.bar.places", { hidden: true });
  #pager;
  #run;

  element = h("section.card.logbox", {}, this.#bar, this.#body, this.#places);

  /** @param {Run} run @param {AbortSignal} signal */
  constructor(run, signal) {
    this.#run = run;
    this.#pager = new Pager(run.id, signal, (event) =>
      this.#mode === "raw" ? isOutput(event) : isOnTimeline(event, run),
    );
    this.#slider.onchange = (event) => {
      const after = Number(valueOf(event));
      after < this.#pager.last ? this.#from(after) : this.#end();
    };
    this.#body.onscroll = () => this.#drawBars();
    this.#drawBars();
    repeat(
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

  get #isFollowing() {
    const { scrollHeight, scrollTop, clientHeight } = this.#body;
    return this.#isAtEnd && scrollHeight - scrollTop - clientHeight < SLACK;
  }

  async #poll() {
    const [turn, held] = [this.#turn, this.#stretch];
    if (this.#isMoving) return;
    if (!held) return this.#end();
    if (!this.#isFollowing || this.#pager.endsAt === held.until) return;
    const more = await this.#pager.from(held.until);
    if (turn !== this.#turn || !this.#isFollowing || more.until === held.until) return;
    // Nobody can read as fast as this run writes.
    if (more.isFull) return this.#end();
    this.#show(tailOf({ entries: [...held.entries, ...more.entries], after: held.after, until: more.until }), true);
  }

  #end = () => this.#move("end", async () => this.#pager.upTo(await this.#pager.findLast()));

  /** @param {number} after */
  #from = (after) => this.#move("top", () => this.#pager.from(after));

  /** @param {"top" | "bottom" | "end"} where @param {() => Promise<Stretch>} read */
  async #move(where, read) {
    const turn = ++this.#turn;
    this.#isMoving = true;
    const stretch = await read().catch((error) => this.#fail(error));
    if (turn !== this.#turn) return;
    this.#isMoving = false;
    if (!stretch) return;
    this.#isAtEnd = where === "end" || stretch.until >= this.#pager.last;
    this.#show(stretch, where !== "top");
  }

  /** @param {Error} error */
  #fail(error) {
    if (!isOutage(error)) this.#body.replaceChildren(failure(error));
  }

  /** @param {Stretch} stretch @param {boolean} atBottom */
  #show(stretch, atBottom) {
    const render = this.#mode === "raw" ? rawPiece : timelineRow;
    const rows = stretch.entries.map(({ event }) => {
      const row = this.#drawn.get(event.seq) ?? render(event);
      if (row) row.dataset.key = `${this.#mode} ${event.seq}`;
      return /** @type {const} */ ([event.seq, row]);
    });
    [this.#stretch, this.#drawn] = [stretch, new Map(rows)];
    this.#body.dataset.mode = this.#mode;
    draw(this.#body, rows.length ? [...this.#drawn.values()] : h("div.empty", {}, "No output here"));
    // Before the scrolling, since this bar takes its room from the log.
    this.#places.hidden = stretch.after === 0 && this.#isAtEnd;
    this.#body.scrollTop = atBottom ? this.#body.scrollHeight : 0;
    this.#slider.max = String(this.#pager.last);
    this.#slider.value = String(this.#isAtEnd ? this.#pager.last : stretch.after);
    this.#drawBars();
  }

  /** @param {string} mode */
  #choose(mode) {
    const after = this.#isAtEnd ? null : this.#stretch?.after;
    [this.#mode, this.#stretch] = [mode, null];
    this.#drawn.clear();
    this.#drawBars();
    typeof after === "number" ? this.#from(after) : this.#end();
  }

  #drawBars() {
    const { after = 0, until = 0 } = this.#stretch ?? {};
    const following = this.#isFollowing
      ? h("span.badge.live", {}, "following")
      : h("button.small", { onclick: this.#end }, "Follow");
    draw(
      this.#bar,
      choices("Log", MODES, this.#mode, (mode) => this.#choose(mode)),
      !this.#run.endedAt && following,
    );

    // Not `disabled`, which would drop the keyboard's focus.
    const button = (/** @type {string} */ label, /** @type {boolean} */ isOn, /** @type {() => unknown} */ go) =>
      h("button.small", { "aria-disabled": !isOn && "true", onclick: () => isOn && go() }, label);
    const [first, last, all] = [after + 1, until, this.#pager.last].map((seq) => seq.toLocaleString("en"));
    draw(
      this.#places,
      button("Start", after > 0, () => this.#from(0)),
      button("Earlier", after > 0, () => this.#move("bottom", () => this.#pager.upTo(after))),
      this.#slider,
      button("Later", !this.#isAtEnd, () => this.#from(until)),
      button("End", !this.#isAtEnd, this.#end),
      h("span.muted", {}, `Events ${first}–${last} of ${all}`),
    );
  }
}
