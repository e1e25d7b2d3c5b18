// Keyboard shortcuts, and whatever else ends when a view leaves the screen.

/** @type {Map<string, () => unknown>} */
const actions = new Map();
/** @type {(() => unknown)[]} */
const cleanUps = [];

/**
 * Binds a key until the view leaves. It is named by its place, as in "KeyF" or "Shift+KeyF", so that
 * Caps Lock and a Korean layout make no difference.
 * @param {string} code
 * @param {() => unknown} action
 */
export const bind = (code, action) => void actions.set(code, action);

/** @param {() => unknown} cleanUp */
export const onLeave = (cleanUp) => void cleanUps.push(cleanUp);

/** Ends the view on screen. */
export function leave() {
  actions.clear();
  for (const cleanUp of cleanUps.splice(0).reverse()) cleanUp();
}

/** @param {KeyboardEvent} event */
function press(event) {
  const action = actions.get(event.shiftKey ? `Shift+${event.code}` : event.code);
  const on = (/** @type {string} */ selector) => event.target instanceof Element && event.target.closest(selector);
  const typing = on("input, select, textarea") || document.querySelector("dialog[open]");
  const activating =
    (event.code === "Space" && on("summary, [aria-expanded]")) || (event.code === "Enter" && on("a, button, summary"));
  if (!action || typing || activating || event.metaKey || event.ctrlKey || event.altKey) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}

// In the capture phase, so that the keys still work after a click on the video, which has its own.
addEventListener("keydown", press, true);
