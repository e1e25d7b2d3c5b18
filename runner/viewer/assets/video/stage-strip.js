// The strip of frames sent, and the choice of whose they are.

import { fill, h } from "../base/dom.js";
import { seconds } from "../base/words.js";
import { nearest } from "./player-times.js";
import { boxesBetween } from "./stage-boxes.js";
import { picture } from "./stage-frames.js";

/** @typedef {import("./stage-frames.js").Source} Source */

/** @param {{ choose: (id: string) => void, enlarge: (frame: number) => void, seek: (time: number) => void }} actions */
export function strip({ choose, enlarge, seek }) {
  let byPointer = false;
  const picker = h("select", {
    "aria-label": "Whose frames",
    onpointerdown: () => (byPointer = true),
    onkeydown: () => (byPointer = false),
    onchange: () => {
      choose(picker.value);
      if (byPointer) picker.blur(); // no shortcut works while it has the focus
    },
  });
  const [caption, frames, between] = [h("span.muted.small"), h(".frames"), h("div")];
  const element = h(".sent", h(".row", h("h3", "Frames sent"), caption, picker), frames, between);
  /** @type {number[]} */
  let times = [];

  return {
    element,

    /**
     * @param {Source[]} sources
     * @param {Source | undefined} chosen
     */
    offer(sources, chosen) {
      const options = sources.map(({ id, label }) => h("option", { value: id }, label));
      const same = (/** @type {Node} */ option, /** @type {number} */ i) => option.isEqualNode(picker.item(i));
      if (options.length !== picker.length || !options.every(same)) fill(picker, options);
      picker.value = chosen?.id ?? "";
      picker.hidden = sources.length < 2;
      element.hidden = !sources.some((source) => source.sent || source.video);
    },

    /** @param {Source} source */
    show(source) {
      const focused = [...element.querySelectorAll("button")].findIndex((button) => button.matches(":focus"));
      /** @type {(time: number, frame: number) => HTMLElement} */
      const thumb = (time, frame) =>
        h("button.frame", { onclick: () => enlarge(frame) }, picture(source, frame), seconds(time, 2));
      times = source.times;
      const whole = source.sent ? "the file itself, for the server to sample" : "none";
      fill(caption, times.length ? `${times.length} at ${source.sent?.size.join("×")}` : whole);
      fill(frames, times.map(thumb));
      fill(between, boxesBetween(source.tracks, times, seek));
      element.querySelectorAll("button")[focused]?.focus({ preventScroll: true });
    },

    /** @param {number} time */
    mark(time) {
      const at = nearest(times, time);
      for (const [frame, thumb] of [...frames.children].entries()) thumb.ariaCurrent = String(frame === at);
    },
  };
}
