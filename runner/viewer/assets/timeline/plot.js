// The window onto a timeline: which times and lanes are in sight, and what is chosen there.

import { fill, h } from "../base/dom.js";
import { onLeave } from "../base/keys.js";
import { lanesBetween, layOut, nearestBar } from "./lanes.js";
import { HEAD, paint } from "./paint.js";

const SHORTEST_SECONDS = 0.01;
/** Pixels. */
const [RIGHT_MARGIN, LETTER] = [12, 7.5];

/** @typedef {import("./lanes.js").Lane} Lane */
/** @typedef {import("./lanes.js").Spot} Spot */

/** @param {string} name Korean letters count double. */
const letters = (name) => name.replace(/[\u1100-\uffff]/g, "..").length;

export class Plot {
  layout = layOut({ bars: [], cuts: [], seconds: 0 });
  /** @type {Spot | undefined} */
  chosen;
  /** @type {[number, number] | undefined} Absent while the whole run is shown, which may then grow. */
  range;
  #canvas = h("canvas");
  #names = h(".names");
  #sight = h(".sight", this.#canvas, this.#names);
  #whole = h("div", this.#sight);
  element = h(
    ".lanes",
    { tabindex: 0, role: "application", "aria-label": "Calls over time", onscroll: () => this.#moved() },
    this.#whole,
  );
  #longestName = 0;
  #frame = 0;
  /** @type {Lane | undefined} To scroll to, once the element has a size. */
  #first;

  /** @param {() => void} changed Called when the range, the scroll or the choice has changed. */
  constructor(changed) {
    this.changed = changed;
    const draw = () => this.draw();
    const [sizes, scheme] = [new ResizeObserver(draw), matchMedia("(prefers-color-scheme: dark)")];
    sizes.observe(this.element);
    scheme.addEventListener("change", draw);
    onLeave(() => {
      sizes.disconnect();
      scheme.removeEventListener("change", draw);
    });
  }

  /**
   * Keeps the choice and the lanes in sight.
   * @param {Payload.Timeline} timeline
   */
  load(timeline) {
    const [old, [top]] = [this.chosen, this.lanes];
    this.layout = layOut(timeline);
    /** @param {Lane | undefined} lane */
    const again = (lane) => lane && this.layout.lanes.find(({ clip }) => clip === lane.clip);
    const lane = again(old?.lane);
    this.chosen = lane && {
      lane,
      bar: lane.bars.find((bar) => bar.start === old?.bar?.start && bar.label === old.bar.label),
    };
    this.#longestName = this.layout.lanes.reduce((most, { name }) => Math.max(most, letters(name)), 8);
    this.#whole.style.height = `${HEAD + this.layout.height}px`;
    const shift = (again(top)?.top ?? 0) - (top?.top ?? 0);
    if (shift) this.element.scrollTop += shift;
    this.draw();
  }

  get from() {
    return this.range?.[0] ?? 0;
  }

  get span() {
    return (this.range?.[1] ?? this.layout.seconds) - this.from;
  }

  /** The width of the names. */
  get left() {
    return Math.round(Math.min(this.#longestName * LETTER + 12, this.element.clientWidth * 0.35));
  }

  /** Pixels a second. */
  get scale() {
    return Math.max(this.element.clientWidth - this.left - RIGHT_MARGIN, 1) / this.span;
  }

  /** Those in sight. */
  get lanes() {
    const { scrollTop, clientHeight } = this.element;
    return lanesBetween(this.layout, scrollTop + 1, scrollTop + clientHeight - HEAD);
  }

  /** @param {number} x */
  timeAt(x) {
    return this.from + (x - this.left) / this.scale;
  }

  /**
   * @param {number} x
   * @param {number} y
   * @param {number} reach How many pixels a bar may be away.
   * @returns {Spot | undefined}
   */
  spotAt(x, y, reach) {
    const height = y - HEAD + this.element.scrollTop;
    const [lane] = y < HEAD ? [] : lanesBetween(this.layout, height, height);
    if (!lane || x < this.left) return lane && { lane };
    const { bar, pixels } = nearestBar(lane, this.timeAt(x), height - lane.top, this.scale);
    return pixels <= reach ? { lane, bar } : { lane };
  }

  /**
   * Shows these times, as far as the run has them.
   * @param {number} from
   * @param {number} span
   */
  show(from, span) {
    this.#setRange(from, span);
    this.#moved();
  }

  /**
   * @param {number} from
   * @param {number} span
   */
  #setRange(from, span) {
    const length = Math.max(span, SHORTEST_SECONDS);
    const start = Math.max(0, Math.min(from, this.layout.seconds - length));
    this.range = length < this.layout.seconds * 0.999 ? [start, start + length] : undefined;
  }

  /**
   * @param {number} factor Above 1 to zoom in.
   * @param {number} [around] The time that stays in place. By default, it keeps some bars in sight.
   */
  zoom(factor, around = this.#focus()) {
    const span = Math.max(this.span / factor, SHORTEST_SECONDS);
    this.show(around - ((around - this.from) * span) / this.span, span);
  }

  #focus() {
    const [lanes, middle] = [this.lanes, this.from + this.span / 2];
    const lane = lanes.find((each) => each === this.chosen?.lane) ?? lanes[lanes.length >> 1];
    const bar =
      (lane === this.chosen?.lane && this.chosen?.bar) || (lane && nearestBar(lane, middle, 0, this.scale).bar);
    const time = bar ? Math.max(bar.start, Math.min(middle, bar.end)) : middle;
    return Math.abs(time - middle) <= this.span / 2 ? time : middle;
  }

  /** @param {number} share Of the times in sight. */
  pan(share) {
    this.show(this.from + share * this.span, this.span);
  }

  /** Zooms to the chosen lane, or else to the clips in sight. */
  fit() {
    const lanes = this.chosen ? [this.chosen.lane] : this.lanes.filter(({ clip }) => clip !== null);
    const [start, end] = [Math.min(...lanes.map((lane) => lane.start)), Math.max(...lanes.map((lane) => lane.end))];
    if (lanes.length) this.show(start - (end - start) * 0.05, (end - start) * 1.1);
  }

  /**
   * Chooses it, and brings it into sight.
   * @param {Spot} spot
   */
  choose(spot) {
    this.chosen = spot;
    const { scrollTop, clientHeight } = this.element;
    const { top, height } = spot.lane;
    this.element.scrollTop = Math.min(top, Math.max(scrollTop, top + height + HEAD - clientHeight));
    const { start, end } = spot.bar ?? spot.lane;
    if (end < this.from || start > this.from + this.span) this.show(start - this.span / 4, this.span);
    this.#moved();
  }

  /**
   * Goes to a place that the address names. Its lane is chosen, and scrolled to the top.
   * @param {number} from
   * @param {number} span
   * @param {Lane | undefined} lane
   */
  restore(from, span, lane) {
    this.#setRange(from, span);
    [this.chosen, this.#first] = [lane && { lane }, lane ?? this.layout.lanes[0]];
    this.draw();
  }

  #moved() {
    this.draw();
    this.changed();
  }

  draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = requestAnimationFrame(() => {
      const { clientWidth: width, clientHeight: height } = this.element;
      if (!width) return;
      if (this.#first) this.element.scrollTop = this.#first.top;
      this.#first = undefined;
      const { from, scale, left, lanes } = this;
      const scrolled = this.element.scrollTop;
      this.#sight.style.height = `${height}px`;
      paint(this.#canvas, this.layout, { from, scale, left, width, height, scrolled, lanes }, this.chosen);
      Object.assign(this.#names.style, { top: `${HEAD}px`, width: `${left}px` });
      /** @param {Lane} lane */
      const name = (lane) => {
        const style = { top: `${lane.top - scrolled}px`, lineHeight: `${Math.min(lane.height, 60)}px` };
        return h("div", { style, "aria-current": lane === this.chosen?.lane && "true" }, h("bdi", lane.name));
      };
      fill(this.#names, lanes.map(name));
    });
  }
}
