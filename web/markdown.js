// Markdown as elements, for `patch`.

import { copyButton } from "./clipboard.js";
import { h } from "./dom.js";
import { parseBlocks } from "./markdown_blocks.js";
import { parseInline } from "./markdown_inline.js";

export function markdown(text) {
  return parseBlocks(text).map(element);
}

const ELEMENTS = {
  paragraph: ({ lines }) => h("p", {}, parseInline(lines.join("\n"))),
  heading: ({ level, text }) => h(`h${level}`, {}, parseInline(text)),
  quote: ({ children }) => h("blockquote", {}, children.map(element)),
  list: ({ start, children }) =>
    h(start === null ? "ul" : "ol", { start: start !== 1 && start }, children.map(element)),
  item: ({ children }) => h("li", {}, children.map(element)),
  rule: () => h("hr"),
  code,
  table,
};

const element = (block) => ELEMENTS[block.type](block);

function code({ fence, info, lines }) {
  const text = fence ? lines.join("\n") : lines.join("\n").trimEnd();
  return h(
    "figure",
    { class: "code" },
    h("figcaption", {}, h("span", {}, info), copyButton("Copy code", text)),
    h("pre", { tabindex: 0 }, h("code", {}, text)),
  );
}

function table({ aligns, head, rows }) {
  const row = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell, i) => h(tag, { class: aligns[i] }, parseInline(cell))),
    );
  const body =
    rows.length > 0 &&
    h(
      "tbody",
      {},
      rows.map((cells) => row("td", cells)),
    );
  return h("div", { class: "table", tabindex: 0 }, h("table", {}, h("thead", {}, row("th", head)), body));
}
