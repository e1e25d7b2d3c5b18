// The boxes of a scene table. Each belongs to one moment, and is drawn on no other.

import { h } from "../base/dom.js";
import { seconds } from "../base/words.js";
import { ROUNDING } from "./player-times.js";

/** Seconds. Gold and models often give a frame's time to a tenth. */
const SAME_MOMENT = 0.0501;

/** @typedef {{ name: string, kind: "gold" | "counterpart" | "entity", boxes: Payload.Box[] }} Track One entity's. */
/** @typedef {{ track: Track, box: Payload.Box }} Sighting */

/**
 * @param {Payload.SceneTable | null | undefined} table
 * @param {Payload.SceneTable | null | undefined} gold
 * @returns {Track[]}
 */
export function tracksOf(table, gold) {
  /** @type {(entity: Payload.Entity, name: string, kind: Track["kind"]) => Track} */
  const track = (entity, name, kind) => ({ name, kind, boxes: entity.boxes ?? [] });
  return [
    ...(table?.entities ?? []).map((one) =>
      track(one, one.id, one.id === table?.counterpart ? "counterpart" : "entity"),
    ),
    ...(gold?.entities ?? []).map((one) => track(one, "gold", "gold")),
  ];
}

/**
 * Each entity's box at that moment, if it has one.
 * @param {Track[]} tracks
 * @param {number} time
 * @param {number} until For a video's frame, when the next one begins.
 * @returns {Sighting[]}
 */
export const sightingsAt = (tracks, time, until = time) =>
  tracks.flatMap((track) =>
    track.boxes
      .filter((box) => Math.abs(box.t - time) < SAME_MOMENT || (time < box.t && box.t < until - ROUNDING))
      .sort((a, b) => Math.abs(a.t - time) - Math.abs(b.t - time))
      .slice(0, 1)
      .map((box) => ({ track, box })),
  );

/**
 * @param {Sighting[]} sightings
 * @param {number} time The picture's. A box of another time says so.
 */
export function drawBoxes(sightings, time) {
  const share = (/** @type {number} */ thousandths) => `${thousandths / 10}%`;
  return sightings.map(({ track, box: { t, x0, y0, x1, y1 } }) =>
    h(
      `span.box.${track.kind}.${y0 < 80 || y1 > 920 ? "at-edge" : ""}.${x0 > 600 ? "at-right" : ""}`,
      { style: { left: share(x0), top: share(y0), width: share(x1 - x0), height: share(y1 - y0) } },
      h("span", h("span", track.name, " "), Math.abs(t - time) > ROUNDING && h("span.when", `at ${seconds(t, 2)}`)),
    ),
  );
}

/**
 * Buttons that lead to the boxes which none of these frames shows.
 * @param {Track[]} tracks
 * @param {number[]} times
 * @param {(time: number) => void} seek
 */
export function boxesBetween(tracks, times, seek) {
  const drawn = new Set(times.flatMap((time) => sightingsAt(tracks, time)).map(({ box }) => box));
  /** @param {Payload.Box} box */
  const button = ({ t }) => [" ", h("button.time", { onclick: () => seek(t) }, seconds(t, 2))];
  const groups = tracks.flatMap(({ name, boxes }) => {
    const left = boxes.filter((box) => !drawn.has(box));
    return left.length ? h("span", name, left.map(button)) : [];
  });
  return groups.length > 0 && h(".between.row.small.muted", "Boxes at other times:", groups);
}
