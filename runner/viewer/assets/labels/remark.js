// The label page's remark. Enter or leaving the box saves it, and Escape drops it.

import { h } from "../base/dom.js";

/** @param {(text: string, saved: () => void) => void} save It calls `saved` only if the text reached gold. */
export function remarkBox(save) {
  const element = h("textarea", { rows: 2, "aria-label": "Remark", placeholder: "Remark (R)" });
  let inGold = "";
  let isEdited = false;

  element.addEventListener("input", () => {
    isEdited = true;
  });
  element.addEventListener("keydown", (event) => {
    if (event.isComposing || event.shiftKey || !["Enter", "Escape"].includes(event.key)) return;
    event.preventDefault();
    if (event.key === "Escape") isEdited = false;
    element.blur();
  });
  element.addEventListener("blur", () => {
    const text = element.value;
    if (!isEdited) element.value = inGold;
    else
      save(text, () => {
        isEdited = element.value !== text;
      });
  });

  return {
    element,
    isUnsaved: () => isEdited,
    /** @param {string} remark Gold's. It never replaces text that is not saved yet. */
    show(remark) {
      inGold = remark;
      if (!isEdited) element.value = remark;
    },
  };
}
