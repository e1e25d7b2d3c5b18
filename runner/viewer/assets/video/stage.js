// A clip's video and the frames that were sent, as one run saw them.
// It owns these parts of the address: `t`, `frames` (whose) and `frame` (the enlarged one, from 1).

import { go, place, remember } from "../base/address.js";
import { fill, h } from "../base/dom.js";
import { player } from "./player.js";
import { drawBoxes, sightingsAt } from "./stage-boxes.js";
import { enlarged } from "./stage-enlarged.js";
import { sourcesOf, standIn } from "./stage-frames.js";
import { strip } from "./stage-strip.js";

/** @typedef {import("./stage-frames.js").Source} Source */

/**
 * @param {Payload.Clip} clip
 * @param {number[]} shown The runs on screen.
 */
export function stage(clip, shown) {
  const screen = h(".screen");
  const sent = strip({ choose, enlarge, seek });
  const showEnlarged = enlarged(step, seek);
  let knownT = place().t;
  /** @type {Source[]} */
  let sources = [];
  /** @type {Source | undefined} */
  let source;
  /** @type {import("./player.js").Player | undefined} */
  let reel;
  let isVideo = false;
  /** The time last sought or played. A frame that stands in for the video may be of another. */
  let now = addressedTime();
  let onShow = { source: "", frame: "" };

  function addressedTime() {
    const contact = shown.map((run) => clip.runs[run]?.contact).find((time) => time != null);
    const time = Number(place().t);
    return Number.isFinite(time) ? time : (contact ?? 0);
  }

  /** @param {number} time */
  function seek(time) {
    reel?.seek(time);
  }

  /** @param {number} time */
  function moved(time) {
    now = time;
    if (!reel?.isPlaying()) {
      knownT = String(+now.toFixed(3));
      remember({ t: knownT });
    }
    mark();
  }

  function mark() {
    if (!reel) return;
    sent.mark(reel.time());
    fill(reel.overlay, drawBoxes(sightingsAt(source?.tracks ?? [], reel.time(), reel.until()), reel.time()));
  }

  /** @param {string} [failure] Why the video cannot be shown. */
  function mount(failure) {
    const video = failure ? null : source?.video;
    reel?.close();
    isVideo = Boolean(video);
    reel = video
      ? player(video, now, { moved: () => moved(reel?.time() ?? now), failed: mount })
      : standIn(source, failure ?? "There is no video.", now, moved);
    fill(screen, reel.element);
    mark();
  }

  /** Brings the screen in line with the address, and touches only what has changed. */
  function show() {
    const { frames, frame = "" } = place();
    const before = source;
    const usual = sources.find((each) => each.sent) ?? sources.find((each) => each.video) ?? sources[0];
    const wanted = frames ?? (reel?.isPlaying() && before?.id);
    source = sources.find((each) => each.id === wanted) ?? usual;
    sent.offer(sources, source);
    const next = { source: JSON.stringify(source ?? null), frame };
    if (next.source !== onShow.source) {
      if (source) sent.show(source);
      if (isVideo && before?.video?.file === source?.video?.file) mark();
      else mount();
    }
    if (next.source !== onShow.source || frame !== onShow.frame) showEnlarged(source, Number(frame) - 1);
    onShow = next;
  }

  /** @param {string} id */
  function choose(id) {
    remember({ frames: id, frame: null });
    show();
  }

  /** @param {number} frame */
  function enlarge(frame) {
    go({ frame: frame + 1 }); // so that Back closes it
    step(frame);
  }

  /** @param {number | null} frame */
  function step(frame) {
    remember({ frame: frame === null ? null : frame + 1 });
    if (frame !== null) seek(source?.times[frame] ?? now);
    show();
  }

  /**
   * @param {number} run
   * @param {string | null | undefined} mediaKey Absent for a call that was sent no frames.
   */
  function showCall(run, mediaKey) {
    const own = sources.filter((each) => each.run === run);
    const found = own.find((each) => each.sent?.key === mediaKey) ?? own.find((each) => each === source) ?? own[0];
    if (found && found !== source) choose(found.id);
  }

  /** @type {(latest: Payload.Clip, runs: number[]) => void} */
  const update = (latest, runs) => {
    [clip, shown] = [latest, runs];
    sources = sourcesOf(clip, shown);
    show();
    if (place().t === knownT) return;
    knownT = place().t;
    if (knownT || !reel?.isPlaying()) seek(addressedTime());
  };

  update(clip, shown);
  return { screen, sent: sent.element, time: () => reel?.time() ?? now, seek, showCall, update };
}
