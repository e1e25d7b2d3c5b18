// Moving about a timeline by mouse, touch, buttons and keys.

import { h } from "../base/dom.js";
import { bind } from "../base/keys.js";
import { nearestBar } from "./lanes.js";
import { HEAD } from "./paint.js";

/** Pixels. */
const [MOUSE_REACH, FINGER_REACH, LEAST_DRAG] = [3, 24, 5];

/** @typedef {import("./plot.js").Plot} Plot */
/** @typedef {import("./lanes.js").Spot} Spot */

/**
 * A mouse reads a bar by pointing and opens it by a click. A finger cannot point, so a tap only chooses.
 * @param {Plot} plot
 * @param {(spot: Spot | undefined) => void} pointed
 * @param {() => void} open
 */
export function listenToPointer(plot, pointed, open) {
  const { element } = plot;
  /** @type {{ x: number, y: number, from: number, scrolled: number, hasMoved: boolean } | undefined} */
  let press;
  /** @param {MouseEvent} event */
  const within = ({ clientX, clientY }) => {
    const { left, top } = element.getBoundingClientRect();
    return { x: clientX - left - element.clientLeft, y: clientY - top - element.clientTop };
  };

  element.addEventListener("pointerdown", (event) => {
    const { x, y } = within(event);
    if (event.button || !event.isPrimary || x > element.clientWidth) return; // beyond is the scroll bar
    press = { x, y, from: plot.from, scrolled: element.scrollTop, hasMoved: false };
    element.setPointerCapture(event.pointerId);
  });
  element.addEventListener("pointermove", (event) => {
    const { x, y } = within(event);
    if (!press) {
      const spot = plot.spotAt(x, y, MOUSE_REACH);
      element.style.cursor = spot?.bar && spot.lane.clip !== null ? "pointer" : "";
      return pointed(spot?.bar || x < plot.left ? spot : undefined);
    }
    press.hasMoved ||= Math.hypot(x - press.x, y - press.y) > LEAST_DRAG;
    if (!press.hasMoved || !event.isPrimary) return;
    if (event.pointerType === "mouse") element.scrollTop = press.scrolled - (y - press.y);
    plot.show(press.from - (x - press.x) / plot.scale, plot.span);
  });
  element.addEventListener("pointerup", (event) => {
    const [{ x, y }, isClick, isMouse] = [within(event), press && !press.hasMoved, event.pointerType === "mouse"];
    press = undefined;
    if (!isClick) return;
    const spot = plot.spotAt(x, y, isMouse ? MOUSE_REACH : FINGER_REACH);
    const busy = plot.layout.lanes.find(({ clip, end }) => clip !== null && end >= plot.timeAt(x));
    if (spot) plot.choose(spot);
    else if (y < HEAD && busy) plot.choose({ lane: busy });
    if (spot?.bar && isMouse) open();
  });
  element.addEventListener("pointercancel", () => (press = undefined));
  element.addEventListener("pointerleave", () => pointed(undefined));

  /** @param {WheelEvent} event */
  function wheel(event) {
    const { x, y } = within(event);
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY)) plot.pan(sideways / plot.scale / plot.span);
    else if (event.ctrlKey || event.metaKey || y < HEAD) plot.zoom(2 ** (-event.deltaY / 200), plot.timeAt(x));
    else return;
    event.preventDefault();
  }
  element.addEventListener("wheel", wheel, { passive: false });
}

/**
 * Chooses the next or the previous bar of the lane.
 * @param {Plot} plot
 * @param {1 | -1} by
 */
function stepBar(plot, by) {
  const lane = plot.chosen?.lane ?? plot.lanes[0];
  if (!lane) return;
  const now = plot.chosen?.bar;
  plot.choose({ lane, bar: now ? (lane.bars[lane.bars.indexOf(now) + by] ?? now) : lane.bars.at(Math.min(by, 0)) });
}

/**
 * Chooses a lane further down or up. If a bar was chosen, so is the one nearest to it in time.
 * @param {Plot} plot
 * @param {number} by
 */
function stepLane(plot, by) {
  const { lanes } = plot.layout;
  const from = plot.chosen?.lane ?? plot.lanes[0];
  if (!from) return;
  const steps = plot.chosen || !Number.isFinite(by) ? by : 0;
  const lane = lanes[Math.max(0, Math.min(lanes.indexOf(from) + steps, lanes.length - 1))] ?? from;
  plot.choose({ lane, bar: plot.chosen?.bar && nearestBar(lane, plot.chosen.bar.start, 0, plot.scale).bar });
}

/**
 * Chooses the next attempt that failed or was abandoned, and after the last the first.
 * @param {Plot} plot
 */
function nextUnanswered(plot) {
  const spots = plot.layout.lanes.flatMap((lane) =>
    lane.bars.filter(({ kind }) => kind === "failure" || kind === "abandoned").map((bar) => ({ lane, bar })),
  );
  const next = spots[(spots.findIndex(({ bar }) => bar === plot.chosen?.bar) + 1) % spots.length];
  if (next) plot.choose(next);
}

/**
 * Keys that work while the lanes have the focus.
 * @param {Plot} plot
 * @param {() => void} open
 */
export function listenToKeys(plot, open) {
  /** @type {Record<string, () => void>} */
  const keys = {
    ArrowLeft: () => stepBar(plot, -1),
    ArrowRight: () => stepBar(plot, 1),
    ArrowUp: () => stepLane(plot, -1),
    ArrowDown: () => stepLane(plot, 1),
    PageUp: () => stepLane(plot, -plot.lanes.length),
    PageDown: () => stepLane(plot, plot.lanes.length),
    Home: () => stepLane(plot, -Infinity),
    End: () => stepLane(plot, Infinity),
    Enter: open,
  };
  plot.element.addEventListener("keydown", (event) => {
    const action = keys[event.key];
    if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    action();
  });
}

/**
 * Buttons, whose keys are bound too, and a box that finds a clip's lane.
 * @param {Plot} plot
 */
export function tools(plot) {
  /** @type {(sign: string, name: string, keyName: string, action: () => void, ...codes: string[]) => HTMLElement} */
  const tool = (sign, name, keyName, action, ...codes) => {
    for (const code of codes) bind(code, action);
    return h("button", { "aria-label": name, title: `${name} (${keyName})`, onclick: action }, sign);
  };
  const find = h("input", { type: "search", placeholder: "Find a clip", "aria-label": "Find a clip's lane" });
  find.addEventListener("input", () => {
    const folded = (/** @type {string} */ text) => text.normalize("NFC").trim().toLowerCase();
    const [sought, { lanes }] = [folded(find.value), plot.layout];
    const holding = lanes.filter(({ clip }) => clip !== null && folded(clip).includes(sought));
    const lane = holding.find(({ name }) => folded(name) === sought) ?? holding[0];
    find.setCustomValidity(lane || !sought ? "" : "No clip of that name made a call.");
    if (lane && sought) plot.choose({ lane });
  });
  find.addEventListener("keydown", ({ key }) => key === "Enter" && find.reportValidity() && plot.element.focus());
  return h(
    ".tools",
    tool("+", "Zoom in", "+", () => plot.zoom(2), "Equal", "Shift+Equal", "NumpadAdd"),
    tool("−", "Zoom out", "−", () => plot.zoom(0.5), "Minus", "NumpadSubtract"),
    tool("«", "Earlier", "Shift ←", () => plot.pan(-0.25), "Shift+ArrowLeft"),
    tool("»", "Later", "Shift →", () => plot.pan(0.25), "Shift+ArrowRight"),
    tool("Fit lane", "Fit lane", "z", () => plot.fit(), "KeyZ"),
    tool("Whole run", "Whole run", "0", () => plot.show(0, Infinity), "Digit0", "Numpad0"),
    tool("‹ Bar", "Previous bar", "←", () => stepBar(plot, -1)),
    tool("Bar ›", "Next bar", "→", () => stepBar(plot, 1)),
    tool("Failed ›", "Next failed or abandoned attempt", "f", () => nextUnanswered(plot), "KeyF"),
    find,
  );
}
