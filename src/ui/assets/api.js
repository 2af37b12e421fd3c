// Calls the API with the token, and repeats a call for as long as a view wants it.

export class ApiError extends Error {
  /** @param {string} code @param {string} message */
  constructor(code, message) {
    super(message);
    this.code = code;
  }
}

/** Moves the token out of the address bar. Storage is per port, and lets a link open in a new tab. */
export function takeToken() {
  const token = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (!token) return false;
  localStorage.setItem("token", token);
  history.replaceState(null, "", "#/runs");
  return true;
}

/** @param {string} path @param {RequestInit} init */
async function send(path, init) {
  const headers = { ...init.headers, authorization: `Bearer ${localStorage.getItem("token")}` };
  const response = await fetch(path, { ...init, headers }).catch((error) => {
    throw init.signal?.aborted ? error : new ApiError("no_console", "`pinfold ui` does not answer");
  });
  if (response.ok) return response;
  const { code, error } = await response.json();
  throw new ApiError(code, error);
}

/** @template T @param {string} path @param {AbortSignal} [signal] @returns {Promise<T>} */
export const get = async (path, signal) => (await send(path, { signal })).json();

/** @param {string} path @param {object} body @param {Record<string, string>} headers */
export const post = (path, body = {}, headers = {}) =>
  send(path, { method: "POST", body: JSON.stringify(body), headers });

/** @param {string} path */
export const remove = (path) => send(path, { method: "DELETE" });

/** Calls `take` with each line of a stream. @template T @param {string} path @param {(line: T) => void} take */
export async function follow(path, take) {
  const reader = (await send(path, {})).body?.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", piece; reader && !(piece = await reader.read()).done;) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) take(JSON.parse(line));
  }
}

/** A query string without the empty values. @param {Record<string, string | null | undefined>} values */
export function search(values) {
  const given = Object.entries(values).flatMap(([name, value]) => (value ? [[name, value]] : []));
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** @param {number} ms */
export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/**
 * Runs `step` now, and `ms` after each time, until it returns `false` or `signal` aborts. A hidden tab rests.
 * @param {number} ms @param {AbortSignal | null} signal @param {() => Promise<unknown>} step
 * @param {(error: Error) => void} failed
 */
export async function repeat(ms, signal, step, failed) {
  while (!signal?.aborted) {
    if ((await step().catch((error) => signal?.aborted || failed(error))) === false) return;
    do await pause(ms);
    while (document.hidden && !signal?.aborted);
  }
}

/** Whether it is the whole console that is cut off, which the shell reports. @param {unknown} error */
export const isOutage = (error) =>
  !(error instanceof ApiError) || ["no_daemon", "no_console", "wrong_token"].includes(error.code);
