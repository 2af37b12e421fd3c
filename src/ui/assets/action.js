// Buttons that send a request. A click counts only for the button that the user pointed at.

import { h } from "./dom.js";

/** Where the mouse last was. @type {{x: number, y: number} | null} */
let place = null;
/** The key of the button that the mouse last moved onto. @type {string | undefined} */
let aimed;
let isWheeling = false;
let isTouching = false;
/** Where each button is on the page, and since when. @type {Map<string | undefined, {top: number, since: number}>} */
let arrivals = new Map();
/** A finger that lands on a button sooner than this was on its way before the button was there. */
const REACTION_MS = 500;
/** @type {Set<string>} */
const busy = new Set();

/** @param {{x: number, y: number}} point */
const keyAt = ({ x, y }) => document.elementFromPoint(x, y)?.closest("button")?.dataset.key;

/** Scrolling does not change it. @param {Element | null} element @returns {number} */
const topOf = (element) => (element instanceof HTMLElement ? element.offsetTop + topOf(element.offsetParent) : 0);

function noteArrivals() {
  const before = arrivals;
  arrivals = new Map();
  for (const button of document.querySelectorAll("button")) {
    const [key, top] = [button.dataset.key, topOf(button)];
    const known = before.get(key);
    arrivals.set(key, known?.top === top ? known : { top, since: Date.now() });
  }
}

/** @param {string} key */
function wasChosen(key) {
  if (!isTouching) return !place || aimed === key;
  noteArrivals();
  return Date.now() - (arrivals.get(key)?.since ?? 0) >= REACTION_MS;
}

/** Tells a button that the mouse moved onto from a button that moved under the mouse. */
export function watchPointer() {
  addEventListener("pointermove", ({ clientX: x, clientY: y, pointerType }) => {
    if (pointerType === "touch") return;
    const key = keyAt({ x, y });
    // A hand that trembles within a button has not chosen it.
    if (!key || !place || keyAt(place) !== key) aimed = key;
    place = { x, y };
  });
  addEventListener("pointerdown", ({ pointerType }) => {
    isTouching = pointerType === "touch";
  });
  // A finger does not hover, so only the time since a button moved can tell.
  if (navigator.maxTouchPoints) setInterval(noteArrivals, REACTION_MS / 5);
  // In these two cases, it is the user who has moved the page.
  addEventListener("hashchange", () => (place = null));
  addEventListener("wheel", () => (isWheeling = true), { passive: true });
  addEventListener("scrollend", () => {
    if (isWheeling && place) aimed = keyAt(place);
    isWheeling = false;
  });
}

/**
 * A button for a request. It takes no second press while one is out, and says so if that fails.
 * @param {string} label @param {string} tone @param {string} subject @param {() => Promise<unknown>} act
 */
export function action(label, tone, subject, act) {
  const key = `${label} ${subject}`;
  const onclick = async (/** @type {Event} */ event) => {
    const clicks = /** @type {MouseEvent} */ (event).detail;
    // The second half of a double click would land on whichever button has moved into this place.
    if (busy.has(key) || clicks > 1) return;
    if (clicks === 1 && !wasChosen(key)) {
      aimed = key;
      return toast(`Nothing was done, because this “${label}” moved under the pointer. Click again if you mean it.`);
    }
    const button = /** @type {HTMLElement} */ (event.currentTarget);
    busy.add(key);
    button.ariaBusy = "true";
    await act().catch((error) => toast(`${label} failed: ${error.message}`));
    busy.delete(key);
    button.ariaBusy = null;
  };
  return h(`button.${tone}`, { "data-key": key, "aria-busy": busy.has(key) && "true", onclick }, label);
}

/** @param {string} text */
export function toast(text) {
  document.querySelector(".toast")?.remove();
  const note = document.body.appendChild(h("div.toast", { role: "alert" }, text));
  setTimeout(() => note.remove(), 8000);
}

/**
 * Asks before something that cannot be undone, or for the value of `field`.
 * @param {string} question @param {Child} detail @param {string} yes @param {HTMLElement} [field]
 * @returns {Promise<boolean>}
 */
export function confirmed(question, detail, yes, field) {
  const cancel = h("button", { type: "button", autofocus: !field, onclick: () => dialog.close() }, "Cancel");
  const onclick = (/** @type {Event} */ event) => {
    if (/** @type {MouseEvent} */ (event).detail > 1) event.preventDefault();
  };
  const agree = h(field ? "button.primary" : "button.danger", { value: "yes", onclick }, yes);
  const form = h("form", { method: "dialog" }, field, h("div.actions", {}, cancel, agree));
  const box = h("dialog.card", { "aria-label": question }, h("h2", {}, question), h("p", {}, detail), form);
  const dialog = /** @type {HTMLDialogElement} */ (document.body.appendChild(box));
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}
