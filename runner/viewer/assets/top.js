// The bar at the top: the views, the way from clip to clip, and how fresh the page is.

import { ELSEWHERE, go, link, place, toClip } from "./base/address.js";
import { isServed, known } from "./base/data.js";
import { h } from "./base/dom.js";
import { bind } from "./base/keys.js";
import { count, dotted, grouped } from "./base/words.js";
import { hasConfusion } from "./overview/confusion.js";
import { allClips, isReading } from "./overview/filters.js";
import { chosenClips } from "./search/search.js";
import { hasTimeline } from "./views.js";

/** From a clip's page, the overview opens at that clip's row. */
export const toOverview = () => ({ ...ELSEWHERE, ...(place().clip ? { row: place().clip } : { at: null }) });

/** @param {string} view */
export function topBar(view) {
  const { runs, clips, gold } = known.overview;
  const { clip } = place();
  /** @type {(name: string, label: string) => Node} */
  const tab = (name, label) =>
    link(
      name === "overview" ? toOverview() : { ...ELSEWHERE, view: name, at: null },
      { "data-key": name, "aria-current": view === name },
      label,
    );
  const about = clip
    ? "← → clip · space play · , . step · f fatal turn · esc back"
    : dotted(count(clips, "clip"), gold && `gold ${gold}`);
  return [
    h("b.brand", "cliphive"),
    h(
      "nav",
      tab("overview", "Overview"),
      runs.some(hasConfusion) && tab("confusion", "Confusion"),
      runs.some(hasTimeline) && tab("timeline", "Timeline"),
    ),
    clip && pager(clip),
    h("span.about.muted.small", known.revision > 0 && about),
    freshness(),
  ];
}

function freshness() {
  /** @type {(tone: string, text: string, title: string) => Node} */
  const badge = (tone, text, title) => h(`span.freshness.badge.${tone}`, { role: "status", title }, text);
  if (!isServed)
    return badge("void", "Snapshot", "This file shows the runs and gold as they were when it was written.");
  if (known.problem) return badge("bad", "Out of date", known.problem);
  if (known.isBehind)
    return badge("plain", "Updating", "The files are being read again. This page may be behind them.");
  if (!isReading()) return badge("good", "Live", "This page follows the runs and the gold as they change.");
  const progress = `${grouped(known.clips.size)} of ${count(known.overview.clips, "clip")}`;
  return badge(
    "plain",
    known.revision ? `Reading ${progress}` : "Reading",
    "The scores follow once every clip is read.",
  );
}

/** @param {string} id */
function pager(id) {
  const chosen = chosenClips();
  const rows = chosen.some((row) => row.id === id) ? chosen : allClips();
  const at = rows.findIndex((row) => row.id === id);
  /** @type {(key: string, other: Payload.ClipRow | undefined, label: string, sign: string) => Node} */
  const step = (key, other, label, sign) => {
    const options = { class: "step", "aria-label": label, "data-key": key };
    bind(key, () => other && go(toClip(other.id)));
    return other
      ? link(toClip(other.id), options, sign)
      : h("a", { ...options, role: "link", "aria-disabled": true, tabindex: 0 }, sign);
  };
  bind("Escape", () => go(toOverview()));
  return h(
    ".pager",
    step("ArrowLeft", rows[at - 1], "Previous clip", "←"),
    step("ArrowRight", at < 0 ? undefined : rows[at + 1], "Next clip", "→"),
    h("h1", id),
    at >= 0 && h("span.muted.small", `${at + 1} of ${rows.length}`, rows.length < known.clips.size && " filtered"),
  );
}
