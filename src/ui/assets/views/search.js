// The runs that match some words.

import { get, search } from "../api.js";
import { draw, h } from "../dom.js";
import { count, moment, title, worker } from "../format.js";
import { badge, empty, failure, heading, link, loading, table } from "../parts.js";
import { plain } from "../text.js";

const LIMIT = 50;

/** @param {{run: Run, snippet: string}} result @returns {[string, ...Child[]]} */
const row = ({ run, snippet }) => [
  run.id,
  badge(run.state),
  [h("div.cut", {}, title(run)), h("div.about", {}, link("runs", run.id)), h("pre.quote", {}, plain(snippet))],
  worker(run),
  moment(run.startedAt),
];

/** @param {Place} place */
export async function results({ root, query, signal }) {
  const q = query.get("q");
  const show = (/** @type {Child} */ about, /** @type {Child} */ body) => draw(root, heading("Search", about), body);
  if (!q)
    return show(
      "",
      h("div.card", {}, empty("Type some words", "They are looked for in prompts, commands and output.")),
    );
  show(q, loading());
  try {
    /** @type {{results: {run: Run, snippet: string}[]}} */
    const { results } = await get(`/api/search${search({ q, limit: String(LIMIT) })}`, signal);
    const found = table(["State", "Run.wide", "Agent", "Started.number"], results.map(row));
    const about = `${results.length === LIMIT ? "The first " : ""}${count(results.length, "run")} with “${q}”`;
    show(about, results.length ? found : h("div.card", {}, empty("No runs match", "Try fewer words.")));
  } catch (error) {
    show(q, failure(/** @type {Error} */ (error)));
  }
}
