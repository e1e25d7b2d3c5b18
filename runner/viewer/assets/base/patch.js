// Draws the page again by changing only what differs, so that focus, selection, scrolling and video carry on.

import { fill, h, listen, listeners } from "./dom.js";

/** @type {WeakMap<Node, Element>} */
const standsFor = new WeakMap();
/** @type {WeakSet<Node>} */
const selfDrawn = new WeakSet();

/**
 * A stand-in for an element that draws itself. `patch` puts the element there, and does not look inside.
 * @param {Element | null | undefined} element
 */
export function kept(element) {
  if (!element) return null;
  const standIn = document.createComment("");
  standsFor.set(standIn, element);
  selfDrawn.add(element);
  return standIn;
}

/** Has the page drawn again before the next paint. */
export const redraw = () => void dispatchEvent(new Event("redraw"));

export const drawNow = () => void dispatchEvent(new Event("draw"));

/**
 * Siblings are matched by `data-key`, or else in order among those of one tag and first class.
 * @param {Node} node
 */
const keyOf = (node) =>
  node instanceof Element ? `${node.tagName}.${node.getAttribute("data-key") ?? node.classList[0]}` : node.nodeName;

/**
 * Makes an element's children like these. Listeners are renewed, so they must find their element in the event.
 * @param {Element} element
 * @param {import("./dom.js").Child[]} children
 */
export const patch = (element, ...children) => patchChildren(element, fill(h("div"), children));

/**
 * @param {Element} element
 * @param {Element} model
 */
function patchChildren(element, model) {
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const node of element === model ? [] : element.childNodes)
    if (!selfDrawn.has(node)) spare.set(keyOf(node), [...(spare.get(keyOf(node)) ?? []), node]);
  const wanted = [...model.childNodes].map(
    (node) => standsFor.get(node) ?? reuse(spare.get(keyOf(node))?.shift(), node),
  );
  const staying = new Set(wanted);
  for (const node of [...element.childNodes]) if (!staying.has(node)) node.remove();
  let next = element.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else element.insertBefore(node, next);
  }
}

/**
 * @param {ChildNode | undefined} old
 * @param {ChildNode} model
 */
function reuse(old, model) {
  const node = old ?? model;
  if (node instanceof Element && model instanceof Element) {
    for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of model.attributes)
      if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    if (listeners.has(node) || listeners.has(model)) listen(node, listeners.get(model));
    patchChildren(node, model);
  } else if (node.nodeValue !== model.nodeValue) node.nodeValue = model.nodeValue;
  return node;
}

/**
 * If the change takes away what has the focus, the nearest thing around it with a `tabindex` gets it.
 * @param {() => void} change
 */
export function keepingFocus(change) {
  const around = [];
  for (let at = document.activeElement; at instanceof HTMLElement; at = at.parentElement) around.push(at);
  change();
  if (document.activeElement !== document.body) return;
  around
    .find((each, i) => each.isConnected && (i === 0 || each.hasAttribute("tabindex")))
    ?.focus({ preventScroll: true });
}
