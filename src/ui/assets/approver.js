// Knows the pending approvals. Asking for them is what makes this tab an approver.

import { follow, get, pause } from "./api.js";

const RETRY_MS = 1000;

/** `pending` is `null` while there is no contact. It sends `change`. */
export const approver = Object.assign(new EventTarget(), { pending: /** @type {Approval[] | null} */ (null) });

/** @param {{approvals: Approval[] | null}} list */
function take({ approvals }) {
  approver.pending = approvals;
  approver.dispatchEvent(new Event("change"));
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
