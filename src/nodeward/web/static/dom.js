// The only way onto the page. A string is always a text node, so nothing that a user wrote can become markup.

const SVG = "http://www.w3.org/2000/svg";

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    // The content policy refuses a style attribute, but allows the same through the object.
    if (name === "style") element.style.cssText = value;
    else if (value !== null && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
export const svg = (tag, attributes = {}, ...children) => fill(document.createElementNS(SVG, tag), attributes, children);

// Changes only what differs, so that focus, selections and scroll positions outlive an update.
export function show(parent, ...children) {
  patchChildren(parent, h("div", {}, children));
}

// What an element is about. One that has a key is never reused for another, so a link with the focus keeps its target.
const keyOf = (node) => node.id || node.dataset?.key || (node.nodeName === "A" && node.getAttribute("href")) || "";
const kindOf = (node) => `${node.nodeName} ${keyOf(node)}`;

function patchChildren(old, fresh) {
  const spare = new Map();
  for (const node of old.childNodes) (spare.get(kindOf(node)) ?? spare.set(kindOf(node), []).get(kindOf(node))).push(node);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(kindOf(node))?.shift(), node]);
  for (const left of spare.values()) left.forEach((node) => node.remove());
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept) patch(kept, node);
    // An element that is moved loses the focus, so the others move around it.
    if (kept?.contains(document.activeElement)) while (next !== kept) next = moveToEnd(next);
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
  }
}

function moveToEnd(node) {
  const next = node.nextSibling;
  node.parentNode.append(node);
  return next;
}

function patch(old, fresh) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  // A canvas is sized by whoever paints it.
  if (old.nodeName === "CANVAS") return;
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}
