// Runs highlight.js and KaTeX away from the page, where they have no document to write to and can
// be ended. Their markup goes back as data: a node is a string or {tag, attributes, children}.

const MAX_FORMULA_MARKUP = 500_000;
const ENTITIES = { amp: "&", lt: "<", gt: ">", quot: '"', "#x27": "'" };

const unescaped = (text) => text.replace(/&(amp|lt|gt|quot|#x27);/g, (_, name) => ENTITIES[name]);

function treeOf(markup) {
  const open = [{ children: [] }];
  for (const [, closes, tag, rest, text] of markup.matchAll(/<(\/?)(\w+)([^>]*)>|([^<]+)/g)) {
    if (text) {
      open.at(-1).children.push(unescaped(text));
    } else if (closes) {
      open.pop();
    } else {
      const pairs = [...rest.matchAll(/([\w-]+) ?="([^"]*)"/g)];
      const attributes = Object.fromEntries(pairs.map(([, key, value]) => [key, unescaped(value)]));
      const node = { tag, attributes, children: [] };
      open.at(-1).children.push(node);
      if (!rest.endsWith("/")) open.push(node);
    }
  }
  return open[0].children;
}

// For each line, its runs as [text, class].
function colour({ code, language }) {
  if (!self.hljs.getLanguage(language)) return null;
  const lines = [[]];
  const add = (node, className) => {
    if (node.tag) {
      for (const child of node.children) add(child, node.attributes.class);
      return;
    }
    for (const text of node.split(/(?<=\n)/)) {
      lines.at(-1).push([text, className]);
      if (text.endsWith("\n")) lines.push([]);
    }
  };
  self.hljs.configure({ hideUpgradeWarningAcceptNoSupportOrSecurityUpdates: true });
  for (const node of treeOf(self.hljs.highlight(language, code, true).value)) add(node, "");
  return lines;
}

function formula({ tex, displayMode }) {
  const options = { displayMode, output: "mathml", trust: false, strict: "ignore", maxSize: 10 };
  const markup = self.katex.renderToString(tex, options);
  return markup.length > MAX_FORMULA_MARKUP ? null : treeOf(markup)[0].children[0];
}

// Says "started" once the library has loaded, and then gives the result, or null.
self.onmessage = async ({ data: job }) => {
  try {
    await (job.tex ? import("./katex.min.js") : import("./highlight.min.js"));
    postMessage("started");
    postMessage(job.tex ? formula(job) : colour(job));
  } catch {
    postMessage(null);
  }
};
