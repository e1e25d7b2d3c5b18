// What the label page shows. Nothing here keeps state.

import { h, own } from "../base/dom.js";
import { kept } from "../base/patch.js";
import { chartForm, chartText, verdictText } from "./parts.js";

/** @typedef {Payload.EditableGold & { in_list: Payload.ClipInList }} Gold */

/** The keys of a question's options in order. They are those that nothing else needs. */
const OPTION_KEYS = [..."1234567890QWTYIASDGHKLVBM"];
const ABSTENTION_KEYS = { unknown: "U", occluded: "O", off_screen: "F", not_applicable: "X" };
const PARTIES = { self: "my vehicle (the camera car)", other: "the other vehicle" };

export const CHOICE_KEYS = [...OPTION_KEYS, ...Object.values(ABSTENTION_KEYS)];

/**
 * @param {Payload.Choice} choice
 * @param {number} n
 */
export const keyOf = (choice, n) => (choice.abstains ? own(ABSTENTION_KEYS, choice.code) : OPTION_KEYS[n]);

/** @param {Payload.Span} span */
const spanText = ({ start, end }) => (start === end ? `${start} s` : `${start}–${end} s`);

/** @param {Gold} gold */
export const topBar = ({ clip, labeler, in_list: { number, clips, labelled } }) =>
  h(
    ".label-top",
    h("h1", clip),
    h("span.muted", `clip ${number} of ${clips}`),
    h("progress", { value: labelled, max: clips, "aria-label": "Labelled clips" }),
    h("span", `${labelled} labelled`),
    h("span.muted.who", `as ${labeler}`),
  );

/** @param {string[]} rules */
export const observationRules = (rules) =>
  rules.length > 0 &&
  h(
    "details",
    { open: "" },
    h("summary", "Observation rules"),
    h(
      "ul",
      rules.map((rule) => h("li", rule)),
    ),
  );

/**
 * @param {Payload.EditableAnswer} item
 * @param {Payload.Span | null} marked Evidence that is not saved yet.
 * @param {{ choose: (code: string) => void, seek: (time: number) => void }} actions
 */
export function questionCard(item, marked, { choose, seek }) {
  const evidence = marked ?? item.evidence;
  return [
    h("p.muted", item.question, item.party && ` · about ${PARTIES[item.party]}`),
    h("h2", item.text),
    item.part && h("p", `Only from ${item.part.start} s to ${item.part.end ? `${item.part.end} s` : "the end"}.`),
    item.note && h("p.muted", item.note),
    h(
      ".label-choices",
      { "data-key": `${item.question} ${item.party}` },
      item.choices.map((choice, n) =>
        h(
          `button.label-choice${choice.abstains ? ".abstains" : ""}`,
          { "aria-pressed": String(choice.code === item.answer), onclick: () => choose(choice.code) },
          h("kbd", keyOf(choice, n) ?? "·"),
          h("span", h("b", choice.code), " ", choice.label),
        ),
      ),
    ),
    evidence &&
      h(
        "p",
        h("button.label-link", { onclick: () => seek(evidence.start) }, `Evidence: ${spanText(evidence)}`),
        marked && " is saved with the answer.",
      ),
  ];
}

/**
 * @param {Gold} gold
 * @param {{ proceed: () => void, saveChart: (label: object) => void }} actions
 */
export function endCard(gold, { proceed, saveChart }) {
  const { verdict, needs_chart, in_list } = gold;
  const enter = (/** @type {string} */ text) =>
    h("p", h("button.label-button.main", { onclick: proceed }, h("kbd", "Enter"), text));
  if (gold.asked.some((item) => item.answer === null))
    return [h("h2", "Some questions have no answer yet."), enter("Go to the first")];
  const isLast = in_list.labelled === in_list.clips;
  return [
    h(
      "h2",
      needs_chart ? "Confirm or correct the chart." : isLast ? "Every clip is labelled." : "This clip is labelled.",
    ),
    verdict && [
      h("p", verdictText(verdict), " ", verdict.title),
      (gold.chart || !needs_chart) && h("p", `Gold has ${chartText(gold.chart, gold.fault_share)}.`),
      gold.excluded && h("p", `Its verdict is not scored: ${gold.excluded}.`),
      kept(chartForm(gold, saveChart)),
      h("p.muted", needs_chart && [h("kbd", "Enter"), " saves it. "], h("kbd", "E"), " chooses another chart."),
    ],
    !needs_chart && !isLast && enter("Next unlabelled clip"),
  ];
}

/**
 * A row for each item, and one for the clip's end.
 * @param {Gold} gold
 * @param {number} current
 * @param {(place: number) => void} goTo
 */
export function itemRows({ asked, others, labeler, chart, fault_share, in_list: { run } }, current, goTo) {
  /** @type {(n: number, ...children: import("../base/dom.js").Child[]) => HTMLElement} */
  const row = (n, ...children) =>
    h("button.label-line", { "aria-current": n === current && "step", onclick: () => goTo(n) }, children);
  const rows = [...asked, ...others].map(({ text, party, answer, by, model }, n) =>
    row(
      n,
      h("span", text, party && h("span.muted", ` (${party})`)),
      h(
        "span",
        h("b", answer ?? "–"),
        answer && by !== labeler && h("span.muted", by ? ` by ${by}` : " in gold"),
        model && h(`span.label-model${model === answer ? "" : ".differs"}`, `model: ${model}`),
      ),
    ),
  );
  return [
    rows.slice(0, asked.length),
    others.length > 0 && h("p.muted", "In gold too, though the engine does not ask for them now:"),
    rows.slice(asked.length),
    row(rows.length, h("span", "End of the clip"), chart && h("b", chartText(chart, fault_share))),
    run && h("p.muted", `The model's answers are those of ${run}. Each is shown once you have given yours.`),
  ];
}
