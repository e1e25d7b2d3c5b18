// A clip's page: the video beside the answers, kept up to date as the clip changes.

import { link, place, remember } from "../base/address.js";
import { known, loadClip } from "../base/data.js";
import { h } from "../base/dom.js";
import { bind, onLeave } from "../base/keys.js";
import { keepLoaded } from "../base/loading.js";
import { kept } from "../base/patch.js";
import { reveal } from "../base/position.js";
import { corrections } from "../labels/correct.js";
import { isReading } from "../overview/filters.js";
import { stage as makeStage } from "../video/stage.js";
import { enlargeAndScroll } from "./exchange.js";
import { shownRuns, withRun } from "./items.js";
import { goldCard, rows } from "./rows.js";

/**
 * What every part of the page needs.
 * @typedef {object} Page
 * @property {Payload.Clip} clip
 * @property {number[]} shown
 * @property {ReturnType<typeof makeStage>} stage
 * @property {import("../labels/correct.js").Corrections} correct
 */

/**
 * @param {string} id
 * @returns {import("../views.js").View}
 */
export function clipView(id) {
  /** @type {Page | undefined} */
  let page;
  let hasLeft = false;

  async function load() {
    const [clip, shown] = [await loadClip(id), shownRuns()];
    if (hasLeft) return;
    page?.stage.update(clip, shown);
    const stage = page?.stage ?? makeStage(clip, shown);
    page = { clip, shown, stage, correct: corrections(id, stage) };
  }
  const progress = keepLoaded(() => known.clips.get(id)?.revision, load);

  onLeave(() => {
    hasLeft = true;
  });
  bind("KeyF", () => nextFatal(1));
  bind("Shift+KeyF", () => nextFatal(-1));
  return {
    draw() {
      if (!isReading() && !known.clips.has(id)) return h("p.failed.notice", `This page has no clip ${id}.`);
      const notice = progress();
      if (!page) return notice;
      page.shown = shownRuns();
      const aside = h("aside", kept(page.stage.screen), goldCard(page), kept(page.stage.sent));
      return [notice, h(".clip", { "data-key": id }, aside, h(".turns", runToggles(page.shown), rows(page)))];
    },
    isComplete: () => page !== undefined,
    drawn: enlargeAndScroll,
    arrived() {
      page?.stage.update(page.clip, page.shown);
      const cell = document.getElementById(place().turn ?? "");
      if (!cell || !page) return;
      // A run that is shown for this turn's sake stays when another turn is chosen.
      remember({ runs: page.shown.length < known.overview.runs.length ? page.shown.join(",") : null });
      if (!place().top) visit(cell);
    },
  };
}

/**
 * Makes a cell the chosen turn, and shows it with its question and whatever the search found in it.
 * @param {HTMLElement} cell
 */
function visit(cell) {
  const panel = cell.nextElementSibling?.matches(".exchange") ? cell.nextElementSibling : null;
  cell.focus({ preventScroll: true });
  cell.dispatchEvent(new Event("visit"));
  cell.closest("section")?.scrollIntoView();
  reveal(cell, panel?.querySelector("mark") ?? cell.querySelector("mark"));
}

/** @param {1 | -1} step */
function nextFatal(step) {
  const cells = [...document.querySelectorAll("div.fatal")].filter((cell) => cell instanceof HTMLElement);
  const at = cells.findIndex((cell) => cell.id === place().turn);
  const next = cells.at((at < 0 ? Math.min(step, 0) : at + step) % cells.length);
  if (next) visit(next);
}

/** @param {number[]} shown */
function runToggles(shown) {
  const { runs } = known.overview;
  const chips = runs.map(({ label }, run) => {
    const isOn = shown.includes(run);
    const next = isOn ? shown.filter((each) => each !== run) : withRun(shown, run);
    // The chosen turn's run is always shown, so the turn goes with it.
    const turn = next.some((each) => place().turn?.startsWith(`${each}.`)) ? {} : { turn: null };
    return link({ runs: next.join(","), ...turn }, { class: "chip", "aria-current": isOn }, label);
  });
  return runs.length > 2 && h(".chips.toggles", chips);
}
