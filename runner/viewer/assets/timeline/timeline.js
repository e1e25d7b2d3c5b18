// A run's calls over time, a lane for each clip.
// It owns these parts of the address: `from` and `to` (seconds) and `lane` (a clip's id).

import { address, go, place, remember, toClip } from "../base/address.js";
import { known, loadTimeline } from "../base/data.js";
import { fill, h } from "../base/dom.js";
import { onLeave } from "../base/keys.js";
import { count } from "../base/words.js";
import { listenToKeys, listenToPointer, tools } from "./input.js";
import { Plot } from "./plot.js";
import { describe, describeLane, figures, happenings, legend } from "./words.js";

const HINT =
  "Point at a bar or tap it to read it. Drag to pan; Ctrl and the wheel zoom. In the lanes, the arrow keys choose, and Enter opens the clip.";

/**
 * @param {number} run
 * @returns {Promise<{ element: HTMLElement, lanes: HTMLElement, update: () => Promise<void> }>}
 */
export async function timelinePage(run) {
  const ownParts = () => JSON.stringify([place().from, place().to, place().lane]);
  let knownParts = "";
  const plot = new Plot(changed);
  const [summary, stop, reading] = [h(".figures"), h("div"), h("span", { role: "status" })];
  const link = h("a", { onclick: follow }, "Open the clip");
  const [eventCount, eventList] = [h("summary"), h(".small")];
  const events = h("details", { ontoggle: listEvents }, eventCount, eventList);
  const element = h(
    ".timeline",
    h(".card.padded", summary, stop, tools(plot), h(".reading.small", reading, link), plot.element, legend()),
    events,
  );
  listenToPointer(plot, say, open);
  listenToKeys(plot, open);

  /** @param {import("./lanes.js").Spot | undefined} spot */
  function say(spot = plot.chosen) {
    const text = spot ? ` · ${spot.bar ? describe(spot.bar) : describeLane(spot.lane)}` : HINT;
    if (reading.textContent !== `${spot?.lane.name ?? ""}${text}`) fill(reading, spot && h("b", spot.lane.name), text);
    link.hidden = spot !== plot.chosen || spot?.lane.clip == null;
    link.href = address(toClip(spot?.lane.clip ?? ""));
  }

  function changed() {
    say();
    if (!element.isConnected) return;
    const [from, to] = plot.range?.map((time) => +time.toFixed(4)) ?? [];
    const lane = plot.lanes.find((each) => each === plot.chosen?.lane) ?? plot.lanes[0];
    remember({ from, to, lane: plot.chosen || plot.element.scrollTop > 0 ? lane?.clip : null });
    knownParts = ownParts();
  }

  function open() {
    const clip = plot.chosen?.lane.clip;
    if (clip != null) go(toClip(clip));
  }

  /** @param {MouseEvent} event */
  function follow(event) {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    open();
  }

  function listEvents() {
    const texts = happenings(plot.layout);
    fill(eventCount, count(texts.length, "event"));
    fill(eventList, events.open && texts.map((text) => h("div", text)));
  }

  function restore() {
    if (ownParts() === knownParts) return;
    knownParts = ownParts();
    const { from = 0, to = Infinity, lane } = place();
    const span = Number(to) - Number(from);
    plot.restore(
      Number(from),
      span > 0 ? span : Infinity,
      plot.layout.lanes.find(({ clip }) => clip === lane),
    );
    say();
  }

  let revision = -1;
  async function update() {
    if (revision !== known.revision) {
      const asked = known.revision;
      plot.load(await loadTimeline(run));
      revision = asked;
      const last = plot.layout.bars.findLast(({ kind }) => kind === "stop" || kind === "call");
      fill(summary, figures(plot.layout));
      fill(stop, last?.kind === "stop" && h("p.notice", describe(last)));
      listEvents();
    }
    restore();
    say();
  }

  addEventListener("hashchange", restore);
  onLeave(() => removeEventListener("hashchange", restore));
  await update();
  return { element, lanes: plot.element, update };
}
