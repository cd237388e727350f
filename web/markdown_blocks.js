// Cuts Markdown into blocks, a line at a time. A line is looked at once for each container that is open, and those
// are limited, so the time is linear. The end of the text closes whatever is open.

const MOST_DEPTH = 16;
const QUOTE = /^ {0,3}> ?/;
const MARKER = /^( {0,3})(?:([-+*])|(\d{1,9})([.)]))(?:$|\t| {1,4}(?! )| )/;
const FENCE = /^( {0,3})(`{3,}|~{3,})/;
const HEADING = /^ {0,3}(#{1,6})(?:[ \t]|$)/;
const RULE = /^ {0,3}([-*_])(?: {0,8}\1){2,400}$/;
const UNDERLINE = /^ {0,3}(?:={3,400}|-{3,400})$/;

// Blocks have a `type`: quote and item (`children`), list (`start`, null for bullets, and `children`), paragraph
// (`lines`), code (`info`, `lines`), heading (`level`, `text`), table (`aligns`, `head`, `rows`) or rule.
export function parseBlocks(text) {
  const parser = new BlockParser();
  const lines = text.split(/\r\n?|\n/);
  if (lines.at(-1) === "") lines.pop();
  for (const line of lines) parser.read(line);
  return parser.open[0].children;
}

class BlockParser {
  open = [{ children: [] }]; // the document, then quotes and items
  kept = 1; // how many of those the current line is inside
  leaf = null; // the paragraph, code or table that may take more lines

  read(whole) {
    let line = this.enterOpenContainers(whole);
    if (this.leaf?.type === "code" && this.isInsideAll() && this.continueCode(line)) return;
    for (let rest; this.kept <= MOST_DEPTH && (rest = this.startContainer(line)) !== null; ) line = rest;
    if (line.trim() === "") this.close();
    else if (!this.convertParagraph(line) && !this.startLeaf(line)) this.addText(line.trim());
  }

  isInsideAll() {
    return this.kept === this.open.length;
  }

  close() {
    this.open.length = this.kept;
    this.leaf = null;
  }

  add(block) {
    this.close();
    this.open.at(-1).children.push(block);
    return block;
  }

  enterOpenContainers(line) {
    for (this.kept = 1; this.kept < this.open.length; this.kept++) {
      const container = this.open[this.kept];
      if (container.type === "quote") {
        const mark = QUOTE.exec(line);
        if (!mark) break;
        line = line.slice(mark[0].length);
      } else {
        const indent = indentOf(line);
        // Models often indent the list under "1. " by two spaces, which is one too few.
        const isNearlyInside = indent >= container.markerIndent + 2 && /^[-+*] /.test(line.trimStart());
        if (indent < container.indent && line.trim() !== "" && !isNearlyInside) break;
        line = dropIndent(line, container.indent);
      }
    }
    return line;
  }

  continueCode(line) {
    const { fence, indent, lines } = this.leaf;
    const text = line.trim();
    if (!fence && text !== "" && indentOf(line) < 4) return false;
    if (fence && indentOf(line) < 4 && text.startsWith(fence) && text === fence[0].repeat(text.length)) this.close();
    else lines.push(dropIndent(line, indent));
    return true;
  }

  // Returns the rest of the line, or null if no container starts here.
  startContainer(line) {
    const quote = QUOTE.exec(line);
    if (quote) {
      this.kept = this.open.push(this.add({ type: "quote", children: [] }));
      return line.slice(quote[0].length);
    }
    const marker = MARKER.exec(line);
    if (!marker || RULE.test(line.trimEnd())) return null;
    const [whole, spaces, bullet, number, delimiter] = marker;
    const rest = line.slice(whole.length);
    const start = bullet ? null : Number(number);
    const interrupts = this.leaf?.type === "paragraph" && this.isInsideAll();
    if (interrupts && (rest.trim() === "" || (start ?? 1) !== 1)) return null;

    this.close();
    const sign = bullet ?? delimiter;
    let list = this.open.at(-1).children.at(-1);
    if (list?.sign !== sign) list = this.add({ type: "list", sign, start, children: [] });
    const indent = rest === "" ? whole.trimEnd().length + 1 : whole.length;
    const item = { type: "item", markerIndent: spaces.length, indent, children: [] };
    list.children.push(item);
    this.kept = this.open.push(item);
    return rest;
  }

  // An underline makes a heading of the paragraph above, and a row of dashes a table of its last line.
  convertParagraph(line) {
    if (this.leaf?.type !== "paragraph" || !this.isInsideAll()) return false;
    const { lines } = this.leaf;
    const siblings = this.open.at(-1).children;
    if (UNDERLINE.test(line.trimEnd())) {
      siblings.pop();
      this.add({ type: "heading", level: line.includes("=") ? 1 : 2, text: lines.join("\n") });
      return true;
    }
    if (!line.includes("|")) return false;
    const marks = cellsOf(line);
    if (marks.length === 0 || !marks.every((mark) => /^:?-+:?$/.test(mark))) return false;
    const head = cellsOf(lines.at(-1));
    if (head.length !== marks.length) return false;
    lines.pop();
    if (lines.length === 0) siblings.pop();
    const aligns = marks.map((mark) => (mark.endsWith(":") ? (mark.startsWith(":") ? "center" : "right") : null));
    this.leaf = this.add({ type: "table", aligns, head, rows: [] });
    return true;
  }

  startLeaf(line) {
    const fence = FENCE.exec(line);
    const info = fence && line.slice(fence[0].length).trim();
    const heading = HEADING.exec(line);
    if (fence && !(fence[2][0] === "`" && info.includes("`"))) {
      this.leaf = this.add({ type: "code", fence: fence[2], indent: fence[1].length, info, lines: [] });
    } else if (heading) {
      const text = line.slice(heading[0].length).trim();
      this.add({ type: "heading", level: heading[1].length, text: text.replace(/(^| )#{1,6}$/, "").trim() });
    } else if (RULE.test(line.trimEnd())) {
      this.add({ type: "rule" });
    } else if (indentOf(line) >= 4 && this.leaf?.type !== "paragraph") {
      this.leaf = this.add({ type: "code", fence: "", indent: 4, info: "", lines: [dropIndent(line, 4)] });
    } else {
      return false;
    }
    return true;
  }

  addText(text) {
    // A paragraph goes on even where the line lacks its containers' marks.
    if (this.leaf?.type === "paragraph") this.leaf.lines.push(text);
    else if (this.leaf?.type === "table" && this.isInsideAll()) this.leaf.rows.push(cellsOf(text));
    else this.leaf = this.add({ type: "paragraph", lines: [text] });
  }
}

// Walks over leading white space up to the column `limit`.
function skipIndent(line, limit) {
  let columns = 0;
  let length = 0;
  for (; columns < limit && (line[length] === " " || line[length] === "\t"); length++) {
    columns += line[length] === " " ? 1 : 4 - (columns % 4);
  }
  return { columns, length };
}

const indentOf = (line) => skipIndent(line, Infinity).columns;

function dropIndent(line, limit) {
  const { columns, length } = skipIndent(line, limit);
  return " ".repeat(Math.max(0, columns - limit)) + line.slice(length);
}

function cellsOf(line) {
  const cells = line.trim().split(/(?<!\\)\|/);
  if (cells[0] === "") cells.shift();
  if (cells.at(-1) === "") cells.pop();
  return cells.map((cell) => cell.trim().replaceAll("\\|", "|"));
}
