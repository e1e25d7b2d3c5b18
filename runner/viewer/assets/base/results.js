// The words and colours of results, and what is said of a clip in one run.

import { known } from "./data.js";
import { h, own } from "./dom.js";

/**
 * Each result's colour, in the order that bars show them.
 * @type {Record<string, string>}
 */
const TONES = {
  match: "good",
  misjudgement: "bad",
  reserved: "calm",
  zero_candidates: "warn",
  scope_error: "odd",
  correct: "good",
  wrong: "bad",
  missed: "calm",
  unfounded: "warn",
  observed: "plain",
  unknown: "calm",
  occluded: "calm",
  off_screen: "calm",
  not_applicable: "calm",
  format_error: "odd",
  truncated: "odd",
  provider_fail: "void",
  failed: "void",
  unreadable: "void",
  set_aside: "void",
  omitted: "void",
  excluded: "void",
  unfinished: "lacking",
  missing: "lacking",
  to_come: "lacking",
  not_read_yet: "lacking",
};
/** @type {Record<string, string>} */
const WORDS = { provider_fail: "call failed", none: "no candidates" };

/** @param {string} result */
export const words = (result) => own(WORDS, result) ?? result.replaceAll("_", " ");

/** @param {string} result */
export const tone = (result) => own(TONES, result) ?? "plain";

/** @param {string} result */
export const rank = (result) => Object.keys(TONES).indexOf(own(TONES, result) ? result : "observed");

/** @param {number} run */
export const runName = (run) => known.overview.runs[run]?.label ?? "";

/** @param {number} run */
export const isRunning = (run) => known.overview.runs[run]?.state === "running";

/**
 * A clip's outcome against gold; without gold, the engine's state; without an engine, how it ended.
 * @param {Payload.Standing} standing
 * @returns {string}
 */
export const resultOf = ({ outcome, excluded, state, end }) =>
  outcome ?? (excluded && state ? "excluded" : state) ?? end;

/**
 * What a run under way has not done yet is no fault.
 * @param {string} result
 * @param {number} run
 */
export const inRun = (result, run) =>
  isRunning(run) && ["unfinished", "missing"].includes(result) ? "to_come" : result;

/**
 * @param {Payload.Standing} standing
 * @param {number} run
 */
export function resultBadge(standing, run) {
  const result = inRun(resultOf(standing), run);
  return h(`span.badge.${tone(result)}`, words(result));
}

/** @param {Payload.Standing} standing */
export const reversal = (standing) => standing.reversed && h("span.badge.bad", "parties reversed");

/** @param {Payload.Standing} standing */
export const blamesGold = (standing) =>
  standing.cause === "gold_or_rules" && h("span.lost", "check the gold or the rules");

/**
 * @param {string} chart
 * @param {string | null | undefined} gold
 */
export const shortlisted = (chart, gold) => (chart === gold ? h("u", { title: "The gold chart" }, chart) : chart);
