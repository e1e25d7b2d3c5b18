// The frames that the model was really sent.

import { known } from "../base/data.js";
import { fill, h } from "../base/dom.js";
import { bind } from "../base/keys.js";
import { seconds } from "../base/words.js";
import { image } from "./missing.js";
import { nearest, outside } from "./player-times.js";
import { drawBoxes, sightingsAt, tracksOf } from "./stage-boxes.js";

/**
 * What one run saw in one window.
 * @typedef {object} Source
 * @property {string} id As the address has it.
 * @property {string} label
 * @property {number} run
 * @property {Payload.Video | null} video
 * @property {Payload.Frames | null} sent
 * @property {number[]} times Of the frames sent; none if the file was sent whole.
 * @property {import("./stage-boxes.js").Track[]} tracks
 */

/**
 * @param {Payload.Clip} clip
 * @param {number[]} shown
 * @returns {Source[]}
 */
export const sourcesOf = (clip, shown) =>
  shown.flatMap((run) => {
    const inRun = clip.runs[run];
    if (!inRun) return [];
    const tracks = tracksOf(inRun.scene?.table, clip.gold.scene);
    return (inRun.media.length ? inRun.media : [null]).map((sent, window) => ({
      id: `${run}.${window}`,
      label: [known.overview.runs[run]?.label, sent?.window].filter(Boolean).join(" · "),
      run,
      video: inRun.video,
      sent,
      times: sent?.files.length ? sent.times : [],
      tracks,
    }));
  });

/**
 * One frame, with its boxes.
 * @param {Source} source
 * @param {number} frame
 */
export function picture({ sent, times, tracks }, frame) {
  const [time, file] = [times[frame] ?? 0, sent?.files[frame]];
  return h(
    "span.picture",
    { style: { aspectRatio: ratioOf(sent) } },
    file ? image(file, `Frame at ${seconds(time, 2)}`) : h("span.no-image", "not kept"),
    drawBoxes(sightingsAt(tracks, time), time),
  );
}

/** @param {Payload.Frames | null} sent */
export const ratioOf = (sent) => (sent ? sent.size[0] / sent.size[1] : 1);

/**
 * In place of a video, the frame that is nearest to the time sought.
 * @param {Source | undefined} source
 * @param {string} why
 * @param {number} start
 * @param {(time: number) => void} moved
 * @returns {import("./player.js").Player}
 */
export function standIn(source, why, start, moved) {
  const times = source?.times ?? [];
  const [shown, note] = [h("div"), h("p.note", { role: "status" })];
  const element = h(".player", shown, h("p.note", why), note);
  element.style.setProperty("--ratio", String(ratioOf(source?.sent ?? null)));
  let now = start;
  const time = () => times[nearest(times, now)] ?? now;

  function show() {
    if (source && times.length) {
      const frame = picture(source, nearest(times, now));
      fill(shown, frame, h(".controls", h("span.readout", `The frame sent at ${seconds(time(), 3)}`)));
    }
    fill(note, outside(now, source?.video?.duration ?? Infinity));
  }

  /** @param {number | undefined} wanted */
  function seek(wanted) {
    if (wanted === undefined || !Number.isFinite(wanted)) return;
    now = wanted;
    show();
    moved(now);
  }

  bind("Comma", () => seek(times[nearest(times, now) - 1]));
  bind("Period", () => seek(times[nearest(times, now) + 1]));
  bind("Space", () => {});
  show();
  return { element, overlay: h("span"), time, until: time, isPlaying: () => false, seek, close() {} };
}
