// Colours for code, and formulas. A worker finds them, and the page builds nodes of the few kinds
// that are listed here. Whatever fails, or takes too long, stays as it was written.
import { element } from "./dom.js";

const PATIENCE_MS = 3000;
const MAX_CACHED_FORMULAS = 500;

// The one script that the page may start.
const workerUrl = new URL("typeset-worker.js", import.meta.url).href;
const policy = self.trustedTypes?.createPolicy("worker", { createScriptURL: () => workerUrl });

let worker = null;
let queue = Promise.resolve();

function run(job, resolve) {
  worker ??= new Worker(policy?.createScriptURL("") ?? workerUrl, { type: "module" });
  let timer;
  const giveUp = () => {
    worker.onmessage = worker.onerror = null;
    worker.terminate();
    worker = null;
    resolve(null);
  };
  worker.onerror = giveUp;
  worker.onmessage = ({ data }) => {
    clearTimeout(timer);
    if (data === "started") timer = setTimeout(giveUp, PATIENCE_MS);
    else resolve(data);
  };
  worker.postMessage(job);
}

const ask = (job) => (queue = queue.then(() => new Promise((resolve) => run(job, resolve))));

const asked = new WeakMap(); // for each <code>, how many of its lines

function paint(line, runs) {
  if (runs.map(([text]) => text).join("") !== line.textContent) return;
  const spans = runs.map(([text, className]) =>
    className?.startsWith("hljs-") ? element("span", { className }, [text]) : text,
  );
  const painted = element("span", {}, spans);
  if (!painted.isEqualNode(line)) line.replaceWith(painted);
}

// Colours the first `count` lines, or all. Code that is still growing is read again only when it
// has grown by a sixteenth, which keeps the work in proportion to its length.
export async function colour(code, count) {
  const language = code.parentNode.dataset.language?.match(/^[\w+#-]+/)?.[0];
  if (!language || count <= ((asked.get(code) ?? 0) * 17) / 16) return;
  asked.set(code, count);
  const lines = () => [...code.childNodes].slice(0, count);
  const text = lines().map((line) => line.textContent).join("");
  const coloured = await ask({ code: text, language });
  if (coloured) lines().forEach((line, i) => paint(line, coloured[i] ?? []));
}

const MATHML = "http://www.w3.org/1998/Math/MathML";
const words = (text) => new Set(text.split(/\s+/));
const TAGS = words(`math menclose mfrac mi mn mo mover mpadded mphantom mroot mrow mspace msqrt
  mstyle msub msubsup msup mtable mtd mtext mtr munder munderover`);
const ATTRIBUTES = words(`accent accentunder columnalign display displaystyle fence largeop
  linebreak linethickness lspace mathcolor mathvariant maxsize minsize notation rspace scriptlevel
  separator stretchy width`);

// Browsers know these styles only as Unicode's own letters: where A is, and those that lie apart.
const ALPHABETS = new Map([
  ["bold", [0x1d400, ""]],
  ["bold-italic", [0x1d468, ""]],
  ["script", [0x1d49c, "ℬℰℱℋℐℒℳℛℯℊℴ"]],
  ["fraktur", [0x1d504, "ℭℌℑℜℨ"]],
  ["double-struck", [0x1d538, "ℂℍℕℙℚℝℤ"]],
  ["sans-serif", [0x1d5a0, ""]],
  ["monospace", [0x1d670, ""]],
]);

function styled(text, variant) {
  if (!ALPHABETS.has(variant)) return text;
  const [first, apart] = ALPHABETS.get(variant);
  return text.replace(/[A-Za-z]/g, (letter) => {
    const place = parseInt(letter, 36) - 10 + (letter >= "a" ? 26 : 0);
    const found = [...apart].find((each) => each.normalize("NFKC") === letter);
    return found ?? String.fromCodePoint(first + place);
  });
}

function mathNode({ tag, attributes, children }) {
  const node = document.createElementNS(MATHML, TAGS.has(tag) ? tag : "mrow");
  for (const [name, value] of Object.entries(attributes)) {
    if (ATTRIBUTES.has(name)) node.setAttribute(name, value);
  }
  for (const child of children.filter((each) => each.tag !== "annotation")) {
    node.append(child.tag ? mathNode(child) : styled(child, attributes.mathvariant));
  }
  return node;
}

// The end of a reply is drawn again and again, so its formulas are remembered.
const formulas = new Map(); // by source: {node}, or {waiting} nodes until the worker answers

async function typeset(entry, job) {
  const tree = await ask(job);
  if (tree) {
    entry.node = mathNode(tree);
    for (const holder of entry.waiting) holder.replaceChildren(entry.node.cloneNode(true));
  }
  entry.waiting = null;
}

export function formula(tex, displayMode, source) {
  if (!formulas.has(source)) {
    if (formulas.size >= MAX_CACHED_FORMULAS) formulas.delete(formulas.keys().next().value);
    formulas.set(source, { waiting: [] });
    typeset(formulas.get(source), { tex, displayMode });
  }
  const { node, waiting } = formulas.get(source);
  const properties = { className: displayMode ? "formula display" : "formula", title: tex.trim() };
  const holder = element("span", properties, [node?.cloneNode(true) ?? source]);
  waiting?.push(holder);
  return holder;
}
