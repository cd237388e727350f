// Emphasis, code and links within a block, in one pass. Only the latest few marks wait for their other half, which
// bounds both the search and the nesting. A mark that is never closed stays text, as does all HTML.

import { h } from "./dom.js";

const MOST_OPEN = 24;
const SPECIAL = /\\[!-/:-@[-`{-~\n]|`+|\*+|_+|~+|!?\[|\]|\n|<(?=https?:|mailto:)|\bhttps?:\/\//g;
const DESTINATION = /\( ?(?:<([^<>\n]{0,2000})>|((?:[^\s()]|\([^\s()]{0,200}\)){0,2000}))(?: "[^"\n]{0,400}")? ?\)/y;
const BRACKETED_ADDRESS = /([^\s<>]{1,2000})>/y;
const BARE_ADDRESS = /(?:[^\s<>[\]()`"]|\([^\s<>()]{0,200}\)){0,2000}/y;
const SAFE_SCHEMES = new Set(["http:", "https:", "mailto:"]);

export function parseInline(text) {
  return new InlineParser(text).parse();
}

class InlineParser {
  at = 0;
  out = [];
  openers = []; // each has the `index` in `out` of the string that holds its marks
  backticks = new Map(); // length -> where runs of that length start, last first

  constructor(text) {
    this.text = text;
    for (const run of [...text.matchAll(/`+/g)].reverse()) {
      if (!this.backticks.has(run[0].length)) this.backticks.set(run[0].length, []);
      this.backticks.get(run[0].length).push(run.index);
    }
  }

  parse() {
    for (let found; (found = this.peek(SPECIAL)); ) {
      this.out.push(this.text.slice(this.at, found.index));
      const [mark] = found;
      this.at = found.index + mark.length;
      if (mark.endsWith("\n")) this.out.push(h("br"));
      else if (mark[0] === "\\") this.out.push(mark[1]);
      else if (mark[0] === "`") this.code(mark);
      else if ("*_~".includes(mark[0])) this.emphasis(mark);
      else if (mark.endsWith("[")) this.open(mark, { sign: "[" });
      else if (mark === "]") this.closeLink();
      else if (mark === "<") this.bracketedAddress();
      else this.bareAddress(mark);
    }
    this.out.push(this.text.slice(this.at));
    return withTextsJoined(this.out);
  }

  peek(pattern) {
    pattern.lastIndex = this.at;
    return pattern.exec(this.text);
  }

  open(mark, opener) {
    this.openers.push({ ...opener, index: this.out.push(mark) - 1 });
    if (this.openers.length > MOST_OPEN) this.openers.shift();
  }

  // Takes all that follows an opener, and forgets the openers in it.
  takeAfter(place) {
    this.openers.length = place + 1;
    return withTextsJoined(this.out.splice(this.openers[place].index + 1));
  }

  code(mark) {
    const starts = this.backticks.get(mark.length) ?? [];
    while (starts.at(-1) < this.at) starts.pop();
    if (starts.length === 0) return void this.out.push(mark);
    const code = this.text.slice(this.at, starts.at(-1)).replaceAll("\n", " ");
    const isPadded = code.startsWith(" ") && code.endsWith(" ") && code.trim() !== "";
    this.out.push(h("code", {}, isPadded ? code.slice(1, -1) : code));
    this.at = starts.at(-1) + mark.length;
  }

  emphasis(mark) {
    const sign = mark[0];
    const { opens, closes } = sidesOf(mark, this.text[this.at - mark.length - 1] ?? " ", this.text[this.at] ?? " ");
    // CommonMark's rule of three, by which the middle marks of *a**b**c* pair with each other.
    const pairs = (opener) =>
      opener.sign === sign && !((opens || opener.closes) && sign !== "~" && opener.length + mark.length === 3);
    let left = mark.length;
    for (let place; closes && left > 0 && (place = this.openers.findLastIndex(pairs)) >= 0; ) {
      const { index } = this.openers[place];
      const used = Math.min(2, left, this.out[index].length);
      const children = this.takeAfter(place);
      this.out.push(h(sign === "~" ? "s" : used === 2 ? "strong" : "em", {}, children));
      this.out[index] = this.out[index].slice(used);
      if (this.out[index] === "") this.openers.pop();
      left -= used;
    }
    if (opens && left > 0) this.open(sign.repeat(left), { sign, closes, length: mark.length });
    else this.out.push(sign.repeat(left));
  }

  closeLink() {
    const place = this.openers.findLastIndex((opener) => opener.sign === "[");
    const destination = place >= 0 && this.peek(DESTINATION);
    const address = destination && safeAddress(destination[1] ?? destination[2]);
    if (!address) {
      if (place >= 0) this.openers.splice(place, 1);
      return void this.out.push("]");
    }
    const label = withoutLinks(this.takeAfter(place));
    this.openers.pop();
    // An image is never loaded: its address could carry the conversation to another site.
    const isImage = this.out.pop() === "![";
    this.out.push(link(address, label.length > 0 ? label : address, isImage && "image"));
    this.at += destination[0].length;
  }

  bracketedAddress() {
    const found = this.peek(BRACKETED_ADDRESS);
    const address = found && safeAddress(found[1]);
    this.out.push(address ? link(address, found[1]) : "<");
    if (address) this.at += found[0].length;
  }

  bareAddress(scheme) {
    const [rest] = this.peek(BARE_ADDRESS);
    let length = rest.length;
    while (length > 0 && ".,:;!?*_~'".includes(rest[length - 1])) length--;
    const written = scheme + rest.slice(0, length);
    const address = safeAddress(written);
    this.out.push(address ? link(address, written) : written);
    this.at += length;
  }
}

// Whether a run of marks may open or close emphasis, by the characters on either side.
function sidesOf(mark, before, after) {
  const isProduct = /\d/.test(before) && /\d/.test(after); // 2*3*4 must keep its signs
  if (mark.length > 3 || isProduct || (mark[0] === "~" && mark.length !== 2)) return {};
  const [left, right] = [before, after].map((next) => (/\s/.test(next) ? 0 : /[\p{P}\p{S}]/u.test(next) ? 1 : 2));
  if (mark[0] === "_" && left === 2 && right === 2) return {}; // snake_case
  return { opens: right > 0 && right >= left, closes: left > 0 && left >= right };
}

function safeAddress(text) {
  try {
    const address = new URL(text);
    return SAFE_SCHEMES.has(address.protocol) ? address.href : null;
  } catch {
    return null;
  }
}

function link(href, label, kind) {
  return h("a", { href, title: href, target: "_blank", rel: "noopener noreferrer", class: kind }, label);
}

function withoutLinks(nodes) {
  return nodes.flatMap((node) => {
    if (typeof node === "string") return node;
    return node.tag === "a" ? node.children : h(node.tag, node.attributes, withoutLinks(node.children));
  });
}

function withTextsJoined(nodes) {
  const joined = [];
  for (const node of nodes) {
    if (typeof node === "string" && typeof joined.at(-1) === "string") joined[joined.length - 1] += node;
    else if (node !== "") joined.push(node);
  }
  return joined;
}
