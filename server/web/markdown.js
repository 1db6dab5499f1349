// The Markdown that models write, as DOM nodes. No HTML is ever parsed, so tags stay text, and an
// image becomes a link, so that a reply cannot make the browser fetch anything.
import { element, updateChildren } from "./dom.js";
import { colour, formula } from "./typeset.js";

const MAX_DEPTH = 12; // anything nested deeper stays as it was written

// Spans are bounded, so that a run of unmatched marks takes linear time.
const INLINE = new RegExp(
  [
    /\$\$(?<display>[^`$]{1,4000})\$\$/,
    /\\\[(?!\d+\\\])(?<display2>(?:[^`\\]|\\[^[\]]){1,4000})\\\]/,
    /\\\((?<math>(?:[^`\\]|\\[^()]){1,1000})\\\)/,
    // Pandoc's rule, by which "$5 and $10" is no formula; or spaces inside both, and a sign of TeX.
    /(?<![\w$])\$(?![\s$])(?<math2>(?:[^`$\\\n]|\\.){1,1000})(?<![\s(])\$(?![\w{$])/,
    /(?<![\w$]|\d )\$ (?=[^`$\n]{0,1000}[\\^_=])(?<math3>[^`$\n]{1,1000}) \$(?! ?\d|\w)/,
    /\\(?<escaped>[\\`*_~|#<>!+.$[\]-])/,
    /(?<!`)(?<ticks>`{1,8})(?!`)(?<code>[^]{1,2000}?)(?<!`)\k<ticks>(?!`)/,
    /!?\[(?<label>[^[\]]{0,500})\]\((?<url>(?:[^\s()]|\([^\s()]*\)){1,2000})(?: "[^"]*")?\)/,
    /(?<bare>https?:\/\/[^\s<>()"]{0,2000}[\w/])/,
    /\*(?<both>\*\*[^\s*][^*]{0,1000}(?<=\S)\*\*)\*/,
    /\*\*(?=\S)(?<strong>[^]{1,1000}?)(?<=\S)\*\*(?!\*)/,
    /\b__(?=\S)(?<strong2>[^]{1,1000}?)(?<=\S)__\b/,
    /(?<![\d*])\*(?=[^\s*])(?<em>(?:\*\*[^*]{1,200}\*\*|[^*]){1,1000}?)(?<=\S)\*(?!\*)/,
    /\b_(?=[^\s_])(?<em2>[^_]{1,1000})(?<=\S)_\b/,
    /~~(?=\S)(?<del>[^~]{1,1000})~~/,
  ].map((pattern) => pattern.source).join("|"),
  "g",
);

function link(url, children) {
  const rel = "noopener noreferrer";
  return element("a", { href: url, title: url, target: "_blank", rel }, children);
}

function span(match, depth) {
  const { escaped, code, label, url, bare, both, strong, strong2, em, em2, del } = match.groups;
  const { display, display2, math, math2, math3 } = match.groups;
  const tex = display ?? display2 ?? math ?? math2 ?? math3;
  if (tex) return formula(tex, Boolean(display ?? display2), match[0]);
  if (escaped) return escaped;
  if (code) return element("code", {}, [code.replace(/^ (.*) $/, "$1")]);
  if (bare) return link(bare, [bare]);
  if (url) {
    const isSafe = /^(https?:\/\/|mailto:)/i.test(url);
    return isSafe ? link(url, inline(label || url, depth + 1)) : match[0];
  }
  const tag = del ? "del" : (strong ?? strong2) ? "strong" : "em";
  return element(tag, {}, inline(both ?? strong ?? strong2 ?? em ?? em2 ?? del, depth + 1));
}

function inline(text, depth) {
  const nodes = [];
  let end = 0;
  for (const match of depth < MAX_DEPTH ? text.matchAll(INLINE) : []) {
    nodes.push(text.slice(end, match.index), span(match, depth));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)];
}

const FENCE = /^( *)(`{3,}|~{3,})([^`]*)$/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)$/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const FORMULA = /^ *(\$\$(?!.*\$\$)|\\\[(?!.*\\\]))/; // that goes on below
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;

const isBlank = (line) => line.trim() === "";
const indentOf = (line) => line.search(/[^ ]|$/);
const outdent = (line, columns) => line.slice(Math.min(columns, indentOf(line)));
const cellsOf = (line) => line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/);

// The lines of a text that are still to be read.
class Lines {
  constructor(lines) {
    this.lines = lines;
    this.at = 0;
    this.blocks = []; // that have been read
    this.breaks = [];
  }
  // Notes that reading could start afresh here, given the lines of `head` first. `parts` of the
  // block, which are its items, rows or lines, lie behind.
  markBreak(parts = 0, head = []) {
    this.breaks.push({ at: this.at, block: this.blocks.length, parts, head });
  }
  peek(ahead = 0) {
    return this.lines[this.at + ahead];
  }
  take() {
    return this.lines[this.at++];
  }
  takeWhile(accepts) {
    const taken = [];
    while (this.at < this.lines.length && accepts(this.peek())) taken.push(this.take());
    return taken;
  }
}

// A fence that is not closed runs to the end, as it does while a reply streams.
function codeBlock(lines) {
  const head = [lines.take()];
  const [, indent, fence, language] = FENCE.exec(head[0]);
  const closes = (line) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim());
  const goesOn = () => !closes(lines.peek() ?? fence);
  const code = []; // a node for each line
  while (goesOn()) {
    lines.markBreak(code.length, head);
    code.push(outdent(lines.take(), indent.length) + (goesOn() ? "\n" : ""));
  }
  lines.take();
  const block = element("pre", {}, [element("code", {}, code)]);
  if (language.trim()) block.dataset.language = language.trim();
  return block;
}

function heading(lines, depth) {
  const [, marks, text] = HEADING.exec(lines.take());
  return element(`h${marks.length}`, {}, inline(text, depth));
}

function rule(lines) {
  lines.take();
  return element("hr");
}

function quote(lines, depth) {
  const inner = lines.takeWhile((line) => QUOTE.test(line)).map((line) => line.replace(QUOTE, ""));
  return element("blockquote", {}, blocks(inner, depth + 1));
}

// Models indent loosely, so an item takes every line that is indented past its marker's start.
function list(lines, depth) {
  const [, , start] = ITEM.exec(lines.peek());
  const node = start ? element("ol", { start: Number(start) }) : element("ul");
  let count = 0;
  for (let item; (item = ITEM.exec(lines.peek() ?? "")) && !item[2] === !start; ) {
    if (RULE.test(lines.peek())) break;
    lines.markBreak(count++);
    const first = lines.take().slice(item[0].length);
    const rest = lines.takeWhile((line) => isBlank(line) || indentOf(line) > item[1].length + 1);
    const inner = [first, ...rest.map((line) => outdent(line, item[0].length))];
    node.append(element("li", {}, blocks(inner, depth + 1)));
  }
  return node;
}

function table(lines, depth) {
  const head = [lines.take(), lines.take()];
  const sides = cellsOf(head[1]).map((cell) => cell.trim());
  const cell = (tag, text, side = "") => {
    const className = !side.endsWith(":") ? "" : side.startsWith(":") ? "center" : "right";
    return element(tag, { className }, inline(text.trim().replaceAll("\\|", "|"), depth));
  };
  const row = (tag, line) =>
    element("tr", {}, cellsOf(line).map((text, i) => cell(tag, text, sides[i])));
  const rows = [row("th", head[0])];
  while (lines.peek()?.includes("|")) {
    lines.markBreak(rows.length, head);
    rows.push(row("td", lines.take()));
  }
  return element("table", {}, rows);
}

function startsTable(lines) {
  const below = lines.peek(1) ?? "";
  return below.includes("|") && cellsOf(below).every((cell) => /^:?-+:?$/.test(cell.trim()));
}

// A line of a formula may look like an item or a rule.
function formulaBlock(lines, depth) {
  const text = [lines.take()];
  const closer = text[0].trim().startsWith("$$") ? "$$" : "\\]";
  while (!isBlank(lines.peek() ?? "") && !FENCE.test(lines.peek())) {
    text.push(lines.take());
    if (text.at(-1).includes(closer)) break;
  }
  return element("p", {}, inline(text.join("\n").trim(), depth));
}

const READERS = [
  [FENCE, codeBlock],
  [FORMULA, formulaBlock],
  [HEADING, heading],
  [RULE, rule],
  [QUOTE, quote],
  [ITEM, list],
];

// The reader of the block that starts at the next line; none for a paragraph.
function readerFor(lines) {
  const found = READERS.find(([start]) => start.test(lines.peek()));
  return found?.[1] ?? (startsTable(lines) ? table : null);
}

function paragraph(lines, depth) {
  const text = [lines.take(), ...lines.takeWhile((line) => !isBlank(line) && !readerFor(lines))];
  return element("p", {}, inline(text.join("\n"), depth));
}

function read(text, depth) {
  const lines = new Lines(text);
  for (lines.takeWhile(isBlank); lines.peek() !== undefined; lines.takeWhile(isBlank)) {
    lines.markBreak();
    lines.blocks.push((readerFor(lines) ?? paragraph)(lines, depth));
  }
  return lines;
}

function blocks(text, depth) {
  return depth < MAX_DEPTH ? read(text, depth).blocks : [element("p", {}, [text.join("\n")])];
}

export const renderMarkdown = (text) => blocks(text.split(/\r?\n/), 0);

const holderOf = (block) => (block.localName === "pre" ? block.firstChild : block);

// Shows a text that grows. What lies before the last sure break is never read or drawn again.
export class MarkdownStream {
  rest = ""; // the text from that break on, after its head
  blocks = 0; // that lie before it
  parts = 0; // of the next block, that do too

  constructor(node) {
    this.node = node;
  }

  append(text) {
    this.rest += text;
  }

  draw(isFinal) {
    const { lines, blocks: fresh, breaks } = read(this.rest.split(/\r?\n/), 0);
    let earlier = 0; // parts of the first block that `rest` no longer has
    if (this.parts > 0) {
      const first = fresh.shift();
      const repeated = first.localName === "table" ? 1 : 0;
      const parts = [...holderOf(first).childNodes].slice(repeated);
      updateChildren(holderOf(this.node.childNodes[this.blocks]), parts, this.parts);
      earlier = this.parts - repeated;
    }
    updateChildren(this.node, fresh, this.blocks + (this.parts > 0));

    // It takes two whole lines to tell which block begins, and the last line may yet grow.
    const sure = breaks.findLast(({ at }) => at + 2 < lines.length);
    const before = this.blocks;
    if (sure) {
      this.blocks += sure.block;
      this.parts = sure.parts + (sure.block === 0 ? earlier : 0);
      this.rest = [...sure.head, ...lines.slice(sure.at)].join("\n");
    }
    this.colourCode(before, isFinal ? this.node.childNodes.length : this.blocks);
  }

  // The blocks from `begin` up to `end` are whole.
  colourCode(begin, end) {
    const shown = this.node.childNodes;
    for (let i = begin; i < end; i++) {
      for (const code of shown[i].querySelectorAll("pre > code")) colour(code);
    }
    const open = this.parts > 0 && shown[end];
    if (open?.localName === "pre") colour(open.firstChild, this.parts);
  }
}
