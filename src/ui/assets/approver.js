// Knows the approvals: those that wait, and what became of the others. Asking for them makes this tab an approver.

import { follow, get, pause } from "./api.js";
import { Pager } from "./pager.js";

const RETRY_MS = 1000;
const MOST_SETTLED = 20;
/** How many stretches, from the end of a run's log, are searched for an outcome. */
const MAX_STRETCHES = 10;

/**
 * A request that this tab has seen. `run` and `outcome` are missing while they are read, and `null` if they cannot be.
 * @typedef {{approval: Approval, isWaiting: boolean, run?: Run | null, outcome?: Approval | null}} Asked
 */

/** `pending` is `null` while there is no contact. `asked` is oldest first. It sends `change`. */
export const approver = Object.assign(new EventTarget(), {
  pending: /** @type {Approval[] | null} */ (null),
  asked: /** @type {Map<string, Asked>} */ (new Map()),
});

const announce = () => approver.dispatchEvent(new Event("change"));

/** The run's log has the answer, whoever gave it. @param {Approval} approval */
async function outcomeOf({ id, runId }) {
  const pager = new Pager(runId, undefined, (event) => event.type === "approval" && event.id === id);
  let until = await pager.findLast();
  for (let stretches = 0; until > 0 && stretches < MAX_STRETCHES; stretches++) {
    const { entries, after } = await pager.upTo(until);
    const event = entries.at(-1)?.event;
    if (event?.type === "approval") return event.state === "pending" ? null : event;
    until = after;
  }
  return null;
}

/** @param {Approval} approval */
async function add(approval) {
  /** @type {Asked} */
  const asked = { approval, isWaiting: true };
  approver.asked.set(approval.id, asked);
  asked.run = await get(`/api/runs/${approval.runId}`).catch(() => null);
  announce();
}

/** @param {Asked} asked */
async function settle(asked) {
  asked.isWaiting = false;
  asked.outcome = await outcomeOf(asked.approval).catch(() => null);
  announce();
}

/** @param {{approvals: Approval[] | null}} list */
function take({ approvals }) {
  approver.pending = approvals;
  if (approvals) {
    const ids = new Set(approvals.map(({ id }) => id));
    for (const [id, asked] of approver.asked) if (asked.isWaiting && !ids.has(id)) void settle(asked);
    // A daemon that has just started may list a request again that it left out before.
    for (const approval of approvals) if (!approver.asked.get(approval.id)?.isWaiting) void add(approval);
    const settled = [...approver.asked.values()].filter(({ isWaiting }) => !isWaiting);
    for (const { approval } of settled.slice(0, -MOST_SETTLED)) approver.asked.delete(approval.id);
  }
  announce();
}

/** A browser has six connections for all of its tabs, so one tab holds the stream and the others poll. */
export async function startApproving() {
  for (;;) {
    const turn = navigator.locks.request("approvals", { ifAvailable: true }, async (lock) =>
      lock ? follow("/api/approvals?follow=true", take) : take(await get("/api/approvals")),
    );
    await turn.catch(() => take({ approvals: null }));
    await pause(RETRY_MS);
  }
}
