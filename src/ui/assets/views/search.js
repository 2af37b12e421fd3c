// The runs that match some words.

import { get, search } from "../api.js";
import { draw, h } from "../dom.js";
import { mark, patternsOf } from "../find.js";
import { count, moment, title, worker } from "../format.js";
import { badge, empty, failure, heading, link, loading, returnToRow, sentence, table } from "../parts.js";
import { plain } from "../text.js";

const LIMIT = 50;
const NOT_SEARCHED =
  "Search finds whole words, or the start of a word with `*`. It does not cover the middle of a long run: only the first " +
  "and last 128 KiB of output, and 64 KiB of messages. `pinfold logs RUN | grep WORD` searches all of one run.";

/** @param {{run: Run, snippet: string}} result @param {string} q @returns {[string, ...Child[]]} */
const row = ({ run, snippet }, q) => [
  run.id,
  badge(run.state),
  [
    h("div.cut", {}, title(run)),
    h("div.about", {}, link("runs", run.id, snippet === run.id ? "" : search({ find: q }))),
    mark(h("pre.quote", {}, plain(snippet)), patternsOf(q)),
  ],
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
      h(
        "div.card",
        {},
        empty("Type some words", "They are looked for in prompts, commands, output and the ids of runs."),
      ),
    );
  show(q, loading());
  try {
    /** @type {{results: {run: Run, snippet: string}[]}} */
    const { results } = await get(`/api/search${search({ q, limit: String(LIMIT) })}`, signal);
    const found = table(
      ["State", "Run.wide", "Agent.minor", "Started.number.minor"],
      results.map((it) => row(it, q)),
    );
    const about = `${results.length === LIMIT ? "The first " : ""}${count(results.length, "run")} with “${q}”`;
    const none = h("div.card", {}, empty("No runs match in what is searched", "Try fewer words."));
    show(about, [results.length ? found : none, h("p.muted", {}, sentence(NOT_SEARCHED))]);
    returnToRow(root);
  } catch (error) {
    show(q, failure(/** @type {Error} */ (error)));
  }
}
