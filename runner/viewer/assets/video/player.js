// A clip's video, which can be stepped through frame by frame.

import { isEmbedded, isServed, mediaFolder, mediaUrl } from "../base/data.js";
import { fill, h } from "../base/dom.js";
import { onLeave } from "../base/keys.js";
import { seconds } from "../base/words.js";
import { whyMissing } from "./missing.js";
import { controls } from "./player-controls.js";
import { still } from "./player-still.js";
import { frameAt, frameTimes, outside } from "./player-times.js";

const SKIP_SECONDS = 0.5;
/** Seconds. A browser that is sent to the very start of a frame may show the one before. */
const INTO_FRAME = 0.002;
const PROBLEMS = {
  moved: "Its file has moved since the run.",
  changed: "Its file has changed or been damaged since the run.",
  damaged: "Its file is damaged.",
};

/**
 * @typedef {object} Player
 * @property {HTMLElement} element
 * @property {HTMLElement} overlay It lies on the picture.
 * @property {() => number} time That of the frame on screen, in seconds.
 * @property {() => number} until When the next frame begins.
 * @property {() => boolean} isPlaying
 * @property {(time: number) => void} seek
 * @property {() => void} close Only needed before the view leaves.
 *
 * @typedef {object} Listeners
 * @property {() => void} [moved] Another frame is on screen, or the video has stopped.
 * @property {(message: string) => void} [failed] The video cannot be shown.
 */

/**
 * Binds Space, comma and full stop. It calls no listener before it has returned.
 * @param {Payload.Video} clip
 * @param {number} [start]
 * @param {Listeners} [listeners]
 * @returns {Player}
 */
export function player(clip, start = 0, { moved, failed } = {}) {
  const times = frameTimes(clip);
  const last = times.length - 1;
  // The count is kept here, since the video's own clock lags behind keys that are pressed fast.
  let frame = frameAt(times, start);
  let isPlaying = false;
  const time = () => times[frame] ?? 0;
  const until = () => times[frame + 1] ?? clip.duration;
  const target = () => time() + Math.min(INTO_FRAME, (until() - time()) / 2);

  const video = h("video", { playsinline: "", preload: "auto", onclick: toggle });
  const overlay = h("span.overlay");
  const note = h("p.note", { role: "status" }, outside(start, clip.duration));
  const bar = controls(video, times.length, { toggle, goTo, step: (by) => goTo(frame + by) });
  const picture = h("span.picture", { "aria-busy": "true" }, video, still(video), overlay);
  const element = h(".player", picture, bar.element, note);
  element.style.setProperty("--ratio", String(clip.width / clip.height));
  const closed = new AbortController();

  function show() {
    bar.show(frame, time());
    moved?.();
  }

  /** @param {number} wanted */
  function goTo(wanted) {
    fill(note);
    restAt(wanted);
  }

  /** @param {number} wanted */
  function restAt(wanted) {
    if (closed.signal.aborted) return;
    frame = Math.max(0, Math.min(wanted, last));
    isPlaying = false;
    video.pause();
    video.currentTime = target();
    show();
  }

  /** @param {number} wanted */
  function seek(wanted) {
    if (!Number.isFinite(wanted)) return;
    goTo(frameAt(times, wanted));
    fill(note, outside(wanted, clip.duration));
  }

  function toggle() {
    if (!video.paused) return goTo(frame);
    goTo(frame === last ? 0 : frame);
    play();
  }

  function play() {
    isPlaying = true;
    video.play().catch(() => {}); // a pause or an error came first
  }

  let nextLook = 0;
  function follow() {
    cancelAnimationFrame(nextLook);
    if (video.paused || closed.signal.aborted) return;
    nextLook = requestAnimationFrame(follow);
    isPlaying = true;
    if (video.readyState && !video.error) frame = frameAt(times, video.currentTime);
    show();
  }

  /** The video ended, or the browser's own buttons stopped or moved it. The picture and the count must agree. */
  function settle() {
    if (!video.paused || video.error || !video.readyState || video.seeking) return;
    const reached = video.ended ? last : frameAt(times, video.currentTime);
    if (isPlaying || reached !== frame) restAt(reached);
  }

  /** A browser gives up at the first damaged picture, but can begin again at a later keyframe. */
  function skipDamage() {
    frame = Math.max(frame + 1, frameAt(times, time() + SKIP_SECONDS));
    fill(note, `The file is damaged before ${seconds(time())}, so the video skips to there.`);
    video.load();
    if (isPlaying) play();
    show();
  }

  /** @param {string | Promise<string>} why */
  async function fail(why) {
    const message = `The video cannot be shown. ${await why}`;
    if (closed.signal.aborted) return;
    close();
    fill(element, h("p.note", { role: "status" }, message));
    failed?.(message);
  }

  function close() {
    closed.abort();
    video.removeAttribute("src");
    video.load();
  }

  /** @type {(event: string, listener: () => unknown) => void} */
  const on = (event, listener) => video.addEventListener(event, listener, { signal: closed.signal });
  on("loadedmetadata", () => Object.assign(video, { currentTime: target() }));
  on("loadeddata", () => picture.removeAttribute("aria-busy"));
  on("play", follow);
  on("pause", settle);
  on("seeked", settle);
  on("error", () => {
    const canSkip = video.error?.code === MediaError.MEDIA_ERR_DECODE && time() + SKIP_SECONDS < (times[last] ?? 0);
    return canSkip ? skipDamage() : fail(whyFailed(clip.file ?? "", video.error));
  });
  video.muted = true;
  if (clip.file) video.src = mediaUrl(clip.file);
  else fail(PROBLEMS[clip.problem ?? "moved"]);
  onLeave(close);
  bar.show(frame, time());
  return { element, overlay, time, until, isPlaying: () => isPlaying, seek, close };
}

/**
 * @param {string} file
 * @param {MediaError | null} error
 */
function whyFailed(file, error) {
  if (isServed || isEmbedded(file))
    return error?.code === MediaError.MEDIA_ERR_DECODE ? PROBLEMS.damaged : whyMissing(file);
  // A page that is opened as a file cannot look into its folder. Chromium's error has no text if the file is there.
  return error?.message ? whyMissing(file) : `Its file in ${mediaFolder} is damaged. Copy that folder again.`;
}
