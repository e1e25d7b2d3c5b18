// The bar below a video. A browser's own covers the picture, and counts in whole seconds.

import { h } from "../base/dom.js";
import { bind } from "../base/keys.js";
import { seconds } from "../base/words.js";

const SPEEDS = [1, 0.5, 0.25, 2];

/**
 * Binds Space, comma and full stop.
 * @param {HTMLVideoElement} video
 * @param {number} frames
 * @param {{ toggle: () => void, step: (by: number) => void, goTo: (frame: number) => void }} actions
 */
export function controls(video, frames, { toggle, step, goTo }) {
  /** @type {Record<string, () => void>} */
  const keys = { Space: toggle, Comma: () => step(-1), Period: () => step(1) };
  for (const [code, action] of Object.entries(keys)) bind(code, action);

  /** @type {(kind: string, label: string, action: (() => unknown) | undefined) => HTMLButtonElement} */
  const button = (kind, label, action) => h(`button.${kind}`, { "aria-label": label, title: label, onclick: action });
  const play = button("play", "Play or pause (Space)", toggle);
  const speed = button("speed", "Change the speed", () => {
    video.playbackRate = SPEEDS[SPEEDS.indexOf(video.playbackRate) + 1] ?? 1;
    video.defaultPlaybackRate = video.playbackRate;
    speed.textContent = `${video.playbackRate}×`;
  });
  speed.textContent = "1×";
  const fullScreen = () =>
    document.fullscreenElement ? document.exitFullscreen() : video.closest(".player")?.requestFullscreen();
  /** @type {HTMLInputElement} */
  const slider = h("input", {
    type: "range",
    max: frames - 1,
    "aria-label": "Frame",
    oninput: () => goTo(slider.valueAsNumber),
    // No shortcut works while an input has the focus.
    onpointerup: () => setTimeout(() => slider.blur()),
    onkeydown: (/** @type {KeyboardEvent} */ event) => keys[event.code]?.(),
  });
  const readout = h("span.readout", { title: "The first frame is number 0" });

  const element = h(
    ".controls",
    slider,
    play,
    button("back", "Previous frame (,)", keys.Comma),
    button("forward", "Next frame (.)", keys.Period),
    readout,
    speed,
    document.fullscreenEnabled && button("full", "Full screen", fullScreen),
  );
  /** @type {(frame: number, time: number) => void} */
  const show = (frame, time) => {
    slider.valueAsNumber = frame;
    readout.textContent = slider.ariaValueText = `${seconds(time, 3)} · frame ${frame}`;
    play.ariaPressed = String(!video.paused);
  };
  return { element, show };
}
