// The address decides what is on screen, so reload, Back and a pasted link all keep the place.

import { h } from "./dom.js";

/** @typedef {Record<string, string | number | null | undefined>} Changes */

// Safari allows 100 changes of address in 30 seconds, so after a burst they are spaced out.
const BURST = 15;
const SPACING_MS = 400;
let busyUntil = 0;
/** @type {{ hash: string, replaces: string } | null} */
let unwritten = null;

/** Back changes the address a moment before the page hears of it, and the view that is left must not write there. */
let onScreen = location.hash;
const arrived = () => {
  onScreen = location.hash;
};
addEventListener("hashchange", arrived);

const hash = () => (unwritten?.replaces === location.hash ? unwritten.hash : location.hash || "#");

/** @returns {Record<string, string | undefined>} */
export const place = () => Object.fromEntries(new URLSearchParams(hash().slice(1)));

/**
 * The present address with these changes. Null takes a part away.
 * @param {Changes} changes
 */
export function address(changes) {
  const kept = Object.entries({ ...place(), ...changes }).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(kept.map(([name, value]) => [name, String(value)]))}`;
}

function write() {
  if (unwritten?.replaces === location.hash) {
    history.replaceState(null, "", unwritten.hash);
    arrived();
  }
  unwritten = null;
}

/**
 * Notes a change that is already on screen.
 * @param {Changes} changes
 */
export function remember(changes) {
  if (location.hash !== onScreen || address(changes) === hash()) return;
  const isWaiting = unwritten !== null;
  unwritten = { hash: address(changes), replaces: location.hash };
  if (isWaiting) return;
  busyUntil = Math.max(busyUntil, performance.now()) + SPACING_MS;
  const wait = busyUntil - performance.now() - BURST * SPACING_MS;
  if (wait > 0) setTimeout(write, wait);
  else write();
}

/**
 * Goes to another place, which Back returns from.
 * @param {Changes} changes
 */
export function go(changes) {
  write();
  // Setting `location.hash` instead would scroll and move the focus.
  if (address(changes) !== hash()) history.pushState(null, "", address(changes));
  arrived();
  queueMicrotask(() => dispatchEvent(new HashChangeEvent("hashchange")));
}

/**
 * A link that makes these changes to the address as it is when the link is used or copied.
 * @param {Changes} changes
 * @param {import("./dom.js").Options & { class?: string }} options
 * @param {import("./dom.js").Child[]} children
 */
export function link(changes, options, ...children) {
  /** @param {{ currentTarget: HTMLAnchorElement }} event */
  const renew = (event) => event.currentTarget.setAttribute("href", address(changes));
  /** @param {MouseEvent & { currentTarget: HTMLAnchorElement }} event */
  const onclick = (event) => {
    if (event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return renew(event);
    event.preventDefault();
    go(changes);
  };
  return h("a", { ...options, href: address(changes), onpointerdown: renew, onfocus: renew, onclick }, children);
}

/** Takes away the parts that describe one clip's page or the timeline. */
export const ELSEWHERE = Object.fromEntries(
  ["view", "clip", "turn", "open", "large", "top", "t", "frames", "frame", "from", "to", "lane"].map((name) => [
    name,
    null,
  ]),
);

/** @param {string} id */
export const toClip = (id) => ({ ...ELSEWHERE, clip: id });

/**
 * A part that holds a whole number. Anything else in it counts as 0.
 * @param {string} name
 */
export const wholeNumber = (name) => Number(place()[name]?.match(/^\d{1,9}$/)?.[0] ?? 0);
