// The agent CLIs that are installed, and the named agents.

import { action } from "../action.js";
import { get, post, search } from "../api.js";
import { h } from "../dom.js";
import { NONE } from "../format.js";
import { badge, chips, heading, keep, sentence, table } from "../parts.js";

/** @param {Adapter} adapter */
const card = ({ name, state, version, path, message, capabilities }) =>
  h(
    "section.card.panel",
    { "data-key": name },
    h("h2", {}, name, h("span.muted", {}, version), badge(state)),
    path && h("code.muted", {}, path),
    message && h("p.muted", {}, sentence(message)),
    chips(capabilities),
  );

/** @param {Agent} agent @returns {[string, ...Child[]]} */
const row = ({ name, adapter, model, mode, policies, runs }) => [
  name,
  h("a", { href: `#/runs${search({ agent: name })}` }, `@${name}`),
  adapter,
  model ?? NONE,
  mode ?? NONE,
  policies.length ? chips(policies) : NONE,
  String(runs.running),
  String(runs.queued),
];

/** @param {Place} place */
export function adapters({ root, signal }) {
  const lookAgain = () => post("/api/adapters").then(refresh);
  /** @type {() => Promise<void>} */
  const refresh = keep(root, signal, 1000, async () => {
    /** @type {[{adapters: Adapter[]}, {agents: Agent[]}]} */
    const [{ adapters }, { agents }] = await Promise.all([get("/api/adapters", signal), get("/api/agents", signal)]);
    const columns = ["Named agent", "Adapter", "Model", "Mode", "Policies", "Running.number", "Queued.number"];
    return [
      heading(
        "Adapters",
        "The agent CLIs on the PATH that the console was started with.",
        action("Refresh", "normal", "adapters", lookAgain),
      ),
      h("div.grid", {}, adapters.map(card)),
      agents.length > 0 && table(columns, agents.map(row)),
    ];
  });
}
