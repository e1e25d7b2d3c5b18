// A question, and one run's answer to it.

import { link } from "../base/address.js";
import { known } from "../base/data.js";
import { h } from "../base/dom.js";
import { fold } from "../base/folds.js";
import { kept } from "../base/patch.js";
import { runName, tone, words } from "../base/results.js";
import { count, dotted, percent, said, seconds } from "../base/words.js";
import { marked } from "../search/hits.js";
import { cell, choose, findings, timeButton } from "./cell.js";
import { exchange, exchangeButton, isEmpty } from "./exchange.js";
import { callKeys, callsAt, cellName, itemName } from "./items.js";

const MOST_CANDIDATES = 12;
const MOST_WITHOUT_GLANCE = 4;
const MOST_PROBABILITIES = 4;

/**
 * @param {Payload.Clip} clip
 * @param {number} run
 * @param {import("./items.js").Item} item
 */
function questionOf(clip, run, item) {
  const questions = [...(clip.runs[run]?.questions ?? []), ...(known.overview.runs[run]?.questions ?? [])];
  const question = questions.find((each) => each.id === item.question);
  const ofParty = item.party === "self" ? question?.text_self : item.party && question?.text_other;
  return {
    text: ofParty || question?.text || item.question,
    isOwn: Boolean(question?.clip),
    labelOf: (/** @type {{ value?: string | null }} */ { value }) =>
      question?.options.find((option) => option.code === value)?.label,
  };
}

/**
 * @param {import("./clip.js").Page} page
 * @param {number} run One that asked it.
 * @param {import("./items.js").Item} item
 */
export function questionHead(page, run, item) {
  const { text, isOwn, labelOf } = questionOf(page.clip, run, item);
  const gold = page.clip.gold.answers.find((row) => itemName(row) === itemName(item));
  const truth = gold && [
    "gold ",
    h("b", said(gold)),
    " ",
    isOwn && labelOf(gold),
    " ",
    timeButton({ page }, gold.evidence),
  ];
  return [
    h(".wording", h("b", text), " ", h("code.muted", dotted(marked(item.question), item.party))),
    h("span.truth", { title: gold && labelOf(gold) }, truth),
    kept(page.correct.answer(item)),
  ];
}

/** @param {Payload.Turn} turn */
const colourOf = ({ answer, state }) => tone(state ?? answer.status);

/**
 * The answers alone, for a narrow screen where the cells take more than its height.
 * @param {import("./clip.js").Page} page
 * @param {string} name The item's.
 */
export function glance({ clip, shown }, name) {
  const entries = shown.map((run) => {
    const turn = clip.runs[run]?.turns.find(({ answer }) => itemName(answer) === name);
    const answer = turn ? h(`span.badge.${colourOf(turn)}`, said(turn.answer)) : h("span.absent", "no answer");
    return link({ turn: cellName(run, name), top: null }, {}, h("h3.whose", runName(run)), answer);
  });
  return shown.length > MOST_WITHOUT_GLANCE && h(".glance", entries);
}

/**
 * @param {import("./cell.js").At} at
 * @param {Payload.Turn} turn
 */
export function turnCell(at, { turn, answer, before = [], after, state, fatal }) {
  const { text, labelOf } = questionOf(at.page.clip, at.number, answer);
  const { votes = [], probabilities } = answer;
  const calls = callsAt(at.run, callKeys(answer));
  const colour = colourOf({ answer, state });
  const isLoose = votes.some((vote) => vote.parse === "loose");
  const likeliest = Object.entries(probabilities ?? {})
    .sort(([, a], [, b]) => b - a)
    .slice(0, MOST_PROBABILITIES);
  const role = turn != null ? `turn ${turn + 1}` : answer.asked_by === "tag" ? "tag" : "for the shortlist";
  const label = labelOf(answer);
  const onvisit = () => choose(at, calls);
  const content = [
    fatal && h(".flag", "Fatal: it lost the clip"),
    h(
      ".row.said",
      h(
        `span.badge.answer.${colour}${isLoose ? ".loose" : ""}`,
        { title: isLoose && "Read only by tolerant parsing" },
        marked(said(answer)),
      ),
      state && state !== answer.status && h(`span.state.small.${colour}`, words(state)),
      timeButton(at, answer.evidence, onvisit),
    ),
    label && label !== answer.value && h(".meaning.small.muted", label),
    votes.length > 1 && h(".votes.small", probabilities ? "By order: " : "Votes: ", tallied(votes.map(said))),
    probabilities && h(".odds.small", likeliest.map(([name, share]) => `${name} ${percent(share)}`).join(", ")),
    answer.reason && h("p.reason", marked(answer.reason)),
    calls.length > 0 && calls.every(isEmpty) && h("p.finding", "The reply was empty."),
    answer.demoted_from != null && h("p.finding", "The model said ", marked(answer.demoted_from), "."),
    findings(answer.findings),
    after && candidates(at, before, after),
    h(
      ".foot",
      exchangeButton(at, calls),
      h(
        "span.small.muted",
        dotted(
          link({ turn: at.name, top: null }, { title: "Link to this turn" }, role),
          calls.length > 0 && seconds(calls.map((call) => call.seconds).sort((a, b) => b - a)[0]),
        ),
      ),
    ),
  ];
  return [
    cell(at, { kind: fatal ? "fatal" : "", onvisit }, content),
    exchange(at, calls, { question: text, votes: votes.length > 1 ? votes : [] }),
  ];
}

/** @param {string[]} names */
const tallied = (names) =>
  [...new Set(names)].map((name) => `${name} ×${names.filter((each) => each === name).length}`).join(", ");

/**
 * The charts that were left before and after this answer. A long list, or one with no change, is folded.
 * @param {import("./cell.js").At} at
 * @param {string[]} before
 * @param {Payload.Verdict} after
 */
function candidates({ page, name }, before, { candidates: left = [], state }) {
  const all = [...new Set([...before, ...left])];
  const charts = () =>
    h(
      ".charts.small",
      all.map((chart) => {
        const isGold = chart === page.clip.gold.chart;
        return h(
          left.includes(chart) ? "span" : "del",
          isGold ? { class: "wanted", title: "The gold chart" } : {},
          chart,
        );
      }),
    );
  const summary = [
    before.length > 0 && `${before.length} → `,
    count(left.length, "candidate"),
    !["open", "none"].includes(state) && `, ${words(state)}`,
  ];
  const isBrief = all.length > left.length && all.length <= MOST_CANDIDATES;
  return h(".left", isBrief ? [h(".small.muted", summary), charts()] : fold(`${name}.*left`, summary, charts));
}
