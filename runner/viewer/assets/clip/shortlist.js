// A run's shortlist for one clip.

import { h } from "../base/dom.js";
import { fold } from "../base/folds.js";
import { shortlisted } from "../base/results.js";
import { count, dotted, percent } from "../base/words.js";
import { absent, cell } from "./cell.js";

const FIRST_CHARTS = 3;

/** @param {import("./items.js").Item} item */
const named = ({ question, party }) => h("code", dotted(question, party));

/**
 * @param {string} title
 * @param {Payload.Submission[]} list
 */
const steps = (title, list) =>
  list.length > 0 && [h("h4", title), list.map((step) => h(".small", named(step), ` ${step.value}`))];

/** @param {import("./cell.js").At} at */
export function shortlistCell(at) {
  const { end, basis } = at.run;
  if (!end?.shortlist) return absent(at, "none");
  const entries = end.shortlist.charts.map(
    ({ chart, ratio, probability, rests_on = [], overrules = [], assumes = [] }, i) =>
      h(
        ".entry",
        h(
          ".row",
          h("meter", { value: probability }),
          h("span", percent(probability)),
          h("span", shortlisted(chart, at.page.clip.gold.chart)),
          h("span.muted", ratio?.join(":")),
        ),
        overrules.map((step) => h(".small.muted", "if ", named(step), ` is ${step.value}, not ${step.answered}`)),
        fold(
          `${at.name}.${i}`,
          [`rests on ${count(rests_on.length, "answer")}`, assumes.length > 0 && `, assumes ${assumes.length}`],
          () => [steps("answered", rests_on), steps("assumed", assumes)],
        ),
      ),
  );
  return cell(
    at,
    { kind: "shortlist" },
    entries.length ? entries.slice(0, FIRST_CHARTS) : h(".absent", "No chart was reached."),
    entries.length > FIRST_CHARTS &&
      fold(at.name, `${entries.length - FIRST_CHARTS} more`, () => entries.slice(FIRST_CHARTS)),
    h(
      ".small.muted",
      `Shares assume that some chart holds; out of scope: ${percent(end.shortlist.out_of_scope)}. Ranked from ${basis}.`,
    ),
  );
}
