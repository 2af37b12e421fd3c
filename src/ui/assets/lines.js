// Puts output back into whole lines. A run's events cut it anywhere: in a word, a character or an escape sequence.

/* oxlint-disable no-control-regex */

/** The start of a terminal's sequence, whose end has not arrived. */
const UNFINISHED = /\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|\][^\x07\x1b\n]{0,2048}|\()?$/;

/** @param {RunEvent} event @returns {event is RunEvent & Output} */
export const isOutput = (event) => /^(exec_)?std(out|err)$/.test(event.type);

/** @param {Output} output */
export const bytesOf = ({ base64 = "" }) => Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0));

/**
 * The same events, where each line of output is in the `text` of the event that ends it.
 * @param {RunEvent[]} lead The events just before, which may hold the start of the first line.
 * @param {RunEvent[]} events
 */
export function inWholeLines(lead, events) {
  /** @type {Map<string, {decoder: TextDecoder, last: {text: string}}>} */
  const streams = new Map();
  const joined = [...lead, ...events].map((event) => {
    if (!isOutput(event)) return event;
    const name = `${event.type} ${event.execId}`;
    const { decoder, last } = streams.get(name) ?? { decoder: new TextDecoder(), last: { text: "" } };
    const cut = last.text.lastIndexOf("\n") + 1;
    const own = event.text ?? decoder.decode(bytesOf(event), { stream: true });
    const piece = { ...event, text: last.text.slice(cut) + own };
    last.text = last.text.slice(0, cut);
    streams.set(name, { decoder, last: piece });
    return piece;
  });
  for (const { last } of streams.values()) last.text = last.text.replace(UNFINISHED, "");
  return joined.slice(lead.length).filter((event) => !isOutput(event) || event.text);
}
