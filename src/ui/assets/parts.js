// The pieces that several views are made of.

import { ApiError, isOutage, repeat } from "./api.js";
import { draw, h } from "./dom.js";
import { commandLine, words } from "./format.js";
import { clipped } from "./text.js";

const TONES = Object.entries({
  live: ["running", "executing", "planning", "checking"],
  good: ["succeeded", "complete", "ready", "added"],
  bad: ["failed", "lost", "broken", "deleted"],
  warn: ["timed_out", "needs-human"],
});

/** @param {string} state */
export function badge(state) {
  const tone = TONES.find(([, states]) => states.includes(state))?.[0] ?? "plain";
  return h(`span.badge.${tone}`, {}, words(state));
}

/** @param {string[]} names */
export const chips = (names) =>
  h(
    "span.chips",
    {},
    names.map((name) => h("span.chip", {}, name)),
  );

/** One of pinfold's sentences, which have code in backticks. @param {string} text */
export const sentence = (text) => text.split("`").map((part, at) => (at % 2 ? h("code.term", {}, part) : part));

/** @param {"runs" | "tasks"} sort @param {string} id @param {string} query */
export const link = (sort, id, query = "") => h("a.id", { href: `#/${sort}/${encodeURIComponent(id)}${query}` }, id);

/** @param {Child} title @param {Child} about @param {Child[]} actions */
export const heading = (title, about, ...actions) =>
  h("header.heading", {}, h("div", {}, h("h1", {}, title), h("p", {}, about)), h("div.actions", {}, actions));

/** @param {string} title @param {Child[]} body */
export const panel = (title, ...body) => h("section.card.panel", { "data-key": title }, h("h2", {}, title), body);

/** All of what a heading has no room for. @param {Work} work */
export function asked({ prompt, command }) {
  const text = prompt ?? commandLine(command);
  const whole = h("pre.quote", {}, clipped(text, 100_000));
  return /\n|.{80}/.test(text) && h("details", {}, h("summary", {}, prompt ? "Prompt" : "Command"), whole);
}

/** @param {string} title @param {Child[]} more */
export const empty = (title, ...more) => h("div.empty", {}, h("h2", {}, title), h("p", {}, more));

export const loading = () => h("div.empty.loading", {}, "Loading…");

/** @param {Error} error */
export const failure = (error) => empty("This could not be loaded", sentence(error.message));

/** A column's name may end in `.class`. @param {string[]} columns @param {[key: string, ...cells: Child[]][]} rows */
export function table(columns, rows) {
  const classes = columns.map((column) => column.replace(/^[^.]*/, ""));
  const head = columns.map((column, at) => h(`th${classes[at]}`, { scope: "col" }, column.split(".")[0]));
  const body = rows.map(([key, ...cells]) =>
    h(
      "tr",
      { "data-key": key },
      cells.map((cell, at) => h(`td${classes[at]}`, {}, cell)),
    ),
  );
  return h("div.card.table", {}, h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, body)));
}

/** Those without a value are left out. @param {Record<string, Child>} values */
export const facts = (values) =>
  h(
    "dl.facts",
    {},
    Object.entries(values).map(([name, value]) => value && [h("dt", {}, name), h("dd", {}, value)]),
  );

/** @param {string} label @param {Record<string, string>} names @param {string} chosen @param {(value: string) => void} choose */
export function choices(label, names, chosen, choose) {
  const button = (/** @type {[string, string]} */ [value, name]) =>
    h("button", { "aria-pressed": String(value === chosen), onclick: () => choose(value) }, name);
  return h("div.choices", { role: "group", "aria-label": label }, Object.entries(names).map(button));
}

/**
 * A button that moves within a view. It is never `disabled`, which would drop the keyboard's focus.
 * @param {string} label @param {boolean} isOn @param {() => unknown} go
 */
export const step = (label, isOn, go) =>
  h("button.small", { "aria-disabled": !isOn && "true", onclick: () => isOn && go() }, label);

/** Notes in the browser's history which row's link was followed. @param {Event} event */
export function rememberRow({ target }) {
  const row = target instanceof Element && target.closest("a")?.closest("tr");
  if (row) history.replaceState({ row: row.dataset.key }, "");
}

/** After Back, shows that row again. @param {HTMLElement} root */
export function returnToRow(root) {
  const row = [...root.querySelectorAll("tr")].find(({ dataset }) => dataset.key && dataset.key === history.state?.row);
  row?.scrollIntoView({ block: "center" });
  row?.querySelector("a")?.focus({ preventScroll: true });
}

/**
 * Keeps `root` showing what `render` gives. Through an outage it keeps what it had.
 * Returns a function that renders at once, and after which an answer to an older request is dropped.
 * @param {HTMLElement} root @param {AbortSignal} signal @param {number} ms @param {() => Promise<Child>} render
 */
export function keep(root, signal, ms, render) {
  let [latest, hasShown] = [0, false];
  const show = async () => {
    const turn = ++latest;
    const children = await render();
    if (turn === latest) draw(root, children);
    if (!hasShown) returnToRow(root);
    hasShown = true;
  };
  const failed = (/** @type {Error} */ error) => {
    if (signal.aborted || (hasShown && isOutage(error))) return;
    if (!(error instanceof ApiError)) console.error(error);
    draw(root, failure(error));
  };
  draw(root, loading());
  repeat(ms, signal, show, failed);
  return () => show().catch(failed);
}
