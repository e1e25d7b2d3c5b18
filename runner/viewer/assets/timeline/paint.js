// Paints the part of a timeline that is in sight. It is a canvas, since a run may have 100,000 bars.

/** Pixels: the time axis, and with it the graph of requests in flight. They stay while the lanes scroll. */
const AXIS = 22;
export const HEAD = 78;
const TICK_ROOM = 70;
const COLOURS = { call: "plain", abandoned: "odd", failure: "bad", event: "calm", stop: "bad" };

/**
 * @typedef {object} Sight
 * @property {number} from Seconds, at `left`.
 * @property {number} scale Pixels a second.
 * @property {number} left The width of the lanes' names.
 * @property {number} width
 * @property {number} height
 * @property {number} scrolled
 * @property {import("./lanes.js").Lane[]} lanes
 */

/**
 * @param {HTMLCanvasElement} canvas
 * @param {import("./lanes.js").Layout} layout
 * @param {Sight} sight
 * @param {import("./lanes.js").Spot | undefined} chosen
 */
export function paint(canvas, { marks, cuts, load }, { from, scale, left, width, height, scrolled, lanes }, chosen) {
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const style = getComputedStyle(canvas);
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${style.fontFamily}`;
  /** @type {Record<string, string>} */
  const colours = {};
  /** @type {(colour: string, x: number, y: number, width: number, height: number) => void} */
  const box = (colour, ...rectangle) => {
    pen.fillStyle = colours[colour] ??= style.getPropertyValue(`--${colour}`);
    pen.fillRect(...rectangle);
  };
  /** @type {(colour: string, text: string, x: number, y: number) => void} */
  const write = (colour, ...text) => {
    box(colour, 0, 0, 0, 0);
    pen.fillText(...text);
  };
  const x = (/** @type {number} */ time) => left + (time - from) * scale;
  /** @type {(colour: string, start: number, end: number, y: number, height: number, least?: number) => void} */
  const span = (colour, start, end, y, tall, least = 0) => {
    const [a, b] = [Math.max(x(start), left), Math.min(x(end), width)];
    if (b >= a - 0.01) box(colour, a, y, Math.max(b - a - (least && 1), least), tall);
  };

  const power = 10 ** Math.floor(Math.log10(TICK_ROOM / scale));
  const step = power * ([1, 2, 5].find((n) => n * power * scale >= TICK_ROOM) ?? 10);
  const ticks = Array.from({ length: width / TICK_ROOM + 1 }, (_, n) => (Math.ceil(from / step) + n) * step);

  for (const lane of lanes) {
    const top = HEAD + lane.top - scrolled;
    if (lane === chosen?.lane) box("wash", 0, top, width, lane.height);
    box("line", 0, top + lane.height - 1, width, 1);
  }
  for (const time of ticks) span("line", time, time, HEAD, height, 1);
  for (const lane of lanes) {
    const thick = lane.row - 1;
    for (const bar of lane.bars) {
      const y = HEAD + lane.top - scrolled + bar.y;
      span("void", bar.start, bar.sent, y + thick / 3, thick / 3);
      span("warn", bar.done, bar.end, y, thick);
      span(COLOURS[bar.kind], bar.sent, bar.done, y, thick, bar.kind === "call" ? 1 : 2);
    }
  }

  if (chosen?.bar) {
    const [start, end] = [chosen.bar.start - 2 / scale, chosen.bar.end + 4 / scale];
    const [y, tall] = [HEAD + chosen.lane.top - scrolled + chosen.bar.y - 2, chosen.lane.row + 1];
    for (const edge of [y, y + tall]) span("text", start, end, edge, 2);
    for (const edge of [start, end]) span("text", edge, edge, y, tall + 2, 2);
  }

  box("card", 0, 0, width, HEAD);
  box("line", 0, HEAD - 1, width, 1);
  for (const time of ticks) {
    span("line", time, time, AXIS - 16, HEAD - AXIS + 16, 1);
    write("muted", `${+time.toPrecision(9)} s`, x(time) + 4, AXIS - 8);
  }
  write("muted", "in flight,", 6, HEAD - 32);
  write("muted", `0 to ${load.peak}`, 6, HEAD - 18);
  pen.globalAlpha = 0.45;
  for (const [column, level] of peaks(load.steps, from, scale, width - left).entries())
    box("plain", left + column, HEAD - 1, 1, (-(HEAD - AXIS - 4) * level) / load.peak);
  pen.globalAlpha = 1;
  for (const [time] of cuts) span(COLOURS.event, time, time, AXIS, HEAD - AXIS, 1.5);
  for (const { start, kind } of marks) span(COLOURS[kind], start, start, AXIS, kind === "stop" ? height : 10, 1.5);
  pen.textAlign = "right";
  for (const { start, kind } of marks)
    if (kind === "stop" && x(start) > left + 48) write("bad", "stopped", x(start) - 4, AXIS + 20);
}

/**
 * The highest level in each column of pixels.
 * @param {{ time: number, level: number }[]} steps
 * @param {number} from
 * @param {number} scale
 * @param {number} columns
 */
function peaks(steps, from, scale, columns) {
  let [next, level] = [0, 0];
  /** @param {number} until */
  const peakUntil = (until) => {
    let peak = level;
    for (let step = steps[next]; step && step.time < until; step = steps[++next]) {
      level = step.level;
      peak = Math.max(peak, level);
    }
    return peak;
  };
  peakUntil(from);
  return Array.from({ length: columns }, (_, column) => peakUntil(from + (column + 1) / scale));
}
