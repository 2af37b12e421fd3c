// A unified diff, file by file. A file's lines are built when it is opened, and a page at a time.

import { draw, h } from "./dom.js";
import { badge, empty } from "./parts.js";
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
  const [list, bar] = [h("div"), h("div.bar")];
  const show = (/** @type {number} */ start) => {
    const end = Math.min(items.length, start + size);
    const turn = (/** @type {string} */ label, /** @type {number} */ to) => {
      const isOn = to >= 0 && to < items.length;
      return h("button.small", { "aria-disabled": !isOn && "true", onclick: () => isOn && show(to) }, label);
    };
    list.replaceChildren(...items.slice(start, end).map((item, at) => render(item, start + at)));
    const place = h("span.muted", {}, `${noun} ${start + 1}–${end} of ${items.length}`);
    draw(bar, place, h("div.actions", {}, turn("Previous", start - size), turn("Next", end)));
  };
  show(0);
  return h("div", {}, items.length > size && bar, list);
}

/** @param {Line} line */
const row = ({ kind, before, after, text }) =>
  h(
    `div.line.${kind}`,
    {},
    [before, after].map((number) => h("span", {}, number?.toString())),
    h("code", {}, clipped(text, MAX_LINE)),
  );

/** @param {{additions: number, deletions: number}} change */
export const tally = ({ additions, deletions }) =>
  h("span.tally", {}, h("span.good", {}, `+${additions}`), h("span.bad", {}, `−${deletions}`));

/** @param {Diff} diff */
export function diffView({ diff, files }) {
  if (!files.length) return h("div.card", {}, empty("No changes", "The files are as they were at the base."));
  const texts = sections(diff);
  let room = OPEN_LINES;
  const startsOpen = files.map(({ additions, deletions }) => {
    const lines = additions + deletions + CONTEXT_LINES;
    if (lines > room) return false;
    room -= lines;
    return true;
  });
  return paged(files, PAGE_FILES, "Files", (file, at) => {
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
      if (details.hasAttribute("open")) details.append(paged(lines(), PAGE_LINES, "Lines", row));
      else summary.nextSibling?.remove();
    };
    return details;
  });
}
