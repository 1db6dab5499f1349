// The Markdown that models write, as DOM nodes. No HTML is ever parsed, so tags stay text, and an
// image becomes a link, so that a reply cannot make the browser fetch anything.
import { element } from "./dom.js";

const MAX_DEPTH = 12; // anything nested deeper stays as it was written

// Spans are bounded, so that a run of unmatched marks takes linear time.
const INLINE = new RegExp(
  [
    /\\(?<escaped>[\\`*_~|#<>!+.[\]-])/,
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
  const [, indent, fence, language] = FENCE.exec(lines.take());
  const closes = (line) => line.trim().startsWith(fence) && /^(`+|~+)$/.test(line.trim());
  const code = lines.takeWhile((line) => !closes(line)).map((line) => outdent(line, indent.length));
  lines.take();
  const block = element("pre", {}, [element("code", {}, [code.join("\n")])]);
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
  const [, indent, start] = ITEM.exec(lines.peek());
  const node = start ? element("ol", { start: Number(start) }) : element("ul");
  for (let item; (item = ITEM.exec(lines.peek() ?? "")) && !item[2] === !start; ) {
    if (RULE.test(lines.peek())) break;
    const first = lines.take().slice(item[0].length);
    const rest = lines.takeWhile((line) => isBlank(line) || indentOf(line) > indent.length + 1);
    const inner = [first, ...rest.map((line) => outdent(line, item[0].length))];
    node.append(element("li", {}, blocks(inner, depth + 1)));
  }
  return node;
}

function table(lines, depth) {
  const head = lines.take();
  const sides = cellsOf(lines.take()).map((cell) => cell.trim());
  const cell = (tag, text, side = "") => {
    const className = !side.endsWith(":") ? "" : side.startsWith(":") ? "center" : "right";
    return element(tag, { className }, inline(text.trim().replaceAll("\\|", "|"), depth));
  };
  const row = (tag, line) =>
    element("tr", {}, cellsOf(line).map((text, i) => cell(tag, text, sides[i])));
  const body = lines.takeWhile((line) => line.includes("|")).map((line) => row("td", line));
  return element("table", {}, [row("th", head), ...body]);
}

function startsTable(lines) {
  const below = lines.peek(1) ?? "";
  return below.includes("|") && cellsOf(below).every((cell) => /^:?-+:?$/.test(cell.trim()));
}

const READERS = [
  [FENCE, codeBlock],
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

function blocks(text, depth) {
  if (depth >= MAX_DEPTH) return [element("p", {}, [text.join("\n")])];
  const lines = new Lines(text);
  const nodes = [];
  for (lines.takeWhile(isBlank); lines.peek() !== undefined; lines.takeWhile(isBlank)) {
    nodes.push((readerFor(lines) ?? paragraph)(lines, depth));
  }
  return nodes;
}

export const renderMarkdown = (text) => blocks(text.split(/\r?\n/), 0);
