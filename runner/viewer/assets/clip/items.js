// The rows and cells of a clip's page, and their names in the address.

import { place } from "../base/address.js";
import { known } from "../base/data.js";
import { own } from "../base/dom.js";

/** @typedef {{ question: string, party?: string | null }} Item */

export const MOST_SHOWN = 7;
/** The rows that are not questions. No question's name has a star. */
export const SCENE = "*scene";
export const OTHERS = "*others";

/**
 * Leaves dots and spaces free to join names.
 * @param {string} text
 */
export const escaped = (text) => text.replace(/[^\p{L}\p{N}_-]/gu, (sign) => `(${sign.codePointAt(0)})`);

/** @param {Item} item */
export const itemName = ({ question, party }) => escaped(question) + (party ? `.${party}` : "");

/**
 * It also names the fold with that cell's prompt and reply.
 * @param {number} run
 * @param {string} row
 */
export const cellName = (run, row) => `${run}.${row}`;

/**
 * @param {number} run
 * @param {string} key
 */
export const otherCallName = (run, key) => `${cellName(run, OTHERS)}.${escaped(key.slice(-12))}`;

/** The runs on a clip's page. They include that of the address's turn. */
export function shownRuns() {
  const all = known.overview.runs.map((_, run) => run);
  const { runs = "", turn = "" } = place();
  const chosen = all.filter((run) => runs.split(",").includes(String(run)));
  const shown = (chosen.length ? chosen : all).slice(0, MOST_SHOWN);
  const needed = all.find((run) => turn.startsWith(`${run}.`));
  return needed === undefined || shown.includes(needed) ? shown : withRun(shown, needed);
}

/**
 * @param {number[]} shown
 * @param {number} run
 */
export const withRun = (shown, run) => [...shown.slice(0, MOST_SHOWN - 1), run].sort((a, b) => a - b);

/**
 * @param {Payload.ClipInRun} run
 * @param {(string | null | undefined)[]} keys
 */
export const callsAt = (run, keys) => [...new Set(keys)].flatMap((key) => own(run.calls, key ?? "") ?? []);

/** @param {Payload.Answer} answer */
export const callKeys = (answer) => answer.votes?.map((vote) => vote.call) ?? [];

/**
 * Those that no answer or scene table was read from, with their keys.
 * @param {Payload.ClipInRun} run
 */
export function otherCalls(run) {
  const used = new Set([run.scene?.call, ...run.turns.flatMap((turn) => callKeys(turn.answer))]);
  return Object.entries(run.calls).filter(([key]) => !used.has(key));
}
