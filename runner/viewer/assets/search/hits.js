// Finds the search's text in a clip, and marks it on the page.

import { place } from "../base/address.js";
import { h } from "../base/dom.js";
import { words } from "../base/results.js";
import { dotted } from "../base/words.js";
import { callKeys, callsAt, cellName, itemName, OTHERS, otherCallName, otherCalls, SCENE } from "../clip/items.js";

const BEFORE = 50;
const AFTER = 110;

/**
 * The first match in one cell of a clip's page.
 * @typedef {object} Hit
 * @property {string} clip
 * @property {number} run
 * @property {string} turn The cell's name.
 * @property {string[]} open The folds that hide the match.
 * @property {import("../base/dom.js").Child} title
 * @property {string} field
 * @property {string} excerpt
 */
/** @typedef {[field: string, text: string | null | undefined]} Field */

export const sought = () => (place().search ?? "").normalize("NFC").trim();

/**
 * Matches in any case. Its one group is the whole match.
 * @param {string} text
 */
export const patternOf = (text) => new RegExp(`(${text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "iu");

/**
 * The text, with what is sought in it marked.
 * @param {string} text
 */
export function marked(text) {
  const pieces = sought() ? text.normalize("NFC").split(patternOf(sought())) : [];
  return pieces.length > 1 ? pieces.map((piece, i) => (i % 2 ? h("mark", piece) : piece)) : text;
}

/**
 * @param {Payload.Call[]} calls
 * @returns {Field[]}
 */
const fieldsOf = (calls) =>
  calls.flatMap(({ reply }) => [
    ["reasoning", reply.reasoning],
    ["reply", reply.text],
    ["refusal", reply.refusal],
  ]);

/**
 * @param {Field[]} fields
 * @param {RegExp} pattern
 */
function firstMatch(fields, pattern) {
  for (const [field, raw] of fields) {
    const text = raw?.normalize("NFC") ?? "";
    const match = pattern.exec(text);
    if (!match) continue;
    const [start, end] = [Math.max(0, match.index - BEFORE), match.index + match[0].length + AFTER];
    const whole = text.slice(start, end).replace(/\p{Surrogate}/gu, "");
    return { field, excerpt: `${start > 0 ? "…" : ""}${whole}${end < text.length ? "…" : ""}` };
  }
  return null;
}

/**
 * @param {Payload.Clip} clip
 * @param {RegExp} pattern
 * @returns {Hit[]}
 */
export const hitsIn = (clip, pattern) =>
  clip.runs.flatMap((inRun, run) => {
    if (!inRun) return [];
    /**
     * @param {string} row
     * @param {Hit["title"]} title
     * @param {Field[]} inSight
     * @param {Field[]} folded
     */
    const hit = (row, title, inSight, folded, folds = [cellName(run, row)]) => {
      const plain = firstMatch(inSight, pattern);
      const match = plain ?? firstMatch(folded, pattern);
      return match ? [{ clip: clip.id, run, turn: cellName(run, row), open: plain ? [] : folds, title, ...match }] : [];
    };
    const ofTurns = inRun.turns.flatMap(({ answer }) =>
      hit(
        itemName(answer),
        dotted(answer.question, answer.party),
        [
          ["value", answer.value],
          ["reason", answer.reason],
          ["demoted value", answer.demoted_from],
          ["status", answer.status],
          ["question", answer.question],
        ],
        [
          ...(answer.votes ?? []).flatMap(
            /** @returns {Field[]} */
            (vote) => [
              ["vote", vote.value ?? vote.status],
              ["vote's reason", vote.reason],
            ],
          ),
          ...fieldsOf(callsAt(inRun, callKeys(answer))),
        ],
      ),
    );
    const ofOthers = otherCalls(inRun).flatMap(([key, call]) =>
      hit(
        OTHERS,
        callTitle(call),
        [],
        [...fieldsOf([call]), ["question", call.item?.question]],
        [cellName(run, OTHERS), otherCallName(run, key)],
      ),
    );
    return [...hit(SCENE, "scene table", [], fieldsOf(callsAt(inRun, [inRun.scene?.call]))), ...ofTurns, ...ofOthers];
  });

/** @param {Payload.Call} call */
export const callTitle = ({ purpose, item }) =>
  dotted(purpose === "predicate" ? "unused" : words(purpose), item?.question, item?.party);
