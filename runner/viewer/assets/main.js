// The address decides what is on screen, so reload, back and a pasted link all keep the place.

let onScreen = null;
let requests = 0;
const scrolls = new Map();

function topBar(clip, view) {
  const link = (name, label) =>
    h("a", { href: address({ view: name, clip: null, t: null }), "aria-current": !clip && view === name }, label);
  return [
    h("b.brand", "cliphive"),
    h("nav", link(null, "Overview"), RUNS.some((run) => run.timeline) && link("timeline", "Timeline")),
    clip ? pager(clip) : h("span.muted.small.end", count(CLIPS.length, "clip"), INDEX.gold && ` · gold ${INDEX.gold}`),
  ];
}

function pager(clip) {
  const filtered = filteredClips();
  const clips = filtered.includes(clip) ? filtered : CLIPS;
  const at = clips.indexOf(clip);
  const step = (key, other, label, sign) => {
    keys[key] = () => other && go(toClip(other));
    return h("a.step", { href: other && address(toClip(other)), "aria-label": label }, sign);
  };
  keys.Escape = () => go({ clip: null, t: null });
  return [
    h(".pager",
      step("ArrowLeft", clips[at - 1], "Previous clip", "←"), step("ArrowRight", clips[at + 1], "Next clip", "→"),
      h("h1", clip.id), h("span.muted.small", `${at + 1} of ${clips.length}`, clips.length < CLIPS.length && " filtered")),
    h("span.keys.muted.small.end", "← → clip · space play · , . step · f fatal turn · esc back"),
  ];
}

async function show() {
  const request = ++requests;
  const { clip: id, view: wanted } = place();
  const clip = CLIPS.find((one) => one.id === id);
  const view = wanted === "timeline" && RUNS.some((run) => run.timeline) ? wanted : null;
  const main = document.getElementById("main");
  scrolls.set(onScreen, scrollY);
  for (const cleanUp of cleanUps.splice(0)) cleanUp();
  keys = {};
  fill(document.getElementById("top"), topBar(clip, view));
  if (document.readyState === "loading") fill(main, h("p.empty", "Loading…"));
  const data = clip ? await loadClip(clip) : view && (await loadTimeline());
  if (request !== requests) return;
  const unknown = id !== undefined && !clip && h("p.notice", `This page has no clip ${id}.`);
  fill(main, unknown, clip ? clipPage(clip, data) : view ? timelinePage(data) : overview());
  const previous = onScreen;
  onScreen = clip ?? view ?? "overview";
  scrollTo(0, onScreen === previous || !clip ? (scrolls.get(onScreen) ?? 0) : 0);
}

addEventListener("hashchange", show);
// In the capture phase, so that the keys still work after a click on the video, which has its own.
addEventListener("keydown", (event) => {
  const typing = event.target.closest?.("input, select") || document.querySelector("dialog[open]");
  const pressing = event.key === " " && event.target.matches?.("summary");
  const action = own(keys, event.key);
  if (!action || typing || pressing || event.metaKey || event.ctrlKey || event.altKey || event.shiftKey) return;
  event.preventDefault();
  event.stopPropagation();
  action();
}, true);
show();
