// The study: each run's paired difference from the base, with its interval.

import { link, wholeNumber } from "../base/address.js";
import { known } from "../base/data.js";
import { h, own } from "../base/dom.js";
import { runName } from "../base/results.js";
import { count, outOf, percent } from "../base/words.js";

/** @type {Record<string, string>} */
const TONES = { higher: "good", lower: "bad", unfair: "warn" };
const STEPS = [0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5];

/** @param {number} share */
const signed = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}`;

export function studySection() {
  const { study } = known.overview;
  const shown = study?.measures[wholeNumber("measure")] ?? study?.measures[0];
  if (!study || !shown) return null;
  const chips = study.measures.map((each, measure) =>
    link({ measure }, { class: "chip", "aria-current": each === shown }, each.title),
  );
  return h(
    "section.study",
    { "data-spot": "study" },
    h("h2", "Differences from the base", h("span.muted", "in percentage points, on what both have")),
    h(".chips", chips),
    plot(shown),
    h(
      "p.caption.small.muted",
      `The intervals are corrected for ${count(study.family, "comparison")}, and hold together 95% of the time. `,
      "One that crosses zero shows no difference.",
      shown.rows.some((row) => row.claim === "unfair") && [
        " Unfair: only clips that another run lost were run again, and those can only improve.",
        " `cliphive score` gives the fair control.",
      ],
    ),
  );
}

/** @param {Payload.Measure} measure */
function plot({ title, rows }) {
  const reach = Math.max(...rows.flatMap((row) => row.gap?.ci95?.map(Math.abs) ?? []));
  const step = STEPS.find((each) => 2 * each >= reach) ?? 0.5;
  const at = (/** @type {number} */ share) => `${50 + (25 * share) / step}%`;
  const ticks = [-2, -1, 0, 1, 2].map((n) => n * step);
  const scale = ticks.map((tick) =>
    h("span", { style: { left: at(tick) } }, tick ? signed(tick).replace(".0", "") : "0"),
  );
  /** @param {Payload.PlotRow} row @param {number} place */
  const effect = ({ run, rate, gap, claim }, place) => {
    const state = known.overview.runs[run]?.state;
    const score = rate ? `${outOf(rate)}, ${percent(rate.rate)} · blind ${percent(rate.blind)}` : "nothing to count";
    const split = gap && `Right only here: ${gap.only_b}. Only in the base: ${gap.only_a}. Shared: ${gap.total}.`;
    return h(
      `.effect.${own(TONES, claim) ?? "calm"}`,
      h(
        ".name",
        h("b", runName(run)),
        state && state !== "finished" && h("span.small", ` (${state})`),
        h(".small.muted", score),
      ),
      h(
        ".track",
        ticks.map((tick) => h(`i.${tick ? "tick" : "zero"}`, { style: { left: at(tick) } })),
        gap?.ci95 && h("i.whisker", { style: { left: at(gap.ci95[0]), right: at(-gap.ci95[1]) } }),
        gap?.difference != null && h("i.dot", { style: { left: at(gap.difference) }, title: split }),
      ),
      gap?.difference != null
        ? h(
            ".gap",
            h("b", signed(gap.difference)),
            " ",
            claim && h("span.badge", claim),
            h(".small.muted", gap.ci95?.map(signed).join(" to ")),
          )
        : h(".gap.muted", place ? "nothing shared" : "base"),
    );
  };
  return h(
    ".card.plot",
    { role: "group", "aria-label": `${title}: differences from the base` },
    h(".effect.scale.small.muted", h(".track", scale)),
    rows.map(effect),
  );
}
