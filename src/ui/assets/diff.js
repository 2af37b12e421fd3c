// A unified diff, file by file. A file's lines are built when it is opened, and a page at a time.

import { draw, h } from "./dom.js";
import { count } from "./format.js";
import { badge, empty, step } from "./parts.js";
import { clipped } from "./text.js";

const PAGE_LINES = 1000;
const PAGE_FILES = 100;
const MAX_LINE = 5000;
/** Files start open until they come to so many lines. */
const OPEN_LINES = 1500;
const CONTEXT_LINES = 20;

/** @typedef {{kind: string, before?: number, after?: number, text: string}} Line */

/** @param {string} section @returns {Line[]} */
function parse(section) {
  let [before, after, isInHunk] = [0, 0, false];
  return section
    .replace(/\n$/, "")
    .split("\n")
    .flatMap(
      /** @returns {Line[]} */ (text) => {
        const hunk = /^@@ -(\d+)\S* \+(\d+)/.exec(text);
        if (hunk) [before, after, isInHunk] = [Number(hunk[1]), Number(hunk[2]), true];
        if (!isInHunk)
          return /^(diff|index|---|\+\+\+) |^(new|deleted) file mode 100644/.test(text) ? [] : [{ kind: "note", text }];
        if (text[0] === "+") return [{ kind: "added", after: after++, text }];
        if (text[0] === "-") return [{ kind: "removed", before: before++, text }];
        return [text[0] === " " ? { kind: "same", before: before++, after: after++, text } : { kind: "note", text }];
      },
    );
}

/** The sections of each file. Git writes two for a file that changes type. @param {string} diff */
function sections(diff) {
  /** @type {string[][]} */
  const files = [];
  for (const section of diff.split(/(?<=\n)(?=diff --git )/).filter(Boolean)) {
    const [heading] = section.split("\n", 1);
    const last = files.at(-1);
    if (last?.[0].startsWith(`${heading}\ndeleted file`)) last.push(section);
    else files.push([section]);
  }
  return files;
}

/** @template T @param {T[]} items @param {number} size @param {string} noun @param {(item: T, at: number) => HTMLElement} render */
function paged(items, size, noun, render) {
  const [list, top, bottom] = [h("div"), h("div.bar"), h("div.bar")];
  const show = (/** @type {number} */ start) => {
    const end = Math.min(items.length, start + size);
    const turn = (/** @type {string} */ label, /** @type {number} */ to) =>
      step(label, to >= 0 && to < items.length, () => {
        show(to);
        top.scrollIntoView({ block: "nearest" });
      });
    const turns = () => h("div.actions", {}, turn("Previous", start - size), turn("Next", end));
    list.replaceChildren(...items.slice(start, end).map((item, at) => render(item, start + at)));
    const rest =
      end < items.length ? `${count(items.length - end, `more ${noun}`)} on later pages` : "This is the last page";
    draw(top, h("span.muted", {}, `${start + 1}–${end} of ${count(items.length, noun)}`), turns());
    draw(bottom, h("strong", {}, rest), turns());
  };
  show(0);
  return h("div", {}, items.length > size ? [top, list, bottom] : list);
}

/** @param {Line} line @param {number} most In characters. */
const row = ({ kind, before, after, text }, most) =>
  h(
    `div.line.${kind}`,
    {},
    [before, after].map((number) => h("span", {}, number?.toString())),
    h("code", {}, clipped(text, most)),
  );

/** One file's changes, with no line clipped. @param {string} text */
export const wholePatch = (text) => paged(parse(text), PAGE_LINES, "line", (line) => row(line, Infinity));

/** @param {{additions: number, deletions: number}} change */
export const tally = ({ additions, deletions }) =>
  h("span.tally", {}, h("span.good", {}, `+${additions}`), h("span.bad", {}, `−${deletions}`));

/** @param {Diff} diff */
export function diffView({ diff, files, truncated }) {
  const cut =
    truncated && h("p.alert.warn", {}, "This diff is cut short. It is too large, or a file could not be read.");
  if (!files.length) return cut || h("div.card", {}, empty("No changes", "The files are as they were at the base."));
  const texts = sections(diff);
  let room = OPEN_LINES;
  const startsOpen = files.map(({ additions, deletions }) => {
    const lines = additions + deletions + CONTEXT_LINES;
    if (lines > room) return false;
    room -= lines;
    return true;
  });
  const list = paged(files, PAGE_FILES, "file", (file, at) => {
    const name = h("code", {}, file.oldPath && `${file.oldPath} → `, file.path);
    const summary = h(
      "summary",
      {},
      name,
      badge(file.status),
      file.binary ? h("span.tally", {}, "binary") : tally(file),
    );
    const details = h("details.card.file", { open: startsOpen[at] }, summary);
    details.ontoggle = () => {
      const lines = () => texts[at]?.flatMap(parse) ?? [{ kind: "note", text: "The diff was cut before this file." }];
      if (details.hasAttribute("open"))
        details.append(paged(lines(), PAGE_LINES, "line", (line) => row(line, MAX_LINE)));
      else summary.nextSibling?.remove();
    };
    return details;
  });
  return h("div", {}, list, cut);
}
