// One run's confusion matrices, those with the most errors first.

import { ELSEWHERE, link } from "../base/address.js";
import { known } from "../base/data.js";
import { h, own } from "../base/dom.js";
import { foldButton, isOpen } from "../base/folds.js";
import { tone } from "../base/results.js";
import { CLIPS_AT, chosenRun, isReading, NO_FILTER, runChips } from "./filters.js";

const FIRST_MATRICES = 12;

/** @typedef {Payload.Figures["confusion"][string]} Matrix */

/** @param {Payload.Run} run */
export const hasConfusion = (run) => Object.keys(run.figures?.confusion ?? {}).length > 0;

/**
 * Any two abstentions agree.
 * @param {string} gold
 * @param {string} got
 */
const agree = (gold, got) => gold === got || (tone(gold) === "calm" && tone(got) === "calm");

/** @param {Matrix} matrix */
const errors = (matrix) =>
  Object.entries(matrix)
    .flatMap(([gold, row]) => Object.entries(row).map(([got, n]) => (agree(gold, got) ? 0 : n)))
    .reduce((sum, n) => sum + n, 0);

export function confusionPage() {
  const run = known.overview.runs[chosenRun()];
  const all = Object.entries(run?.figures?.confusion ?? {}).sort(([, a], [, b]) => errors(b) - errors(a));
  const cards = all.slice(0, isOpen("matrices") ? all.length : FIRST_MATRICES).map(([question, matrix]) => {
    const text = run?.questions.find((each) => each.id === question)?.text;
    const options = { "data-key": question, "data-spot": `matrix.${question}` };
    return h(".card.matrix", options, h("h3", { title: text }, question), h(".scroll", table(question, matrix)));
  });
  return h(
    "section.confusion",
    { "data-spot": "confusion" },
    h("h2", "Confusion", h("span.muted", "rows are gold, columns are the model; click an error for its clips")),
    runChips(chosenRun(), hasConfusion),
    all.length
      ? h(".matrices", cards)
      : h("p.card.empty", isReading() ? "Reading the runs and gold…" : "This run has no answers that gold has."),
    all.length > FIRST_MATRICES && h(".more", foldButton("matrices", `All ${all.length} questions`)),
  );
}

/**
 * @param {string} question
 * @param {Matrix} matrix
 */
function table(question, matrix) {
  const columns = [...new Set([...Object.keys(matrix), ...Object.values(matrix).flatMap(Object.keys)])];
  const most = Math.max(...Object.values(matrix).flatMap(Object.values));
  /** @type {(gold: string, got: string, n: number | undefined) => Node} */
  const cell = (gold, got, n) => {
    if (!n) return h("td.muted", "·");
    const colour = agree(gold, got) ? "good" : ["good", "plain"].includes(tone(got)) ? "bad" : tone(got);
    const clips = { ...ELSEWHERE, ...NO_FILTER, cell: JSON.stringify([question, gold, got]), at: CLIPS_AT };
    const element = h(`td.heat.${colour}`, agree(gold, got) ? n : link(clips, { title: `${got} for ${gold}` }, n));
    element.style.setProperty("--heat", `${Math.round(14 + (36 * n) / most)}%`);
    return element;
  };
  return h(
    "table",
    h(
      "tr",
      h("td"),
      columns.map((got) => h("th", h("span", got))),
    ),
    Object.entries(matrix).map(([gold, row]) =>
      h(
        "tr",
        h("th", gold),
        columns.map((got) => cell(gold, got, own(row, got))),
      ),
    ),
  );
}
