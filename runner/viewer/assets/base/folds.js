// Folds, which the address keeps open. What one hides is built only while it is open.

import { place, remember } from "./address.js";
import { h } from "./dom.js";
import { redraw } from "./patch.js";

/** A clip's folds have a part of their own, so that the overview's are still open on return. */
const part = () => (place().clip ? "open" : "more");
const openFolds = () => place()[part()]?.split(" ") ?? [];

/** @param {string} name It has no spaces. */
export const isOpen = (name) => openFolds().includes(name);

/**
 * The button that opens and closes a fold.
 * @param {string} name
 * @param {import("./dom.js").Child} label
 * @param {() => unknown} [opened]
 */
export function foldButton(name, label, opened) {
  const onclick = () => {
    remember({
      [part()]: (isOpen(name) ? openFolds().filter((each) => each !== name) : [...openFolds(), name]).join(" "),
    });
    redraw();
    if (isOpen(name)) opened?.();
  };
  return h("button.fold", { "data-key": name, "aria-expanded": String(isOpen(name)), onclick }, label);
}

/**
 * @param {string} name
 * @param {import("./dom.js").Child} label
 * @param {() => import("./dom.js").Child} build
 */
export const fold = (name, label, build) => [
  foldButton(name, label),
  isOpen(name) && h(".unfolded", { "data-key": name }, build()),
];
