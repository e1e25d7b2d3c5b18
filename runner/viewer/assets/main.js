// The viewer's entry. It draws what the address names, and again whenever that or the data changes.

import { go, place } from "./base/address.js";
import { follow, known } from "./base/data.js";
import { h, part } from "./base/dom.js";
import { bind, leave } from "./base/keys.js";
import { keepingFocus, patch } from "./base/patch.js";
import { awaitPosition, measureCover, restorePosition } from "./base/position.js";
import { clipView } from "./clip/clip.js";
import { searchBox } from "./search/finder.js";
import { toOverview, topBar } from "./top.js";
import { confusion, overview, timedRun, timeline } from "./views.js";

/** @type {{ key: string, view: import("./views.js").View } | undefined} */
let current;
let lastPlace = place();
let isArriving = true;
let frame = 0;

/**
 * The kind of view that the address names, which one of that kind, and how to make it.
 * @returns {[string, string | number, () => import("./views.js").View]}
 */
function wanted() {
  const { clip, view } = place();
  if (!known.revision)
    return ["waiting", "", () => ({ draw: () => h("p.loading", "Reading the runs…"), isComplete: () => false })];
  if (clip) return ["clip", clip, () => clipView(clip)];
  if (view === "timeline" && timedRun() >= 0) return [view, timedRun(), () => timeline(timedRun())];
  return view === "confusion" ? [view, "", confusion] : ["overview", "", () => overview(lastPlace)];
}

function draw() {
  cancelAnimationFrame(frame);
  frame = 0;
  const [kind, which, make] = wanted();
  if (current?.key !== `${kind} ${which}`) {
    leave();
    scrollTo(0, 0);
    bind("Slash", startSearch);
    current = { key: `${kind} ${which}`, view: make() };
  }
  const { view } = current;
  lastPlace = place();
  keepingFocus(() => {
    patch(part("top"), topBar(kind));
    patch(
      part("main"),
      known.problem && h("p.stale.notice", { role: "alert" }, `This page is out of date. ${known.problem}`),
      view.draw(),
    );
  });
  measureCover();
  view.drawn?.();
  restorePosition(view.isComplete());
  if (!isArriving || !view.isComplete()) return;
  isArriving = false;
  view.arrived?.();
}

function startSearch() {
  if (!searchBox.isConnected) {
    go(toOverview());
    draw();
  }
  searchBox.focus();
  searchBox.select();
}

part("main").tabIndex = -1;
addEventListener("hashchange", () => {
  isArriving = true;
  awaitPosition();
  draw();
});
addEventListener("draw", draw);
addEventListener("redraw", () => {
  frame ||= requestAnimationFrame(draw);
});
draw();
follow(draw);
