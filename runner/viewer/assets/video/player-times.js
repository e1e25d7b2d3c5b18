// Which frame a time means.

/** Seconds. Prompts give times to a hundredth, so "1.23" means the frame that begins at 1.233. */
export const ROUNDING = 0.0051;

/**
 * When each frame begins.
 * @param {Payload.Video} video
 */
export const frameTimes = ({ duration, frames, times }) =>
  times.length ? times : Array.from({ length: frames }, (_, frame) => (frame * duration) / frames);

/**
 * The number of the frame that is on screen at that time.
 * @param {number[]} times
 * @param {number} time
 */
export function frameAt(times, time) {
  const close = nearest(times, time);
  return Math.max(0, (times[close] ?? 0) - time > ROUNDING ? close - 1 : close);
}

/**
 * The place of the time that is nearest to this one.
 * @param {number[]} times
 * @param {number} time
 */
export const nearest = (times, time) =>
  times.reduce((best, each, i) => (Math.abs(each - time) < Math.abs((times[best] ?? 0) - time) ? i : best), 0);

/**
 * What to say of a time that the clip does not have. It is empty for any other.
 * @param {number} time
 * @param {number} duration
 */
export function outside(time, duration) {
  const [asked, end] = [time, duration].map((each) => `${+each.toFixed(2)} s`);
  if (time < 0) return `${asked} is before the clip's start.`;
  return time > duration + ROUNDING ? `${asked} is past the clip's end, at ${end}.` : "";
}
