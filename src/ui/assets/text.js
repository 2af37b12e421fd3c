// Makes any text safe to look at: nothing in it can hide, reorder or restyle what is around it.

/* oxlint-disable no-control-regex */

/** A terminal's colour, cursor and title sequences. Any other escape is spelled out below. */
const ESCAPES = /\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]|\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)|\x1b\([0-B]|\x1b[78=>]/g;
/** Full-screen programs move the cursor where others print a space. */
const SIDEWAYS = /(?<=\S)\x1b\[\d{0,4}[CG]/g;
const UNSEEN = /[\0-\x08\x0b-\x1f\x7f-\x9f\p{Cf}\p{Zl}\p{Zp}]/gu;

/** Spells out control, bidi and zero-width characters. @param {string} text */
export const spelled = (text) =>
  text.replace(UNSEEN, (character) => {
    const code = character.codePointAt(0) ?? 0;
    if (code < 0x20) return String.fromCharCode(0x2400 + code);
    return `<U+${code.toString(16).toUpperCase().padStart(4, "0")}>`;
  });

/** Output without what was meant for a terminal. A line that was overwritten is kept. @param {string} text */
export const plain = (text) =>
  text
    .replace(SIDEWAYS, " ")
    .replace(ESCAPES, "")
    .replace(/\r+\n?/g, "\n");

/** @param {string} text @param {number} most */
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most)}…` : text);
