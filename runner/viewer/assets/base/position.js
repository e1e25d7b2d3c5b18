// How far the page is scrolled, kept in the address as an element's `data-spot` and the pixels past it.
// Pixels alone would mean another place in another window, or once a run has added to the page.

import { place, remember } from "./address.js";

const QUIET_MS = 100;

const part = () => (place().clip ? "top" : "at");
const spots = () => [...document.querySelectorAll("[data-spot]")];

let cover = 0;

/** Measures how much of the window's top is hidden by what sticks there, for scrolling to keep clear of. */
export function measureCover() {
  const bottoms = [...document.querySelectorAll("#top, .screen, .toggles")].map((element) => {
    const style = getComputedStyle(element);
    return style.position === "sticky" ? Number.parseFloat(style.top) + element.getBoundingClientRect().height : 0;
  });
  cover = Math.max(...bottoms);
  document.documentElement.style.setProperty("--cover", `${cover}px`);
}

/** @param {Element} spot */
const past = (spot) => Math.round(cover - spot.getBoundingClientRect().top);

/** Whether the address names a position that the page does not have yet, and so must not be overwritten. */
let isAwaited = true;
let timer = 0;

function note() {
  clearTimeout(timer);
  if (isAwaited || spots().length === 0) return;
  const spot = scrollY > 0 && (spots().findLast((each) => past(each) >= 0) ?? spots()[0]);
  // With a turn and no position, an address leads to the turn.
  const atTop = place().turn ? "start" : null;
  remember({ [part()]: spot ? `${spot.getAttribute("data-spot")}*${past(spot)}` : atTop });
}

export const awaitPosition = () => {
  isAwaited = true;
};

/**
 * Scrolls to the address's position, if that is still to do.
 * @param {boolean} isComplete Nothing more is on its way to the page, so a position that it lacks is given up.
 */
export function restorePosition(isComplete) {
  if (!isAwaited) return;
  const [, name, pixels] = place()[part()]?.match(/^(.*)\*(-?\d+)$/s) ?? [];
  const spot = spots().find((each) => each.getAttribute("data-spot") === name);
  const toGo = () => (spot ? Number(pixels) - past(spot) : name ? Number.NaN : -scrollY);
  if (toGo()) scrollBy(0, toGo());
  isAwaited = !isComplete && !(Math.abs(toGo()) <= 1);
}

/**
 * Brings each into sight in turn, so the last is surely there, and as much of the first as fits with it.
 * @param {(Element | null | undefined)[]} elements
 */
export function reveal(...elements) {
  for (const element of elements) element?.scrollIntoView({ block: "nearest" });
}

history.scrollRestoration = "manual";
addEventListener("resize", measureCover);
addEventListener("scroll", () => {
  clearTimeout(timer);
  timer = setTimeout(note, QUIET_MS);
});
// Once the reader acts, the position is theirs, and a link that they are about to use must have it.
for (const type of ["wheel", "pointerdown", "keydown"])
  addEventListener(
    type,
    () => {
      isAwaited &&= spots().length === 0;
      if (type !== "wheel") note();
    },
    { capture: true, passive: true },
  );
