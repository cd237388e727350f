// The tokens of a reply. Each is bytes, which need not be whole characters.

import { isObject } from "./storage.js";

// In bits: where each level of colour after the first begins.
export const LEVELS = [0.5, 1.5, 3, 5];
export const levelOf = ({ entropy }) => LEVELS.filter((start) => entropy >= start).length;

const utf8 = new TextDecoder("utf-8", { ignoreBOM: true });
const graphemes = new Intl.Segmenter();
// In bytes written as hexadecimal: what has the shape of a UTF-8 character, or else one byte.
const CHARACTER = /[cd].[89ab].|e.(?:[89ab].){2}|f.(?:[89ab].){3}|../g;
const SIGNS = { " ": "␣", "\n": "↵", "\t": "⇥" };

const decode = (bytes) => utf8.decode(Uint8Array.from(bytes));

// From an entry of the API's `logprobs`.
export function tokenFrom({ bytes, logprob, entropy, varentropy, regime, top_logprobs: top = [] }) {
  const alternatives = top.map(({ bytes, logprob }) => ({ bytes, logprob }));
  return { bytes, logprob, entropy, varentropy, ...(regime && { regime }), alternatives };
}

const isChoice = (value) => isObject(value) && Array.isArray(value.bytes) && Number.isFinite(value.logprob);

export function isToken(value) {
  if (!isChoice(value) || ![value.entropy, value.varentropy].every(Number.isFinite)) return false;
  return Array.isArray(value.alternatives) && value.alternatives.every(isChoice);
}

// One token alone: white space and unseen characters get signs, and parts of characters are spelled as bytes.
export function spelled({ bytes }) {
  const digits = bytes.map((byte) => byte.toString(16).padStart(2, "0")).join("");
  const text = digits.replace(CHARACTER, (found) => {
    const character = decode(found.match(/../g).map((pair) => parseInt(pair, 16)));
    if (character.includes("\uFFFD") && found !== "efbfbd") return found.toUpperCase().replace(/../g, "\\x$&");
    const code = character.codePointAt(0).toString(16).toUpperCase();
    return SIGNS[character] ?? (/[\p{C}\p{Z}\p{DI}]/u.test(character) ? `\\u{${code}}` : character);
  });
  return text || "∅";
}

// A cluster is the `text` of the tokens from `start` to before `end`: the fewest that end where a reader sees a
// character end. This brings `clusters` up to date with a list of tokens that has grown.
export function extendClusters(clusters, tokens) {
  if ((clusters.at(-1)?.end ?? 0) === tokens.length) return;
  // New bytes may complete the last cluster, as an accent that belongs to the one before.
  let start = clusters.splice(-2)[0]?.start ?? 0;
  while (start < tokens.length) {
    let end = start + 1;
    while (end < tokens.length && (tokens[end].bytes[0] & 0xc0) === 0x80) end++;
    const text = decode(tokens.slice(start, end).flatMap((token) => token.bytes));
    const last = clusters.at(-1);
    if (last && isOneCharacter(last.text, text)) Object.assign(last, { end, text: last.text + text });
    else clusters.push({ start, end, text });
    start = end;
  }
}

// Whether the end of `before` and the start of `after` are drawn as one, like a letter and its accent.
function isOneCharacter(before, after) {
  const tail = before.slice(-32);
  return graphemes.segment(tail + after).containing(tail.length)?.index < tail.length;
}
