"""Texts for the web page's Markdown renderer, and scripts that run it in the browser."""

import re

# Both renderers' elements, less what only serves the looks.
RENDER = """async (cases) => {
  const [{ markdown }, { patch }] = await Promise.all([import("/web/markdown.js"), import("/web/dom.js")]);
  const outline = (node) => {
    if (node.nodeType === Node.TEXT_NODE) return node.data.replaceAll("\\n", "").replaceAll("<", "‹");
    if (node.matches("figcaption")) return "";
    if (node.matches("pre")) return `<pre>${node.textContent.trimEnd()}</pre>`;
    const inner = [...node.childNodes].map(outline).join("");
    if (node.matches("body, div, figure, li > p")) return inner;
    const detail = node.href ?? node.getAttribute("start") ?? /center|right/.exec(node.cloneNode().outerHTML) ?? "";
    return `<${`${node.localName} ${detail}`.trim()}>${inner}</>`;
  };
  return cases.map(([text, html]) => {
    const ours = document.createElement("div");
    patch(ours, markdown(text));
    return [outline(ours), html ? outline(new DOMParser().parseFromString(html, "text/html").body) : ""];
  });
}"""

USUAL_MARKDOWN = [
    "# One\n## Two ##\n###### Six\n####### seven\n#tag\n\nUnder\n===\nlined\n---\n\n* * *\n___",
    "*a* _b_ **c** __d__ ***e*** ~~f~~ **g *h* i** *j **k** l* *m**n**o* **p*",
    "snake_case_name, a * b * c, **unclosed, ~one~, \\*kept\\*, (*x*), **“y”**, a**b**c, \\a",
    "`a` ``b ` c`` ` d ` `*e*` *`f`* `unclosed",
    "line\nbreak  \nand\\\nmore\r\n\r\nnext",
    '[a](https://e.test/a_(b) "t") [**b**](<https://e.test/b c>) <https://e.test> [c](mailto:a@e.test) [d] [e](',
    "- a\n  - b\n    1. c\n    2. d\n- e\n\n  more\nlazy\n\n+ other\n\n3) three\n4) four",
    "Steps:\n1. a\n\n   ```sh\n   ls\n\n     -l\n   ```\n2. b\n\nIn\n1984. it was\n\n-\n- x\n-\ty\n\t- z",
    "> a\nlazy\n> > b\n>\n> - c\n> ```\n> d\n\ne",
    "````md\n```\n# no\n```\n````\n~~~\n<b>\n~~~\n\n    indented\n\n    code\n\n```py\nnever closed",
    "Table:\n| a | b | c |\n|:--|:-:|--:|\n| `x` | y \\| z | **1** |\n\na | b\n--|--\n1 | 2\n\n| no | table |\n|---|",
]

# Where the page departs from CommonMark on purpose.
OUR_MARKDOWN = {
    "2*3*4 &amp; <br>": "<p>2*3*4 &amp; ‹br></>",
    "1. a\n  - b": "<ol><li>a<ul><li>b</></></></>",
    "a\n-": "<p>a<br></>-</>",
    "(https://e.test/a_b_).": "<p>(<a https://e.test/a_b>https://e.test/a_b</>_).</>",
    "[![a](https://e.test/i)](https://e.test/l)": "<p><a https://e.test/l>a</></>",
    "[a]( JaVaScRiPt:x) [b](//e.test) <file:///x>": "<p>[a]( JaVaScRiPt:x) [b](//e.test) ‹file:///x></>",
}


def random_inline(rng, marks=("*", "**", "~~", "[")):
    words = []
    for _ in range(rng.randint(1, 3)):
        if not marks or rng.random() < 0.6:
            words.append(rng.choice(["dune", "é水", "`a*b`", "x_y", "<b>", "1 < 2", "salt\\*y"]))
            continue
        mark = rng.choice(marks)
        inner = f"a {random_inline(rng, [other for other in marks if other != mark])} z"
        words.append(f"[{inner}](https://e.test/)" if mark == "[" else mark + inner + mark)
    return " ".join(words)


def random_blocks(rng, depth=0):
    def indented(first, rest):
        return first + random_blocks(rng, depth + 1).replace("\n", "\n" + rest)

    kinds = [
        lambda: f"{random_inline(rng)}\n{random_inline(rng)}",
        lambda: f"{'#' * rng.randint(1, 6)} {random_inline(rng)}",
        lambda: f"```c\n  {random_inline(rng)}\n\n# x\n```",
        lambda: f"| a | b |\n|---|--:|\n| {random_inline(rng)} | {random_inline(rng)} |",
        lambda: indented("> ", "> "),
        lambda: "\n".join(indented("- ", "  ") for _ in range(2)),
        lambda: "\n".join(indented(f"{number}. ", "   ") for number in (1, 2)),
    ]
    return "\n\n".join(rng.choice(kinds[: 4 if depth == 3 else None])() for _ in range(rng.randint(1, 2)))


# Writes each text a piece at a time into one element, as a reply arrives.
STREAM = """async (texts) => {
  const [{ markdown }, { patch }] = await Promise.all([import("/web/markdown.js"), import("/web/dom.js")]);
  const depth = (element) => 1 + [...element.children].reduce((most, child) => Math.max(most, depth(child)), 0);
  return texts.map((pieces) => {
    const [grown, whole] = [document.createElement("div"), document.createElement("div")];
    const seen = new Set();
    pieces.forEach((_, i) => {
      patch(grown, markdown(pieces.slice(0, i + 1).join("")));
      for (const element of grown.querySelectorAll(":not(button, button *)")) {
        for (const name of [element.localName, ...element.getAttributeNames()]) seen.add(name);
        if (element.href) seen.add(element.protocol);
      }
    });
    patch(whole, markdown(pieces.join("")));
    const titles = [...whole.querySelectorAll("a")].map((link) => link.title).join("");
    const dunes = (whole.textContent + titles).split("dune").length - 1;
    return { seen: [...seen], isSame: grown.isEqualNode(whole), dunes, depth: depth(whole) };
  });
}"""

ALLOWED = re.compile(
    "p|br|h[1-6r]|blockquote|[uo]l|li|em|strong|s|code|a|figure|figcaption|span|pre|div|table|thead|tbody|t[rhd]"
    "|class|tabindex|start|href|title|target|rel|https?:|mailto:"
)
PIECES = [
    *"*_`~[]()<>|\\#!-\t\n\n\n  ",
    *("**", "~~", "```", "\n```\n", "- ", "1. ", "> ", "    ", "\n|-|-|\n", "---", "![", "](", "\r", "\0", "😀"),
    *("](javascript:x)", "](https://e.test)", " https://e.test/ ", "<script>", "<img src=x onerror=x>", "dune", "dune"),
]
