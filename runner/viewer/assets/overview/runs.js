// Each run's state and figures.

import { link } from "../base/address.js";
import { known } from "../base/data.js";
import { h } from "../base/dom.js";
import { fold, foldButton, isOpen } from "../base/folds.js";
import { inRun, rank, resultOf, tone, words } from "../base/results.js";
import { count, dotted, fixed, grouped, outOf, percent } from "../base/words.js";
import { MOST_SHOWN } from "../clip/items.js";
import { allClips, CLIPS_AT, cached, isReading, NO_FILTER } from "./filters.js";

const FIRST_RUNS = 4;

/** @typedef {{ results: Record<string, number>, clips: number, finished: number, answers: number }} Tally */

const tallies = cached(() =>
  known.overview.runs.map((_, run) => {
    /** @type {Tally} */
    const tally = { results: {}, clips: 0, finished: 0, answers: 0 };
    for (const {
      runs: { [run]: standing },
    } of allClips()) {
      if (!standing) continue;
      tally.results[resultOf(standing)] = (tally.results[resultOf(standing)] ?? 0) + 1;
      tally.clips += 1;
      tally.finished += Number(standing.end === "finished");
      tally.answers += standing.answers;
    }
    return tally;
  }),
);

export function runSection() {
  const { runs, study } = known.overview;
  const isLong = study !== null && runs.length > MOST_SHOWN;
  // A run that broke off is never folded away, since its row of the plot would pass for a whole one.
  const isShown = (/** @type {number} */ run) =>
    !isLong || isOpen("runs") || run < FIRST_RUNS || runs[run]?.state === "incomplete";
  const cards = runs.map((run, number) => {
    const tally = tallies()[number];
    return tally && isShown(number) && runCard(run, number, tally);
  });
  return h(
    "section.summary",
    h("h2", "Runs"),
    h(".card.runs", cards, isLong && h(".more", foldButton("runs", `All ${runs.length} runs`))),
  );
}

/**
 * @param {Payload.Run} run
 * @param {number} number
 * @param {Tally} tally
 */
function runCard(run, number, tally) {
  const { label, condition, axes, state, figures } = run;
  const badge = {
    running: h("span.badge.plain", "running"),
    incomplete: h("span.badge.warn", "incomplete"),
    finished: null,
  };
  return h(
    ".run",
    { "data-key": number, "data-spot": `run.${number}` },
    h(
      ".about",
      h(".row", h("h3", label), state && badge[state]),
      h(".small.muted", condition),
      h(".small", dotted(...Object.entries(axes).map(([axis, value]) => `${axis}=${value}`))),
    ),
    clipFigures(figures, number, tally),
    figures ? answerFigures(figures, number, tally) : h(".muted", "Its scores follow once every clip is read."),
    troubles(run, number, tally),
  );
}

/** @param {import("../base/dom.js").Child[]} parts */
const facts = (...parts) => h(".facts.small.muted", dotted(...parts));

/**
 * @param {Payload.Accuracy} accuracy
 * @param {string} what
 */
const blind = (accuracy, what) =>
  h("span", { title: `What the commonest ${what} gets with no video` }, `blind ${percent(accuracy.blind)}`);

/** @param {[number, number] | null | undefined} ends */
const range = (ends) => `${percent(ends?.[0])} to ${percent(ends?.[1])}`;

/**
 * @param {{ missing: number, bounds: [number, number] | null }} figures
 * @param {number} run
 * @param {string} noun
 */
const lacking = ({ missing, bounds }, run, noun) =>
  missing > 0 &&
  h(
    ".lacks",
    h("b", `${count(missing, noun)} ${words(inRun("missing", run))}`),
    bounds && `: ${range(bounds)} overall`,
  );

/**
 * @param {Payload.Figures | null} figures
 * @param {number} run
 * @param {Tally} tally
 */
function clipFigures(figures, run, { results, clips, finished }) {
  const verdicts = figures?.verdicts;
  const hits = Object.entries(figures?.shortlist ?? {}).map(([top, found]) => [
    `top ${top} in ${outOf(found)} (`,
    blind(found, top === "1" ? "chart" : "choice of charts"),
    ")",
  ]);
  return h(
    ".verdicts",
    verdicts?.match.total
      ? h(".figure", h("b", outOf(verdicts.match)), " verdicts match gold")
      : h(".figure", h("b", outOf({ count: finished, total: clips })), " clips finished"),
    verdicts && [
      lacking(verdicts, run, "verdict"),
      facts(
        verdicts.match.total > 0 && blind(verdicts.match, "chart"),
        verdicts.exact_ratio.total > 0 &&
          `exact ratio ${outOf(verdicts.exact_ratio)} · reversed ${verdicts.reversed.count}`,
        verdicts.ratio_error !== null && `mean error ${fixed(verdicts.ratio_error)} points`,
      ),
    ],
    stackedBar({ ...results, not_read_yet: known.overview.clips - known.clips.size }, run, true),
    hits.length > 0 && h(".ranked.small.muted", "Shortlist has the gold chart: ", dotted(...hits)),
  );
}

/**
 * @param {Payload.Figures} figures
 * @param {number} run
 * @param {Tally} tally
 */
function answerFigures(figures, run, { answers, clips, finished }) {
  const { accuracy, tags, states, statuses, missing } = figures;
  const interval = h("span.muted", { title: "95% interval, clustered by clip" }, `(${range(accuracy.ci95)})`);
  const rate = [percent(accuracy.rate), " ", interval];
  // The missing items include those whose calls failed. With no gold for it, a clip lacks as many as another has.
  const counts = accuracy.total || missing ? { ...states, missing: missing - (states.provider_fail ?? 0) } : statuses;
  const unknown = !missing && finished < clips ? (clips - finished) / Math.max(finished, 1) : 0;
  return h(
    ".answers",
    accuracy.total
      ? h(".figure", h("b", outOf(accuracy)), " answers correct", !missing && [", ", rate])
      : h(".figure", h("b", grouped(answers)), " answers, none with gold"),
    lacking(figures, run, "labelled item"),
    accuracy.total > 0 && facts(missing > 0 && [rate, " of those answered"], blind(accuracy, "answer")),
    tags.total > 0 && facts(`tags correct ${outOf(tags)}`, blind(tags, "tag")),
    stackedBar(counts, run, false, unknown),
  );
}

/**
 * @param {Record<string, number>} counts
 * @param {number} run
 * @param {boolean} isOfClips Its legend then filters the list.
 * @param {number} uncounted The length of a last segment for unfinished clips, as a share of the rest.
 */
function stackedBar(counts, run, isOfClips, uncounted = 0) {
  const parts = Object.entries(counts)
    .filter(([, n]) => n > 0)
    .sort(([a], [b]) => rank(a) - rank(b));
  const segments = parts.map(([name, n]) =>
    h(`span.${tone(name)}`, { style: { flexGrow: n }, title: `${words(inRun(name, run))}: ${n}` }),
  );
  const rest =
    uncounted *
    Math.max(
      1,
      parts.reduce((sum, [, n]) => sum + n, 0),
    );
  const legend = parts.map(([name, n]) => {
    const entry = [h(`i.${tone(name)}`), `${words(inRun(name, run))} `, h("b", grouped(n))];
    return isOfClips && name !== "not_read_yet"
      ? link({ ...NO_FILTER, run, result: name, at: CLIPS_AT }, { "data-key": name }, entry)
      : h("span", entry);
  });
  return [
    h(".bar", segments, rest > 0 && h("span.lacking", { style: { flexGrow: rest } })),
    h(".legend", legend, rest > 0 && h("span", h("i.lacking"), "clips not finished")),
  ];
}

/**
 * Why a run stopped, and what failed. While it runs, and once it has got over them, failures are folded away.
 * @param {Payload.Run} run
 * @param {number} number
 * @param {Tally} tally
 */
function troubles({ state, stopped_by, failures, figures }, number, { clips, finished }) {
  const stop = stopped_by && h("p.stop", h("b", "Stopped: "), stopped_by);
  const failed = failures.map(({ kind, count: times, cause }) =>
    h("p.failure", h("b", `${count(times, "failure")}, ${words(kind)}`), cause !== stopped_by && `: ${cause}`),
  );
  const warnings = figures?.warnings.map((warning) => h("p.warning", warning)) ?? [];
  const failureCount = count(
    failures.reduce((sum, each) => sum + each.count, 0),
    "failure",
  );
  const folded = failed.length > 0 && fold(`failures.${number}`, failureCount, () => failed);
  if (state === "running") {
    const progress = !isReading() && `${grouped(finished)} of ${count(clips, "clip")} finished.`;
    const notes = warnings.length > 0 && fold(`notes.${number}`, "Notes on the scores so far", () => warnings);
    return h(".troubles", h("p", h("b", "Under way. "), progress), stop, folded, notes);
  }
  const said = [stop, ...(state === "incomplete" ? failed : []), ...warnings].filter(Boolean);
  return [said.length > 0 && h(".troubles.notice", said), state !== "incomplete" && folded && h(".troubles", folded)];
}
