export const byId = (id) => document.getElementById(id);

// A child that is a string becomes a text node, whatever it holds.
export function element(tag, properties = {}, children = []) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of children) node.append(child);
  return node;
}

export function button(label, onclick, properties = {}) {
  return element("button", { type: "button", onclick, ...properties }, [label]);
}

// Sets the children that follow the first `kept`. It replaces only those that differ, so that a
// selection in the others survives.
export function updateChildren(parent, children, kept = 0) {
  let old = parent.childNodes[kept];
  for (const child of children) {
    const next = old?.nextSibling;
    if (!old) parent.append(child);
    else if (!old.isEqualNode(child)) old.replaceWith(child);
    old = next;
  }
  while (old?.nextSibling) old.nextSibling.remove();
  old?.remove();
}

export const formatCount = (count) => count.toLocaleString("en");

export function formatWait(seconds) {
  return seconds < 90 ? `${Math.ceil(seconds)} s` : `${Math.round(seconds / 60)} min`;
}

export function formatRate(perSecond) {
  return perSecond.toLocaleString("en", { maximumFractionDigits: perSecond < 100 ? 1 : 0 });
}

export function plural(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}
