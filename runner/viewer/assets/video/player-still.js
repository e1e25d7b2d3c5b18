// On a busy machine, Chromium may leave an earlier frame on screen after a seek. A copy on a canvas is never stale.

import { h } from "../base/dom.js";

/**
 * Covers the video with its present frame whenever it rests.
 * @param {HTMLVideoElement} video
 */
export function still(video) {
  const canvas = h("canvas", { hidden: "" });

  function copy() {
    if (!video.paused || video.seeking || video.readyState < video.HAVE_CURRENT_DATA) return;
    Object.assign(canvas, { width: video.videoWidth, height: video.videoHeight, hidden: false });
    canvas.getContext("2d")?.drawImage(video, 0, 0, canvas.width, canvas.height);
  }

  /** A frame can arrive after the event that announces it. */
  function watch() {
    copy();
    video.requestVideoFrameCallback?.(watch);
  }

  video.addEventListener("seeked", copy);
  video.addEventListener("play", () => Object.assign(canvas, { hidden: true }));
  watch();
  return canvas;
}
