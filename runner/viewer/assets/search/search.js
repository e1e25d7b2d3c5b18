// Goes through the clips for the search's text, in the list's order and only as far as the page needs.

import { wholeNumber } from "../base/address.js";
import { known, loadAnswers, loadSifted } from "../base/data.js";
import { redraw } from "../base/patch.js";
import { allClips, cached, filteredClips, filterKey } from "../overview/filters.js";
import { hitsIn, patternOf, sought } from "./hits.js";

export const HITS_AT_A_TIME = 30;
const TYPING_MS = 150;
const BREATH_MS = 40;

/** @param {string} text */
const blank = (text) => ({
  text,
  /** @type {Map<string, { revision: number, hits: import("./hits.js").Hit[] }>} */
  seen: new Map(),
  /** How many of the list's clips have been sifted by the server. */
  sifted: 0,
  /** What the pass under way is for. One that finds another task here stops. */
  task: "",
  isDone: !text,
  problem: "",
});
let search = blank("");

const wanted = () => wholeNumber("hits") || HITS_AT_A_TIME;

/** The filtered clips whose id, chart or fatal question has the text. */
export const namedClips = cached(
  () => {
    if (!sought()) return filteredClips();
    const pattern = patternOf(sought());
    const has = (/** @type {string | null | undefined} */ name) => name && pattern.test(name.normalize("NFC"));
    return filteredClips().filter(
      ({ id, chart, runs }) => has(id) || has(chart) || runs.some((run) => has(run?.chart) || has(run?.fatal)),
    );
  },
  () => [filterKey(), sought()],
);

/** The clips that the arrow keys move among: those listed, and those with a hit so far. */
export function chosenClips() {
  if (!sought()) return filteredClips();
  const named = new Set(namedClips());
  return filteredClips().filter(
    (row) => named.has(row) || (search.text === sought() && search.seen.get(row.id)?.hits.length),
  );
}

/** The hits so far. It starts looking for whatever is lacking, and has the page drawn again as they come. */
export function findings() {
  const isNew = search.text !== sought();
  if (isNew) {
    search.task = "";
    search = blank(sought());
  }
  const task = JSON.stringify([filterKey(), wanted(), known.revision]);
  if (search.text && search.task !== task) {
    search.task = task;
    setTimeout(pass, isNew ? TYPING_MS : 0, search, task);
  }
  const hits = search.text ? filteredClips().flatMap((row) => search.seen.get(row.id)?.hits ?? []) : [];
  const { isDone, problem } = search;
  return { hits: hits.slice(0, wanted()), hasMore: hits.length > wanted(), isDone, problem };
}

/**
 * Notes as seen the clips in the next stretch of the list that cannot have the text.
 * @param {typeof search} mine
 * @param {Payload.ClipRow[]} rows
 */
async function sift(mine, rows) {
  mine.isDone = false;
  const { without, next } = await loadSifted(mine.text, mine.sifted);
  // By their ids, since the server's list may already differ from the page's.
  const lacking = new Set(without);
  for (const { id, revision } of rows)
    if (lacking.has(id) && !mine.seen.has(id)) mine.seen.set(id, { revision, hits: [] });
  mine.sifted = Math.max(mine.sifted, Math.min(next ?? rows.length, rows.length));
}

/**
 * Only clips that are new or have changed cost anything, so a pass can start again at any time.
 * @param {typeof search} mine
 * @param {string} task
 */
async function pass(mine, task) {
  const [rows, filtered, enough, pattern] = [allClips(), new Set(filteredClips()), wanted(), patternOf(mine.text)];
  let [found, breathed] = [0, performance.now()];
  try {
    for (const [at, row] of rows.entries()) {
      if (mine.task !== task) return;
      if (found > enough) break;
      if (!filtered.has(row)) continue;
      while (mine.sifted <= at && mine.task === task) await sift(mine, rows);
      if (mine.task === task && mine.seen.get(row.id)?.revision !== row.revision) {
        mine.isDone &&= mine.seen.has(row.id);
        mine.seen.set(row.id, { revision: row.revision, hits: hitsIn(await loadAnswers(row.id), pattern) });
      }
      found += mine.seen.get(row.id)?.hits.length ?? 0;
      if (performance.now() - breathed < BREATH_MS) continue;
      redraw();
      await new Promise((resolve) => setTimeout(resolve));
      breathed = performance.now();
    }
    mine.problem = "";
  } catch (error) {
    mine.problem = /** @type {Error} */ (error).message;
  }
  mine.isDone = mine.task === task;
  redraw();
}
