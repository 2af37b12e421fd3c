// Builds and updates elements. Every string becomes a text node here, and none is ever parsed as markup.

import { spelled } from "./text.js";

const HANDLERS = /** @type {const} */ (["onclick", "onchange", "onsubmit"]);

/** @param {Child} child @returns {Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (!child) return [];
  return [typeof child === "string" ? document.createTextNode(spelled(child)) : child];
}

/**
 * An element, from `tag.class.class`. A `data-key` gives it an identity among its siblings, for {@link draw}.
 * @param {string} name
 * @param {Record<string, string | boolean | null | undefined | ((event: Event) => unknown)>} attributes
 * @param {Child[]} children
 */
export function h(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [key, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [key]: value });
    else if (value) element.setAttribute(key, value === true ? "" : spelled(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/** @param {Node} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Gives `parent` these children. It changes only what differs, so that focus, selection and scrolling stay.
 * @param {Element} parent @param {Child[]} children
 */
export function draw(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  /** @type {Map<string, ChildNode>} */
  const keyed = new Map();
  for (const old of Array.from(parent.childNodes)) {
    const key = keyOf(old);
    if (key && keys.has(key)) keyed.set(key, old);
    else if (key) old.remove();
  }
  let next = parent.firstChild;
  for (const fresh of wanted) {
    const key = keyOf(fresh);
    const old = key ? keyed.get(key) : next && !keyOf(next) && next.nodeName === fresh.nodeName ? next : null;
    if (old && old === next) next = old.nextSibling;
    else parent.insertBefore(old ?? fresh, next);
    if (old && old !== fresh) update(old, fresh);
  }
  while (next) {
    const spare = next;
    next = spare.nextSibling;
    spare.remove();
  }
}

/** @param {Node} old @param {Node} fresh */
function update(old, fresh) {
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a `details` is open is the user's choice.
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const handler of HANDLERS) Object.assign(old, { [handler]: fresh[handler] });
  draw(old, [...fresh.childNodes]);
}

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** The value of the input or select that an event came from. @param {Event} event */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.target).value;
