// Builds elements in a way that keeps data as text.

/** @typedef {Node | string | number | boolean | null | undefined | Children} Child */
/** @typedef {ReadonlyArray<Child>} Children */
/**
 * Attributes, listeners such as `onclick`, and `style`. An attribute that is null or false is left out.
 * @typedef {{ [name: string]: string | number | boolean | null | undefined | Listener | Style }} Options
 * @typedef {(event: any) => unknown} Listener
 * @typedef {Record<string, string | number>} Style
 */
/**
 * The kind of element that a selector such as "a.chip" names.
 * @template {string} S
 * @typedef {S extends `${infer Tag}.${string}` ? ElementOf<Tag>
 *   : S extends keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[S] : HTMLElement} ElementOf
 */

/** @type {WeakMap<EventTarget, Record<string, Listener | undefined>>} */
export const listeners = new WeakMap();

/** @this {EventTarget} @param {Event} event */
function dispatch(event) {
  listeners.get(this)?.[event.type]?.(event);
}

/**
 * Replaces the listeners that `h` gave an element.
 * @param {Element} element
 * @param {Record<string, Listener | undefined>} [byEvent]
 */
export function listen(element, byEvent = {}) {
  listeners.set(element, byEvent);
  for (const type of Object.keys(byEvent)) element.addEventListener(type, dispatch);
}

/**
 * h("a.chip.small", { href, onclick }, ...children). With no tag it is a div.
 * @template {string} S
 * @param {S} selector
 * @param {Options | Child} [first]
 * @param {Child[]} children
 * @returns {ElementOf<S>}
 */
export function h(selector, first, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  const hasOptions = first?.constructor === Object;
  for (const [name, value] of Object.entries(hasOptions ? first : {})) {
    if (name.startsWith("on")) listen(element, { ...listeners.get(element), [name.slice(2)]: value });
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return /** @type {ElementOf<S>} */ (fill(element, !hasOptions && /** @type {Child} */ (first), children));
}

/**
 * Replaces an element's children. Empty text, booleans, null and undefined are left out.
 * @template {Element} E
 * @param {E} element
 * @param {Child[]} children
 */
export function fill(element, ...children) {
  /** @param {Child} child */
  const add = (child) => {
    if (Array.isArray(child)) child.forEach(add);
    else if (child instanceof Node) element.append(child);
    else if (typeof child === "number" || (typeof child === "string" && child)) element.append(String(child));
  };
  element.replaceChildren();
  add(children);
  return element;
}

/**
 * An element that page.html has.
 * @param {"top" | "main" | "setup"} id
 */
export const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * A look-up that a key such as "constructor" cannot fool.
 * @template T
 * @param {Readonly<Record<string, T>>} object
 * @param {string} key
 */
export const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
