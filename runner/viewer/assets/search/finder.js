// The overview's clips: the filters, the search box, and what they leave.

import { link, place, remember, toClip } from "../base/address.js";
import { known } from "../base/data.js";
import { h } from "../base/dom.js";
import { drawNow, kept, redraw } from "../base/patch.js";
import { inRun, runName, words } from "../base/results.js";
import { count, dotted, grouped } from "../base/words.js";
import { allClips, cached, chosenRun, FLAGS, filteredClips, isReading, NO_FILTER } from "../overview/filters.js";
import { clipList } from "../overview/list.js";
import { marked, sought } from "./hits.js";
import { findings, HITS_AT_A_TIME, namedClips } from "./search.js";

export const searchBox = h("input", {
  type: "search",
  placeholder: "Search clips, charts, answers and replies",
  "aria-label": "Search",
  oninput: () => {
    remember({ search: searchBox.value, page: null, hits: null });
    drawNow(); // so that Enter finds this text's results
  },
  onkeydown: (/** @type {KeyboardEvent} */ event) => {
    const first = document.querySelector("[data-clip]");
    if (event.key === "Enter" && !event.isComposing && first instanceof HTMLElement) first.focus();
  },
});

const flagCounts = cached(() => FLAGS.map(([flag]) => allClips().filter((row) => row.flags.includes(flag)).length));

export function clipSection() {
  const { search = "" } = place();
  if (searchBox.value !== search) searchBox.value = search;
  const [listed, all] = [namedClips(), known.clips.size];
  const tally = [listed.length < all && `${grouped(listed.length)} of `, grouped(all)];
  return h(
    `section.finder${search || listed.length < all ? ".narrowed" : ""}`,
    { "data-spot": "clips", tabindex: -1 },
    h(
      ".row",
      h("h2", "Clips", h("span.muted", tally, sought() && " by name, chart or fatal question")),
      kept(searchBox),
    ),
    h(".chips", { id: "filters" }, filterChips()),
    listed.length > 0
      ? clipList(listed)
      : !sought() && !isReading() && h("p.card.empty", all ? "No clip passes these filters." : "There are no clips."),
    hitList(),
  );
}

function filterChips() {
  const { filter, result, cell } = place();
  /** @type {(key: string, changes: import("../base/address.js").Changes, isOn: boolean, label: import("../base/dom.js").Child) => Node} */
  const chip = (key, changes, isOn, label) =>
    link({ ...NO_FILTER, ...changes }, { class: "chip", "data-key": key, "aria-current": isOn }, label);
  const confused = filteredClips()[0]?.runs[chosenRun()]?.confused?.find((parts) => JSON.stringify(parts) === cell);
  const narrowed = confused
    ? `${confused[0]}: ${confused[2]} for ${confused[1]}`
    : (cell ?? (result && words(inRun(result, chosenRun()))));
  return [
    chip("all", {}, !filter && !narrowed, "All"),
    FLAGS.map(([flag, label], i) => {
      const [isOn, clips] = [flag === filter, flagCounts()[i] ?? 0];
      return (
        (isOn || clips > 0) &&
        chip(flag, { filter: isOn ? null : flag }, isOn, [label, " ", h("b", isReading() ? "…" : grouped(clips))])
      );
    }),
    narrowed && chip("narrowed", {}, true, `${runName(chosenRun())}: ${narrowed} ×`),
  ];
}

function hitList() {
  const { hits, hasMore, isDone, problem } = findings();
  if (!sought()) return null;
  const isSearching = !hasMore && (!isDone || isReading());
  const among = filteredClips().length < known.clips.size && " in the filtered clips";
  const tally = hasMore
    ? `the first ${count(hits.length, "hit")}`
    : hits.length
      ? count(hits.length, "hit")
      : "no hits";
  const more = () => {
    remember({ hits: hits.length + HITS_AT_A_TIME });
    // The focus stays among the hits, so that Tab goes on to the first new one.
    /** @type {HTMLElement | null} */ (document.querySelector(".hit:last-of-type"))?.focus({ preventScroll: true });
    redraw();
  };
  return h(
    ".found",
    { "data-spot": "hits", tabindex: -1 },
    h("h2", "In answers and replies", h("span.muted", { role: "status" }, isSearching ? "searching…" : [tally, among])),
    problem && h("p.notice", `The search stopped early. ${problem}`),
    hits.length > 0 && h(".card", hits.map(hitLink), hasMore && h("button.more", { onclick: more }, "More hits")),
  );
}

/** @param {import("./hits.js").Hit} hit */
function hitLink({ clip, run, turn, open, title, field, excerpt }) {
  const name = `${clip}/${open.at(-1) ?? turn}`;
  return link(
    { ...toClip(clip), turn, open: open.join(" ") },
    { class: "hit", "data-key": name, "data-spot": name, "data-clip": clip, "data-turn": turn },
    h(
      ".source",
      h("b", clip),
      " ",
      h("span.small.muted", dotted(known.overview.runs.length > 1 && runName(run), title)),
    ),
    h(".excerpt", h("span.badge.void", field), " ", marked(excerpt)),
  );
}
