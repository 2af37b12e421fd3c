// What each agent has used: a chart, a row for each agent, and a row for each day and agent.

import { get } from "../api.js";
import { h } from "../dom.js";
import { caveats, compact, dollars, exact, exactDollars, spending, worker } from "../format.js";
import { choices, empty, heading, keep, table } from "../parts.js";

const DAY_MS = 86_400_000;
const SPANS = { 7: "7 days", 30: "30 days", 90: "90 days" };
/** Agents beyond these share the last colour. */
const COLOURS = 6;

/** @type {Record<string, {of: (day: UsageDay) => number, show: (amount: number) => string, tell: (amount: number) => string}>} */
const MEASURES = {
  tokens: { of: (day) => day.inputTokens + day.outputTokens, show: compact, tell: exact },
  cost: { of: (day) => day.costUsd ?? 0, show: dollars, tell: exactDollars },
  runs: { of: (day) => day.runs, show: compact, tell: exact },
};

/** @param {UsageDay[]} days @param {(day: UsageDay) => number} of */
const sum = (days, of) => days.reduce((total, day) => total + of(day), 0);

/** @param {UsageDay[]} days */
const totals = (days) => ({
  Runs: exact(sum(days, (day) => day.runs)),
  "Input tokens": exact(sum(days, (day) => day.inputTokens)),
  "Of which cached": exact(sum(days, (day) => day.cachedInputTokens)),
  "Output tokens": exact(sum(days, (day) => day.outputTokens)),
  Cost: exactDollars(days.some((day) => day.costUsd !== null) ? sum(days, MEASURES.cost.of) : null),
});

/** The rows of `pinfold usage`. @param {UsageDay[]} days */
function byDay(days) {
  /** @param {string} day @param {string} agent @param {UsageDay[]} some @returns {[string, ...Child[]]} */
  const row = (day, agent, some) => [
    `${day} ${agent} ${some[0].adapter}`,
    day,
    agent,
    ...Object.values(totals(some)),
    caveats(some),
  ];
  const figures = Object.keys(totals([])).map((name) => `${name}.number`);
  const rows = days.map((day) => row(day.day, worker(day), [day]));
  return table(["Day (UTC)", "Agent", ...figures, "Not exact"], [...rows, row("Total", "", days)]);
}

/** A round number, at least `most`. @param {number} most */
function ceiling(most) {
  const power = 10 ** Math.floor(Math.log10(most || 1));
  return power * ([1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].find((step) => step * power >= most) ?? 10);
}

/** @param {number} rank */
const colour = (rank) => `series${Math.min(rank, COLOURS - 1)}`;

/** @param {UsageDay[]} days @param {string[]} dates @param {string[]} agents @param {string} measure */
function chart(days, dates, agents, measure) {
  const { of, show, tell } = MEASURES[measure];
  const byDate = dates.map((date) => days.filter(({ day }) => day === date));
  const top = ceiling(Math.max(...byDate.map((days) => sum(days, of))));
  const columns = dates.map((date, at) => {
    const pieces = agents.map((agent, rank) => {
      const amount = sum(
        byDate[at].filter((day) => worker(day) === agent),
        of,
      );
      const piece = h(`div.${colour(rank)}`, { title: `${agent}, ${date}: ${tell(amount)}` });
      piece.style.height = `${(100 * amount) / top}%`;
      return amount > 0 && piece;
    });
    const isLabelled = (dates.length - 1 - at) % Math.ceil(dates.length / 8) === 0;
    return h("div.column", {}, pieces, isLabelled && h("span", {}, date.slice(5)));
  });
  const axis = h(
    "div.axis",
    {},
    [top, top / 2, 0].map((amount) => h("span", {}, show(amount))),
  );
  const label = `Daily ${measure} by agent. The tables below have the figures.`;
  return h("div.card.chart", { role: "img", "aria-label": label }, axis, h("div.columns", {}, columns));
}

/** @param {Place} place */
export function usage({ root, signal }) {
  const chosen = { span: "7", measure: "tokens" };
  const choose = (/** @type {Partial<typeof chosen>} */ change) => {
    Object.assign(chosen, change);
    refresh();
  };
  const refresh = keep(root, signal, 5000, async () => {
    const { span, measure } = chosen;
    /** @type {{days: UsageDay[], budgets?: (Budget & {table: string, spent: Spend})[]}} */
    const report = await get(`/api/usage?within=${span}d`, signal);
    const date = (/** @type {number} */ ago) => new Date(Date.now() - ago * DAY_MS).toISOString().slice(0, 10);
    // The period starts at this time of day, so it touches one more date than it has days.
    const dates = Array.from({ length: Number(span) + 1 }, (_, ago) => date(ago)).reverse();
    const { days } = report;
    const daysOf = (/** @type {string} */ agent) => days.filter((day) => worker(day) === agent);
    const tokens = (/** @type {string} */ agent) => sum(daysOf(agent), MEASURES.tokens.of);
    const agents = [...new Set(days.map(worker))].sort((a, b) => tokens(b) - tokens(a));
    const all = Object.entries(totals(days));
    const found = [
      h(
        "dl.tiles",
        {},
        all.map(([name, value]) => h("div.card", {}, h("dt", {}, name), h("dd", {}, value))),
      ),
      chart(days, dates, agents, measure),
      table(
        ["Agent", ...all.map(([name]) => `${name}.number`)],
        agents.map((agent, rank) => [
          agent,
          [h(`span.swatch.${colour(rank)}`), agent],
          ...Object.values(totals(daysOf(agent))),
        ]),
      ),
      byDay(days),
    ];
    return [
      heading(
        "Usage",
        [
          `Live runs, and those that ended in the last ${Number(span) * 24} hours, by agent and day in UTC.`,
          caveats(days) && ` Not exact: ${caveats(days)}.`,
        ],
        choices("Measure", { tokens: "Tokens", cost: "Cost", runs: "Runs" }, measure, (measure) => choose({ measure })),
        choices("Period", SPANS, span, (span) => choose({ span })),
      ),
      (report.budgets ?? []).map((it) => h("p", {}, `Today’s budget of ${it.table}: ${spending(it, it.spent)}`)),
      days.length ? found : h("div.card", {}, empty("Nothing used", "No agent has reported usage in this period.")),
    ];
  });
}
