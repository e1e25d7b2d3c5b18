// The page of `cliphive label`: where the labeler is, and what each key does.

import { address, place } from "./base/address.js";
import { fill, h, part } from "./base/dom.js";
import { bind, leave } from "./base/keys.js";
import { patch } from "./base/patch.js";
import { CHOICE_KEYS, endCard, itemRows, keyOf, observationRules, questionCard, topBar } from "./labels/cards.js";
import { answerLabel, chartLabel, historyList, isSameItem, loadGold, save, toMillisecond } from "./labels/parts.js";
import { remarkBox } from "./labels/remark.js";
import { player } from "./video/player.js";

/** @type {import("./labels/cards.js").Gold} */
let gold;
/** @type {ReturnType<typeof player> | null} */
let video = null;
/** The question on screen, as a place in `items()`. One past the last is the clip's end. */
let at = 0;
/** @type {Payload.Span | null} Evidence that was marked before its answer. */
let marked = null;

const card = h("section.label-card");
const list = h(".label-lines");
const tools = h(".label-tools");
const message = h("p.label-message", { role: "status" });
const earlier = h("div");
const remark = remarkBox((text, saved) => enqueue(() => change({ type: "remark", remark: text }).then(saved)));

const items = () => [...gold.asked, ...gold.others];
const firstUnanswered = () => gold.asked.findIndex((item) => item.answer === null);
/** @param {number} found A place in `items()`, or -1. */
const orEnd = (found) => (found < 0 ? items().length : found);
/** @param {Payload.EditableAnswer | undefined} wanted */
const placeOf = (wanted) => items().findIndex((item) => isSameItem(item, wanted));

/** @param {string} text */
function say(text, isProblem = false) {
  fill(message, text).classList.toggle("problem", isProblem);
  if (isProblem) message.scrollIntoView({ block: "center" });
}

let queue = Promise.resolve();
let problems = 0;

/**
 * Actions run one after another, so that a quick key meets the question after the one being saved.
 * Those that wait behind a problem were meant for another screen, and are dropped.
 * @param {() => unknown} action
 */
function enqueue(action) {
  const before = problems;
  queue = queue.then(async () => {
    try {
      if (problems === before) await action();
    } catch (error) {
      problems++;
      say(/** @type {Error} */ (error).message, true);
    }
    if (gold) draw();
  });
}

/**
 * The listener for an action on the clip on screen. It does nothing if another clip opens first.
 * @param {(time: number) => unknown} action It gets the video's time when the key was pressed.
 */
const onThisClip = (action) => () => {
  const [{ clip }, time] = [gold, toMillisecond(video?.time() ?? 0)];
  enqueue(() => gold.clip === clip && action(time));
};

/** @param {number} to */
function goTo(to) {
  at = Math.min(Math.max(to, 0), items().length);
  marked = null;
  const span = items()[at]?.part;
  if (span) video?.seek(span.start);
}

/** @param {object} [label] With none, the last change is undone. */
async function change(label) {
  const item = items()[at];
  const saved = await save(gold, label);
  gold = /** @type {typeof gold} */ (saved.gold);
  if (item && placeOf(item) < 0) goTo(orEnd(firstUnanswered()));
  else at = orEnd(placeOf(item));
  if (saved.failed) throw new Error(saved.told);
  say(saved.told);
}

/** @param {string | null} code */
async function answer(code) {
  const item = items()[at];
  if (!item || (code === null && item.answer === null)) return;
  await change(answerLabel(item, code, marked ?? item.evidence));
  if (code === null) return;
  const model = items()[placeOf(item)]?.model;
  if (model) message.append(` The model said ${model === code ? "the same" : model}.`);
  // Someone who goes over another's answers meets each of them.
  const next = gold.asked.findIndex((it, n) => n > at && (it.answer === null || it.by !== gold.labeler));
  goTo(orEnd(item.answer === null || next < 0 ? firstUnanswered() : next));
}

async function undo() {
  const before = items();
  await change();
  const changed = items().findIndex((it) => it.answer !== (before.find((old) => isSameItem(old, it))?.answer ?? null));
  if (changed >= 0) goTo(changed);
}

/**
 * @param {"start" | "end"} side
 * @param {number} time
 */
async function markEvidence(side, time) {
  const item = items()[at];
  if (!item || !video) return;
  const { start = time, end = time } = marked ?? item.evidence ?? {};
  const span =
    side === "start" ? { start: time, end: Math.max(end, time) } : { start: Math.min(start, time), end: time };
  if (item.answer === null) marked = span;
  else await change(answerLabel(item, item.answer, span));
}

const openNextUnlabelled = () => open(gold.in_list.next_unlabelled, "No other clip is left to label.");

const proceed = onThisClip(() => {
  if (at < items().length) return goTo(at + 1);
  if (firstUnanswered() >= 0) return goTo(firstUnanswered());
  const form = card.querySelector("form");
  return form && gold.needs_chart ? change(chartLabel(form)) : openNextUnlabelled();
});

/**
 * @param {string | null} clip Empty for the clip where the labeler should go on.
 * @param {string} none What to say if it is null.
 */
async function open(clip, none = "") {
  if (clip === null) return say(none);
  const loaded = /** @type {typeof gold} */ (await loadGold(clip));
  if (remark.isUnsaved()) throw new Error("The remark is not saved. Press R, then Enter to save it or Esc to drop it.");
  gold = loaded;
  if (place().clip !== gold.clip) history[clip ? "pushState" : "replaceState"](null, "", address({ clip: gold.clip }));
  document.title = `${gold.clip} · Label · cliphive`;
  leave();
  bindKeys();
  const { rules, problem } = gold.in_list;
  video = gold.in_list.video ? player(/** @type {Payload.Video} */ (gold.in_list.video)) : null;
  const more = [tools, remark.element, observationRules(rules), h("details", h("summary", "Earlier labels"), earlier)];
  const aside = h(".label-side", video?.element ?? h("p.label-message.problem", problem), h(".label-more", more));
  fill(part("main"), h(".labelling", aside, h(".label-work", message, card, list)));
  say("");
  goTo(orEnd(firstUnanswered()));
}

const back = onThisClip(() => goTo(at - 1));

/**
 * Each is a key's code, its name, what it does, and its listener.
 * @type {[string, string, string, () => void][]}
 */
const COMMANDS = [
  ["KeyC", "C", "Contact now", onThisClip((time) => video && change({ type: "contact", contact_t: time }))],
  ["BracketLeft", "[", "Evidence from", onThisClip((time) => markEvidence("start", time))],
  ["BracketRight", "]", "Evidence to", onThisClip((time) => markEvidence("end", time))],
  ["KeyZ", "Z", "Undo", onThisClip(undo)],
  ["ArrowUp", "↑", "Back", back],
  ["ArrowDown", "↓", "Forward", onThisClip(() => goTo(at + 1))],
  ["Delete", "Del", "Remove answer", onThisClip(() => answer(null))],
  ["KeyP", "P", "Previous clip", () => enqueue(() => open(gold.in_list.previous, "This is the first clip."))],
  ["KeyN", "N", "Next clip", () => enqueue(() => open(gold.in_list.next, "This is the last clip."))],
  ["KeyJ", "J", "Next unlabelled", () => enqueue(openNextUnlabelled)],
];

function bindKeys() {
  for (const key of CHOICE_KEYS) {
    const choose = onThisClip(() => {
      const choice = items()[at]?.choices.find((it, n) => keyOf(it, n) === key);
      return choice && answer(choice.code);
    });
    for (const kind of /\d/.test(key) ? ["Digit", "Numpad"] : ["Key"]) bindOnce(kind + key, choose);
  }
  for (const [code, , , listener] of COMMANDS) bindOnce(code, listener);
  for (const code of ["Enter", "NumpadEnter"]) bindOnce(code, proceed);
  const clearContact = onThisClip(() => change({ type: "contact", contact_t: null }));
  bindOnce("Shift+KeyC", clearContact);
  bindOnce("Backspace", back);
  bindOnce("KeyR", () => remark.element.focus());

  bindOnce("KeyE", () => card.querySelector("select")?.focus());
}

/**
 * A key that is held down must not answer question after question.
 * @param {string} code
 * @param {() => void} listener
 */
const bindOnce = (code, listener) =>
  bind(code, () => (window.event instanceof KeyboardEvent && window.event.repeat) || listener());

function draw() {
  const [item, contact] = [items()[at], gold.contact_t];
  const seek = (/** @type {number} */ time) => video?.seek(time);
  // Unlike a key, a click is about the very question that was on screen.
  const choose = (/** @type {string} */ code) => onThisClip(() => isSameItem(item, items()[at]) && answer(code))();
  const saveChart = (/** @type {object} */ label) => onThisClip(() => change(label))();
  patch(part("top"), topBar(gold));
  patch(card, item ? questionCard(item, marked, { choose, seek }) : endCard(gold, { proceed, saveChart }));
  const rows = itemRows(gold, at, (n) => onThisClip(() => goTo(n))());
  patch(list, rows);
  list.scrollTop = ([...list.querySelectorAll("button")][at]?.offsetTop ?? 0) - list.clientHeight / 2;
  patch(
    tools,
    h(
      "p",
      "Contact: ",
      contact === null
        ? h("span.muted", "not marked")
        : h("button.label-link", { onclick: () => seek(contact) }, `${contact} s`),
    ),
    COMMANDS.map(([, key, text, onclick]) => h("button.label-button", { onclick }, h("kbd", key), text)),
    h("p.muted.keys", h("kbd", "Space"), " plays; ", h("kbd", ","), " and ", h("kbd", "."), " step a frame."),
  );
  fill(earlier, gold.history.length ? historyList(gold) : h("p.muted", "None has been made here yet."));
  remark.show(gold.remark);
}

// Escape leaves the form of the chart as it was.
card.addEventListener("keydown", (event) => event.key === "Escape" && enqueue(() => {}));
// Enter, held down on a button that has the focus, would click it again and again.
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && event.preventDefault());
// A control that kept the focus after a click would take the keys for itself.
addEventListener("pointerup", () =>
  setTimeout(() => {
    const control = document.activeElement;
    if (control instanceof HTMLElement && control.matches("button, summary, [type=range]")) control.blur();
  }),
);

function openAddress() {
  remark.element.blur(); // which saves it
  enqueue(() => open(place().clip ?? ""));
}
fill(part("main"), message);
addEventListener("hashchange", openAddress);
openAddress();
