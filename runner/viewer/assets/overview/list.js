// The table of clips, a page at a time.

import { go, link, toClip, wholeNumber } from "../base/address.js";
import { known, wholeFile } from "../base/data.js";
import { h } from "../base/dom.js";
import { kept, redraw } from "../base/patch.js";
import { blamesGold, resultBadge, reversal, runName, shortlisted, tone, words } from "../base/results.js";
import { count, MISSING, percent, seconds } from "../base/words.js";
import { MOST_SHOWN } from "../clip/items.js";
import { marked } from "../search/hits.js";
import { image } from "../video/missing.js";
import { allClips, CLIPS_AT, cached } from "./filters.js";

export const PAGE_ROWS = 100;

let hasMedia = false;
wholeFile.then(() => {
  hasMedia = true;
  redraw();
});

/** @type {Map<string, HTMLElement>} */
const stills = new Map();

/**
 * @param {string} id
 * @param {Payload.Still} still
 */
function stillOf(id, { file, time }) {
  const key = `${file} ${id}`;
  if (stills.size > 10 * PAGE_ROWS) stills.clear();
  if (hasMedia && !stills.has(key)) stills.set(key, h("span.picture", image(file, `Frame at ${seconds(time)}`)));
  return kept(stills.get(key)) ?? h("span.picture");
}

const columns = cached(() => ({
  hasFrames: allClips().some((row) => row.frame),
  hasGold: allClips().some((row) => row.chart || row.excluded),
}));
const isCrowded = () => known.overview.runs.length > MOST_SHOWN;

/** @param {Payload.ClipRow[]} rows */
export function clipList(rows) {
  const pages = Math.ceil(rows.length / PAGE_ROWS);
  const page = Math.min(wholeNumber("page") || 1, pages);
  const { hasFrames, hasGold } = columns();
  const titles = [
    h("th.id", "Clip"),
    hasFrames && h("th.still", "Frame nearest the contact"),
    hasGold && h("th.gold", "Gold"),
    known.overview.runs.map((run) => h("th", run.label)),
  ];
  const table = h(
    "table.list",
    h("thead", h("tr", titles)),
    h("tbody", rows.slice((page - 1) * PAGE_ROWS, page * PAGE_ROWS).map(clipRow)),
  );
  return [
    pageTurner(page, pages),
    h(`.card.listing${isCrowded() ? ".many" : ""}`, { id: "clips" }, table),
    pageTurner(page, pages),
  ];
}

/**
 * @param {number} page
 * @param {number} pages
 */
function pageTurner(page, pages) {
  const near = [1, page - 10, page - 2, page - 1, page, page + 1, page + 2, page + 10, pages];
  const offered = [...new Set(near)].filter((each) => each >= 1 && each <= pages).sort((a, b) => a - b);
  /** @param {number} to */
  const chip = (to) => {
    const options = { class: "chip", "data-key": to, "aria-label": `Page ${to}`, "aria-current": to === page };
    return [
      to > 1 && !offered.includes(to - 1) && h("span.gap.muted", "…"),
      link({ page: to, at: CLIPS_AT }, options, to),
    ];
  };
  return pages > 1 && h(".chips.pages", h("span.small.muted", "Page"), offered.map(chip));
}

/** @param {Payload.ClipRow} row */
function clipRow({ id, frame, chart, excluded, runs }) {
  const { hasFrames, hasGold } = columns();
  /** @param {{ target: Element }} event */
  const onclick = ({ target }) => target.closest("a") || String(getSelection()) || go(toClip(id));
  return h(
    "tr",
    { "data-key": id, "data-spot": `clip.${id}`, onclick },
    h("th", link(toClip(id), { "data-clip": id }, marked(id))),
    hasFrames && h("td.still", frame && stillOf(id, frame)),
    hasGold &&
      h(
        "td.gold",
        { "data-title": "Gold" },
        marked(chart ?? MISSING),
        excluded && h("span.muted", ` excluded: ${excluded}`),
      ),
    runs.map((standing, run) =>
      h(
        "td.standing",
        { "data-title": runName(run) },
        standing ? standingOf(standing, run, chart) : h("span.muted", MISSING),
      ),
    ),
  );
}

/**
 * @param {Payload.Standing} standing
 * @param {number} run
 * @param {string | null | undefined} gold
 */
function standingOf(standing, run, gold) {
  const { state, chart, ratio, fatal, shortlist, correct, total, answers } = standing;
  const score = h("span.muted", total ? `${correct}/${total} correct` : count(answers, "answer"));
  if (isCrowded()) {
    const result = (state || standing.end !== "finished") && resultBadge(standing, run);
    return h(".row", { title: fatal && `lost at ${fatal}` }, result, reversal(standing), score);
  }
  const verdict = state === "confirmed" && h("span", marked(chart ?? ""), " ", ratio?.join(":"));
  const ranked = shortlist?.map(([each, share]) => h("span", shortlisted(each, gold), ` ${percent(share)}`));
  return [
    h(".row", resultBadge(standing, run), verdict, reversal(standing), score),
    fatal && h("span.lost", "lost at ", marked(fatal)),
    blamesGold(standing),
    sighting(standing),
    ranked && h(".row.small.muted.ranked", "shortlist (not a verdict):", ranked.length ? ranked : "no chart"),
  ];
}

/** @param {Payload.Standing} standing */
function sighting({ contact, weak, tags = [] }) {
  const badges = tags.map(([name, value, state]) =>
    h(`span.badge.${tone(state ?? value)}`, { title: state ? `${name}: ${words(state)}` : name }, value),
  );
  const time = contact != null && h("span", `contact at ${seconds(contact)}`, weak && " (weak)");
  return (time || tags.length > 0) && h(".row.seen", time, badges);
}
