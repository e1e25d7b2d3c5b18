// A clip's video, which can be stepped through frame by frame.

import { mediaUrl } from "./data.js";
import { h } from "./dom.js";
import { bind } from "./keys.js";

/**
 * @typedef {object} Player
 * @property {HTMLElement} element
 * @property {() => number} time That of the frame on screen, in seconds.
 * @property {(time: number) => void} seek
 */

/**
 * Binds Space, comma and full stop.
 * @param {Payload.Video} clip
 * @returns {Player}
 */
export function player(clip, start = 0) {
  const video = h("video", { src: clip.file && mediaUrl(clip.file), controls: "", playsinline: "", preload: "auto" });
  /** @param {number} time */
  const seek = (time) => {
    video.pause();
    video.currentTime = time;
  };
  seek(start);
  bind("Space", () => (video.paused ? video.play() : video.pause()));
  bind("Comma", () => seek(video.currentTime - clip.duration / clip.frames));
  bind("Period", () => seek(video.currentTime + clip.duration / clip.frames));
  const element = h(".screen", h("span.picture", { style: { aspectRatio: clip.width / clip.height } }, video));
  return { element, time: () => video.currentTime, seek };
}
