// Correcting a clip's gold in the served viewer.

import { isServed, refresh } from "./data.js";
import { fill, h } from "./dom.js";
import { answerLabel, chartForm, historyList, loadSheet, save, toMillisecond, verdictText } from "./label-parts.js";
import { kept, patch } from "./patch.js";

/**
 * @typedef {object} Corrections Each makes the controls for one thing; null in a page that is a file.
 * @property {(item: { question: string, party?: string | null }) => HTMLElement | null} answer
 * @property {() => HTMLElement | null} chart
 * @property {() => HTMLElement | null} contact
 * @property {() => HTMLElement | null} status
 *
 * @typedef {(sheet: Payload.Sheet | null) => import("./dom.js").Child} Content
 */

/**
 * The viewer asks for a clip's controls again whenever the clip changes. All that outlasts that is here.
 * @param {string} clip
 */
const blank = (clip) => ({
  clip,
  /** @type {Payload.Sheet | null} */
  sheet: null,
  /** Why there is no sheet. */
  lacking: "",
  /** @type {Map<string, { element: HTMLElement, content: Content }>} */
  slots: new Map(),
  /** @type {{ slot: string, element: HTMLElement } | null} It keeps the sheet that it was opened on. */
  editor: null,
  /** What came of the last change, and the slot that says so. */
  outcome: { slot: "", told: "", failed: false },
  history: h("details"),
  /** Counts requests, so that a slow reply cannot replace a later one. */
  requests: 0,
  isSaving: false,
});

let state = blank("");

/** @param {string} name */
function draw(name) {
  const { slots, sheet, outcome } = state;
  const { element, content } = slots.get(name) ?? {};
  const message =
    outcome.slot === name && h(`p.label-message${outcome.failed ? ".problem" : ""}`, { role: "status" }, outcome.told);
  return element && content ? patch(element, content(sheet), message) : null;
}

const drawAll = () => [...state.slots.keys()].map(draw);

/**
 * @param {string} name
 * @param {Content} content
 */
function slot(name, content) {
  if (!isServed) return null;
  const element = state.slots.get(name)?.element ?? h(".correct");
  state.slots.set(name, { element, content });
  draw(name);
  return element;
}

async function load() {
  const [mine, request] = [state, ++state.requests];
  const loaded = await loadSheet(mine.clip).then(
    (sheet) => ({ sheet, lacking: "" }),
    (error) => ({ sheet: null, lacking: error.message }),
  );
  if (request !== mine.requests || mine.isSaving) return;
  Object.assign(mine, loaded);
  drawAll();
}

/**
 * @param {string} slot
 * @param {Payload.Sheet} seen
 * @param {object} [label] With none, the last change is undone.
 */
async function change(slot, seen, label) {
  const mine = state;
  if (mine.isSaving) return;
  mine.isSaving = true;
  const { sheet, ...outcome } = await save(seen, label);
  if (mine.editor?.slot === slot) mine.slots.get(slot)?.element.querySelector("button")?.focus();
  Object.assign(mine, { sheet, outcome: { slot, ...outcome }, editor: null, isSaving: false });
  mine.requests++;
  drawAll();
  refresh();
}

/**
 * A button that opens an editor, and the editor while it is open.
 * @param {string} slot
 * @param {string} text
 * @param {() => HTMLElement} make
 */
function opener(slot, text, make) {
  const open = state.editor?.slot === slot ? state.editor.element : null;
  const onclick = () => {
    state.editor = open ? null : { slot, element: make() };
    state.outcome.slot = "";
    drawAll();
  };
  return [h("button.label-button", { onclick }, open ? "Cancel" : text), kept(open)];
}

/**
 * @param {Payload.Line} line
 * @param {(label: object) => unknown} submit
 */
const answerEditor = (line, submit) =>
  h(
    ".label-choices",
    line.choices.map(({ code, label, abstains }) =>
      h(
        `button.label-choice${abstains ? ".abstains" : ""}`,
        { "aria-pressed": String(code === line.answer), onclick: () => submit(answerLabel(line, code)) },
        h("span", h("b", code), " ", label),
      ),
    ),
    line.answer &&
      h("button.label-choice.abstains", { onclick: () => submit(answerLabel(line, null)) }, "Remove the answer"),
  );

/**
 * @param {string} clip
 * @param {{ time: () => number }} player
 * @returns {Corrections}
 */
export function corrections(clip, player) {
  if (state.clip !== clip) state = blank(clip);
  if (isServed) load();
  return {
    answer({ question, party = null }) {
      const name = `answer ${question} ${party}`;
      return slot(name, (sheet) => {
        const line =
          sheet && [...sheet.asked, ...sheet.others].find((it) => it.question === question && it.party === party);
        return (
          line &&
          opener(name, line.answer ? "Change" : "Label", () =>
            answerEditor(line, (label) => change(name, sheet, label)),
          )
        );
      });
    },
    chart: () =>
      slot("chart", (sheet) => {
        if (!sheet || !Object.keys(sheet.charts).length) return null;
        return [
          opener("chart", sheet.chart ? "Change the chart" : "Give the chart", () =>
            chartForm(sheet, (label) => change("chart", sheet, label)),
          ),
          sheet.needs_chart && sheet.verdict && h("span", verdictText(sheet.verdict)),
        ];
      }),
    contact: () =>
      slot("contact", (sheet) => {
        if (!sheet) return null;
        const onclick = () => change("contact", sheet, { type: "contact", contact_t: toMillisecond(player.time()) });
        return [
          h("button.label-button", { onclick }, "Contact is at this frame"),
          sheet.contact_t !== null && h("span.muted", `Gold has ${sheet.contact_t} s.`),
        ];
      }),
    status: () =>
      slot("status", (sheet) => {
        if (!sheet) return h("span.muted", state.lacking);
        return [
          h(
            "button.label-button",
            { "aria-disabled": String(!sheet.can_undo), onclick: () => sheet.can_undo && change("status", sheet) },
            "Undo",
          ),
          h("span.muted", `Corrections are saved at once, as ${sheet.labeler}'s.`),
          sheet.history.length > 0 && kept(fill(state.history, h("summary", "Earlier labels"), historyList(sheet))),
        ];
      }),
  };
}
