// One run's cell in a row of a clip's page, and the times in it that seek the video.

import { place, remember } from "../base/address.js";
import { known } from "../base/data.js";
import { h } from "../base/dom.js";
import { redraw } from "../base/patch.js";
import { runName } from "../base/results.js";
import { fixed, seconds } from "../base/words.js";

/** A prompt gives the clip's length to a tenth of a second, so a reply may round it up. */
const SLACK = 0.1;

/**
 * A cell's whereabouts.
 * @typedef {object} At
 * @property {import("./clip.js").Page} page
 * @property {number} number The run's.
 * @property {Payload.ClipInRun} run
 * @property {string} name
 */

/**
 * Makes this the chosen turn, and shows its run's video and its call's frames.
 * @param {At} at
 * @param {Payload.Call[]} calls
 */
export function choose({ page, number, name }, calls) {
  remember({ turn: name });
  page.stage.showCall(number, calls[0]?.media ?? null);
  redraw();
}

/**
 * @param {Omit<At, "run">} at
 * @param {{ kind?: string, onvisit?: () => unknown }} options
 * @param {import("../base/dom.js").Child[]} children
 */
export function cell({ number, name }, { kind = "", onvisit }, ...children) {
  const options = {
    id: name,
    "data-key": name,
    tabindex: -1,
    "aria-current": place().turn === name,
    ...(onvisit && { onvisit }),
  };
  const isNamed = known.overview.runs.length > 1 || kind === "head";
  return h(`.cell.${kind}`, options, isNamed && h("h3.whose", { title: runName(number) }, runName(number)), children);
}

/**
 * @param {Omit<At, "run">} at
 * @param {string} why
 */
export const absent = (at, why) => cell(at, {}, h(".absent", why));

/**
 * A time or a span that seeks the video, with a mark if the clip is over by then.
 * @param {Pick<At, "page"> & Partial<At>} at
 * @param {{ start: number, end?: number } | null | undefined} span
 * @param {() => unknown} [first] What to do before seeking.
 */
export function timeButton({ page, run }, span, first) {
  if (!span) return null;
  const { start, end = start } = span;
  const length = (run ?? page.clip.runs.find((each) => each?.video))?.video?.duration ?? Number.POSITIVE_INFINITY;
  const onclick = () => {
    first?.();
    page.stage.seek(start);
  };
  return [
    h(
      "button.time",
      { onclick, title: "Seek the video" },
      span.end === undefined ? seconds(start) : `${fixed(start)}–${seconds(end)}`,
    ),
    end > length + SLACK &&
      h("span.beyond.badge.warn", `${start > length ? "" : "runs "}past the clip's end (${seconds(length)})`),
  ];
}

/** @param {Payload.Finding[] | undefined} list */
export const findings = (list) =>
  list?.map(({ rule, action, detail }) =>
    h("p.finding", h("b", `${rule} ${action === "demote" ? "demoted it" : "flagged it"}`), `: ${detail}`),
  );
