// Requests that need the action key. The key is only in this module's memory, so it goes when the page does.

import { confirmed } from "./action.js";
import { ApiError, post } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./parts.js";

let key = "";

/** @param {boolean} wasWrong */
async function askForKey(wasWrong) {
  // Not a password field, which the browser would offer to save.
  const attributes = { type: "text", "aria-label": "Action key", autocomplete: "off", spellcheck: "false" };
  const field = /** @type {HTMLInputElement} */ (
    h("input", { ...attributes, required: true, pattern: "\\s*\\w+\\s*" })
  );
  const detail = "Paste the action key that `pinfold ui` printed under its address. This tab keeps it until a reload.";
  const question = wasWrong ? "That is not the action key" : "This needs the action key";
  if (!(await confirmed(question, sentence(detail), "Continue", field))) throw new Error("it needs the action key");
  return field.value.trim();
}

/** @template T @param {string} path @param {object} body @returns {Promise<T>} */
export async function postWithKey(path, body = {}) {
  for (let wasWrong = false; ; wasWrong = true) {
    key ||= await askForKey(wasWrong);
    try {
      return await (await post(path, body, { "action-key": key })).json();
    } catch (error) {
      if (!(error instanceof ApiError && error.code === "wrong_key")) throw error;
      key = "";
    }
  }
}
