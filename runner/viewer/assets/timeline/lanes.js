// Where each bar of a timeline lies: a lane for each clip, and in it a row for each call that overlaps another.

/** Pixels. */
const [LEAST_LANE, USUAL_LANE, MARGIN, TALLEST_ROW, LEAST_ROW] = [26, 60, 4, 12, 4];

/**
 * It waits from `start`, is at the server from `sent` to `done`, and pauses until `end`.
 * @typedef {object} Bar
 * @property {number} start
 * @property {number} sent
 * @property {number} done
 * @property {number} end
 * @property {Payload.Bar[4]} kind
 * @property {string} label
 * @property {string} cause
 * @property {number} y From the top of its lane.
 *
 * @typedef {object} Lane
 * @property {string | null} clip Null for the run's own events and failures.
 * @property {string} name
 * @property {Bar[]} bars
 * @property {number} start
 * @property {number} end
 * @property {number} top
 * @property {number} height
 * @property {number} row The height of one.
 *
 * @typedef {{ lane: Lane, bar?: Bar | undefined }} Spot
 * @typedef {ReturnType<typeof layOut>} Layout
 */

/** @param {Payload.Timeline} timeline */
export function layOut({ bars: given, cuts, seconds }) {
  /** @type {Map<string | null, Bar[]>} */
  const byClip = new Map([[null, []]]);
  const bars = given.map(([start, before, length, after, kind, clip, label, cause]) => {
    const [sent, done] = [start + before, start + before + length];
    const bar = { start, sent, done, end: done + after, kind, label, cause, y: 0 };
    if (!byClip.get(clip)?.push(bar)) byClip.set(clip, [bar]);
    return bar;
  });
  let height = 0;
  const lanes = [...byClip].flatMap(([clip, own]) => {
    if (own.length === 0) return [];
    const lane = laneOf(clip, own, height);
    height += lane.height;
    return lane;
  });
  const marks = bars.filter(({ kind }) => kind === "event" || kind === "stop");
  return { bars, marks, lanes, height, cuts, seconds: Math.max(seconds, 0.001), load: inFlight(bars) };
}

/**
 * @param {string | null} clip
 * @param {Bar[]} bars
 * @param {number} top
 * @returns {Lane}
 */
function laneOf(clip, bars, top) {
  /** @type {number[]} */
  const ends = [];
  const rows = bars.map((bar) => {
    const free = ends.findIndex((end) => end <= bar.start + 0.001);
    const row = free < 0 ? ends.length : free;
    ends[row] = bar.end;
    return row;
  });
  const row = Math.max(LEAST_ROW, Math.min(TALLEST_ROW, Math.floor(USUAL_LANE / ends.length)));
  const height = Math.max(LEAST_LANE, row * ends.length + 2 * MARGIN);
  for (const [i, bar] of bars.entries()) bar.y = height / 2 + row * ((rows[i] ?? 0) - ends.length / 2);
  return { clip, name: clip ?? "the run", bars, start: bars[0]?.start ?? 0, end: Math.max(...ends), top, height, row };
}

/**
 * The number of requests at the server, from each time at which it changes.
 * @param {Bar[]} bars
 */
function inFlight(bars) {
  const flown = bars.filter((bar) => bar.done > bar.sent);
  const sent = Float64Array.from(flown, (bar) => bar.sent).sort();
  const done = Float64Array.from(flown, (bar) => bar.done).sort();
  /** @type {{ time: number, level: number }[]} */
  const steps = [];
  let [up, down, peak] = [0, 0, 0];
  while (down < done.length) {
    const [rise, fall] = [sent[up] ?? Infinity, done[down] ?? 0];
    if (rise < fall) up++;
    else down++;
    steps.push({ time: Math.min(rise, fall), level: up - down });
    peak = Math.max(peak, up - down);
  }
  return { steps, peak };
}

/**
 * The lanes that reach between these two heights.
 * @param {Layout} layout
 * @param {number} top
 * @param {number} bottom
 */
export const lanesBetween = ({ lanes }, top, bottom) =>
  lanes.filter((lane) => lane.top + lane.height > top && lane.top <= bottom);

/**
 * The lane's bar that is nearest to a point, and how many pixels away it is.
 * @param {Lane} lane
 * @param {number} time
 * @param {number} y From the top of the lane.
 * @param {number} scale Pixels a second.
 */
export function nearestBar(lane, time, y, scale) {
  /** @param {Bar} bar */
  const away = (bar) =>
    Math.hypot(Math.max(bar.start - time, time - bar.end, 0) * scale, Math.max(bar.y - y, y - bar.y - lane.row, 0));
  const bar = lane.bars.reduce((best, each) => (away(each) < away(best) ? each : best));
  return { bar, pixels: away(bar) };
}
