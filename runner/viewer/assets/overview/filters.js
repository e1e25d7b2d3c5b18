// Which clips the address's filters leave.

import { link, place, wholeNumber } from "../base/address.js";
import { known } from "../base/data.js";
import { h } from "../base/dom.js";
import { resultOf } from "../base/results.js";

/** @type {[Payload.ClipRow["flags"][number], string][]} */
export const FLAGS = [
  ["disagree", "Runs disagree"],
  ["verdicts", "Verdicts differ"],
  ["lost", "Lost by an answer"],
  ["reversed", "Parties reversed"],
  ["wrong", "Wrong answer"],
  ["format", "Format error"],
  ["rule", "Rule fired"],
  ["unfinished", "Unfinished"],
  ["excluded", "Excluded"],
];
/** The position that shows the list's heading. */
export const CLIPS_AT = "clips*-12";
export const NO_FILTER = { filter: null, result: null, cell: null, page: null, hits: null };

/** Whether the list is still growing, as it does while the clips are first read. */
export const isReading = () => !known.revision || known.overview.runs.some((run) => !run.figures);

/**
 * Has a pass over all the clips made again only when they change, or what it depends on does.
 * @template T
 * @param {() => T} compute
 * @param {() => unknown} [dependsOn]
 */
export function cached(compute, dependsOn) {
  /** @type {{ key: string, value: T } | undefined} */
  let last;
  return () => {
    const key = JSON.stringify([known.revision, dependsOn?.()]);
    if (last?.key !== key) last = { key, value: compute() };
    return last.value;
  };
}

export const allClips = cached(() => [...known.clips.values()]);

export const chosenRun = () => (known.overview.runs[wholeNumber("run")] ? wholeNumber("run") : 0);

export const filterKey = () => [place().filter, place().result, place().cell, chosenRun()];

export const filteredClips = cached(() => {
  const { filter, result, cell } = place();
  const run = chosenRun();
  return allClips().filter(
    ({ flags, runs: { [run]: standing } }) =>
      (!filter || flags.some((flag) => flag === filter)) &&
      (!result || (standing && resultOf(standing) === result)) &&
      (!cell || standing?.confused?.some((parts) => JSON.stringify(parts) === cell)),
  );
}, filterKey);

/**
 * Chips that choose among runs, where there is a choice.
 * @param {number} chosen
 * @param {(run: Payload.Run) => unknown} isOffered
 */
export function runChips(chosen, isOffered) {
  const { runs } = known.overview;
  const chips = runs.map(
    (each, run) =>
      Boolean(isOffered(each)) &&
      link({ run, cell: null, result: null }, { class: "chip", "aria-current": run === chosen }, each.label),
  );
  return runs.length > 1 && h(".chips", chips);
}
