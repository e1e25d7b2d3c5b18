// What a timeline says in words.

import { h } from "../base/dom.js";
import { count, seconds } from "../base/words.js";

/** @typedef {import("./lanes.js").Bar} Bar */

const LEGEND = {
  void: "waiting in our queue",
  plain: "at the server",
  odd: "abandoned",
  bad: "failed attempt",
  warn: "pause before a retry",
  calm: "event",
};

export const legend = () =>
  h(
    ".legend",
    Object.entries(LEGEND).map(([colour, name]) => h("span", h(`i.${colour}`), name)),
  );

/** @param {import("./lanes.js").Layout} layout */
export function figures({ bars, cuts, load, seconds: total }) {
  /** @param {Bar["kind"]} kind */
  const of = (kind) => bars.filter((bar) => bar.kind === kind);
  const [calls, abandoned, failures] = [of("call"), of("abandoned").length, of("failure").length];
  /** @param {(bar: Bar) => number} measure */
  const median = (measure) => seconds(Float64Array.from(calls, measure).sort()[calls.length >> 1], 2);
  /** @type {(value: number | string, name: string) => HTMLElement} */
  const figure = (value, name) => h(".figure", h("b", value.toLocaleString("en")), ` ${name}`);
  return [
    figure(calls.length, calls.length === 1 ? "request" : "requests"),
    figure(seconds(total), cuts.length ? "without idle gaps" : "in all"),
    figure(load.peak, "in flight at most"),
    figure(
      median((bar) => bar.done - bar.sent),
      "median at the server",
    ),
    figure(
      median((bar) => bar.sent - bar.start),
      "median in our queue",
    ),
    figure(failures, failures === 1 ? "failure" : "failures"),
    abandoned > 0 && figure(abandoned, "abandoned"),
  ];
}

/** @param {Bar} bar */
export function describe({ start, sent, done, end, kind, label, cause }) {
  const [waited, ran] = [`waited ${seconds(sent - start, 2)}`, seconds(done - sent, 2)];
  const what = {
    call: `${label} · ${waited}, ran ${ran}`,
    abandoned: `${label} · ${waited}, abandoned after ${ran} with no reply`,
    failure: `${label} · failed${done > sent ? ` after ${ran}` : ""}${end > done ? `, paused ${seconds(end - done, 2)}` : ""}`,
    event: label.replaceAll("_", " "),
    stop: "the run stopped",
  }[kind];
  return `At ${seconds(start, 2)}: ${what}${cause ? `. ${cause}` : ""}`;
}

/** @param {import("./lanes.js").Lane} lane */
export const describeLane = ({ bars, start, end }) =>
  `${count(bars.length, "bar")} from ${seconds(start, 2)} to ${seconds(end, 2)}`;

/**
 * The run's events, and the idle times that were left out.
 * @param {import("./lanes.js").Layout} layout
 */
export const happenings = ({ marks, cuts }) =>
  [
    ...marks.map((bar) => ({ time: bar.start, text: describe(bar) })),
    ...cuts.map(([time, idle]) => ({
      time,
      text: `At ${seconds(time, 2)}: ${seconds(idle, 0)} of idle time left out`,
    })),
  ]
    .sort((a, b) => a.time - b.time)
    .map(({ text }) => text);
