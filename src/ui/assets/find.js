// Finds the words of a search in a run's log, and marks them.

import { h } from "./dom.js";
import { inWholeLines, isOutput } from "./lines.js";
import { LEAD } from "./pager.js";
import { plain } from "./text.js";
import { timelineRow } from "./timeline.js";

/** A letter or digit of a script that puts spaces between its words. */
const SPACED = "[[\\p{L}\\p{N}]--[\\p{scx=Han}\\p{scx=Hiragana}\\p{scx=Katakana}\\p{sc=Thai}\\p{sc=Lao}]]";
const EDGE = `(?:(?<!${SPACED})|(?!${SPACED}))`;

/** A pattern for each word, which matches about what the daemon's index does. @param {string} query */
export const patternsOf = (query) =>
  query.split(/\s+/).flatMap((word) => {
    const parts = word.match(/[\p{L}\p{N}\p{M}]+/gu);
    const end = word.endsWith("*") ? "" : EDGE;
    return parts ? [new RegExp(EDGE + parts.join("[^\\p{L}\\p{N}]+") + end, "iv")] : [];
  });

/** @param {RunEvent} event */
const textOf = (event) => (isOutput(event) ? plain(event.text ?? "") : timelineRow(event).lastChild?.textContent) ?? "";

/**
 * The `seq` of the first event that is shown and has the most of the words.
 * @param {import("./pager.js").Pager} pager @param {RegExp[]} patterns @param {() => boolean} isWanted
 */
export async function firstMatch(pager, patterns, isWanted) {
  /** @type {{seq: number | null, words: number}} */
  let best = { seq: null, words: 0 };
  /** @type {RunEvent[]} */
  let lead = [];
  const last = await pager.findLast();
  for (let after = 0; after < last && isWanted();) {
    const page = await pager.page(after);
    if (!page.events.length) break;
    const events = page.events.filter(pager.shows);
    for (const event of inWholeLines(lead, events)) {
      const text = textOf(event);
      const words = patterns.filter((pattern) => pattern.test(text)).length;
      if (words === patterns.length) return event.seq;
      if (words > best.words) best = { seq: event.seq, words };
    }
    [after, lead] = [page.next, events.slice(-LEAD)];
  }
  return best.seq;
}

/** Marks the matches in `element`, and unfolds them. @param {HTMLElement} element @param {RegExp[]} patterns */
export function mark(element, patterns) {
  if (!patterns.length) return element;
  const any = new RegExp(`(${patterns.map(({ source }) => source).join("|")})`, "iv");
  const walker = document.createTreeWalker(element.querySelector(".what") ?? element, NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) texts.push(/** @type {Text} */ (walker.currentNode));
  for (const text of texts) {
    const parts = text.data.split(any);
    if (parts.length === 1) continue;
    text.parentElement?.closest("details")?.setAttribute("open", "");
    const marked = parts.map((part, at) => (at % 2 ? h("mark", {}, part) : part));
    text.replaceWith(h("span", {}, marked));
  }
  return element;
}
