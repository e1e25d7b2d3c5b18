// The pages other than a clip's: the overview, the confusion matrices and the timeline.

import { go, place, remember, toClip } from "./base/address.js";
import { known } from "./base/data.js";
import { h } from "./base/dom.js";
import { bind } from "./base/keys.js";
import { keepLoaded } from "./base/loading.js";
import { kept, redraw } from "./base/patch.js";
import { reveal } from "./base/position.js";
import { confusionPage } from "./overview/confusion.js";
import { chosenRun, isReading, runChips } from "./overview/filters.js";
import { PAGE_ROWS } from "./overview/list.js";
import { runSection } from "./overview/runs.js";
import { studySection } from "./overview/study.js";
import { clipSection, searchBox } from "./search/finder.js";
import { chosenClips, findings, namedClips } from "./search/search.js";
import { timelinePage } from "./timeline/timeline.js";

/**
 * What is on screen. One lasts until the address names another.
 * @typedef {object} View
 * @property {() => import("./base/dom.js").Child} draw
 * @property {() => boolean} isComplete Nothing that could move the page is still on its way.
 * @property {() => void} [drawn] It follows each drawing.
 * @property {() => void} [arrived] It follows each change of address, once the page is complete.
 */

const hasNoFocus = () => document.activeElement?.matches("body, main");

/**
 * The address's `row` is the clip that the reader is coming back from.
 * @param {Record<string, string | undefined>} left The address before this one.
 * @returns {View}
 */
export function overview(left) {
  const { row } = place();
  const at = namedClips().findIndex((each) => each.id === row);
  remember({ row: null, ...(at >= 0 && { page: at < PAGE_ROWS ? null : 1 + Math.floor(at / PAGE_ROWS) }) });
  bind("ArrowRight", () => {
    const [first] = chosenClips();
    if (first) go(toClip(first.id));
  });
  let clip = row ?? left.clip;
  return {
    draw: () =>
      h(
        ".page",
        known.overview.notes.map((note) => h("p.notice", note)),
        studySection(),
        runSection(),
        clipSection(),
      ),
    isComplete: () => Boolean(row) || (!isReading() && findings().isDone),
    arrived() {
      const links = [...document.querySelectorAll("a")].filter((each) => clip && each.dataset.clip === clip);
      const link = links.find((each) => each.dataset.turn === left.turn) ?? links[0];
      clip = undefined;
      if (document.activeElement === searchBox) return reveal(searchBox);
      if (row || hasNoFocus()) link?.focus({ preventScroll: true });
      if (row) reveal(link?.closest("tr") ?? link);
    },
  };
}

/** @returns {View} */
export const confusion = () => ({ draw: () => h(".page", confusionPage()), isComplete: () => !isReading() });

/** @param {Payload.Run | undefined} run */
export const hasTimeline = (run) => Boolean(run?.state);

/** The chosen run, or else the first that has a timeline. */
export const timedRun = () =>
  hasTimeline(known.overview.runs[chosenRun()]) ? chosenRun() : known.overview.runs.findIndex(hasTimeline);

/**
 * @param {number} run
 * @returns {View}
 */
export function timeline(run) {
  /** @type {Awaited<ReturnType<typeof timelinePage>> | undefined} */
  let page;
  let arrivals = 0;
  const progress = keepLoaded(
    () => [known.revision, arrivals],
    async () => {
      if (page) await page.update();
      else page = await timelinePage(run);
    },
  );
  return {
    draw() {
      const content = [h("h2", "Timeline"), runChips(run, hasTimeline), progress(), kept(page?.element)];
      return h(".page", h("section.timing", { "data-spot": "timeline" }, content));
    },
    isComplete: () => page !== undefined,
    arrived() {
      arrivals += 1; // the timeline reads its parts of the address again as it updates
      redraw();
      if (place().lane && hasNoFocus()) page?.lanes.focus({ preventScroll: true });
    },
  };
}
