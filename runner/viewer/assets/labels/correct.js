// Correcting a clip's gold in the served viewer.

import { isServed, refresh } from "../base/data.js";
import { fill, h } from "../base/dom.js";
import { kept, patch } from "../base/patch.js";
import { answerLabel, chartForm, historyList, loadGold, save, toMillisecond, verdictText } from "./parts.js";

const SLOW_SAVE_MS = 500;

/**
 * @typedef {object} Corrections Each makes the controls for one thing; null in a page that is a file.
 * @property {(item: { question: string, party?: string | null }) => HTMLElement | null} answer
 * @property {() => HTMLElement | null} chart
 * @property {() => HTMLElement | null} contact
 * @property {() => HTMLElement | null} status
 *
 * @typedef {(gold: Payload.EditableGold | null) => import("../base/dom.js").Child} Content
 */

/**
 * The viewer asks for a clip's controls again whenever the clip changes. All that outlasts that is here.
 * @param {string} clip
 */
const blank = (clip) => ({
  clip,
  /** @type {Payload.EditableGold | null} */
  gold: null,
  /** Why gold cannot be changed. */
  lacking: "",
  /** @type {Map<string, { element: HTMLElement, content: Content }>} */
  slots: new Map(),
  /** @type {{ slot: string, element: HTMLElement } | null} It keeps the gold that it was opened on. */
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
  const { slots, gold, outcome } = state;
  const { element, content } = slots.get(name) ?? {};
  const message =
    outcome.slot === name && h(`p.label-message${outcome.failed ? ".problem" : ""}`, { role: "status" }, outcome.told);
  return element && content ? patch(element, content(gold), message) : null;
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
  const loaded = await loadGold(mine.clip).then(
    (gold) => ({ gold, lacking: "" }),
    (error) => ({ gold: null, lacking: error.message }),
  );
  if (request !== mine.requests || mine.isSaving) return;
  Object.assign(mine, loaded);
  drawAll();
}

/**
 * @param {string} slot
 * @param {Payload.EditableGold} seen
 * @param {object} [label] With none, the last change is undone.
 */
async function change(slot, seen, label) {
  const mine = state;
  if (mine.isSaving) return;
  mine.isSaving = true;
  const slow = setTimeout(() => {
    mine.outcome = { slot, told: "Saving…", failed: false };
    drawAll();
  }, SLOW_SAVE_MS);
  const { gold, ...outcome } = await save(seen, label);
  clearTimeout(slow);
  if (mine.editor?.slot === slot) mine.slots.get(slot)?.element.querySelector("button")?.focus();
  Object.assign(mine, { gold, outcome: { slot, ...outcome }, editor: null, isSaving: false });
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
 * @param {Payload.EditableAnswer} item
 * @param {(label: object) => unknown} submit
 */
const answerEditor = (item, submit) =>
  h(
    ".label-choices",
    item.choices.map(({ code, label, abstains }) =>
      h(
        `button.label-choice${abstains ? ".abstains" : ""}`,
        { "aria-pressed": String(code === item.answer), onclick: () => submit(answerLabel(item, code)) },
        h("span", h("b", code), " ", label),
      ),
    ),
    item.answer &&
      h("button.label-choice.abstains", { onclick: () => submit(answerLabel(item, null)) }, "Remove the answer"),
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
      return slot(name, (gold) => {
        const item =
          gold && [...gold.asked, ...gold.others].find((it) => it.question === question && it.party === party);
        return (
          item &&
          opener(name, item.answer ? "Change" : "Label", () => answerEditor(item, (label) => change(name, gold, label)))
        );
      });
    },
    chart: () =>
      slot("chart", (gold) => {
        if (!gold || !Object.keys(gold.charts).length) return null;
        return [
          opener("chart", gold.chart ? "Change the chart" : "Give the chart", () =>
            chartForm(gold, (label) => change("chart", gold, label)),
          ),
          gold.needs_chart && gold.verdict && h("span", verdictText(gold.verdict)),
        ];
      }),
    contact: () =>
      slot("contact", (gold) => {
        if (!gold) return null;
        const onclick = () => change("contact", gold, { type: "contact", contact_t: toMillisecond(player.time()) });
        return [
          h("button.label-button", { onclick }, "Contact is at this frame"),
          gold.contact_t !== null && h("span.muted", `Gold has ${gold.contact_t} s.`),
        ];
      }),
    status: () =>
      slot("status", (gold) => {
        if (!gold) return h("span.muted", state.lacking);
        return [
          h(
            "button.label-button",
            { "aria-disabled": String(!gold.can_undo), onclick: () => gold.can_undo && change("status", gold) },
            "Undo",
          ),
          h("span.muted", `Corrections are saved at once, as ${gold.labeler}'s.`),
          gold.history.length > 0 && kept(fill(state.history, h("summary", "Earlier labels"), historyList(gold))),
        ];
      }),
  };
}
