// The page of `cliphive label`: one clip's video, and one question at a time.

import { address, place } from "./address.js";
import { fill, h, own, part } from "./dom.js";
import { bind, leave } from "./keys.js";
import {
  answerLabel,
  chartForm,
  chartLabel,
  chartText,
  historyList,
  loadSheet,
  save,
  toMillisecond,
  verdictText,
} from "./label-parts.js";
import { kept, patch } from "./patch.js";
import { player } from "./player.js";

/** The keys of a question's options in order. They are those that nothing else needs. */
const OPTION_KEYS = [..."1234567890QWTYIASDGHKLVBM"];
const ABSTENTION_KEYS = { unknown: "U", occluded: "O", off_screen: "F", not_applicable: "X" };
const PARTIES = { self: "my vehicle (the camera car)", other: "the other vehicle" };

/** @type {Payload.Sheet & { place: Payload.Place }} */
let sheet;
/** @type {ReturnType<typeof player> | null} */
let video = null;
/** The question on screen, as a place in `lines()`. One past the last is the clip's end. */
let at = 0;
/** @type {Payload.Span | null} Evidence that was marked before its answer. */
let marked = null;
let remarkIsEdited = false;

const card = h("section.label-card");
const list = h(".label-lines");
const tools = h(".label-tools");
const message = h("p.label-message", { role: "status" });
const past = h("div");
const remark = h("textarea", { rows: 2, "aria-label": "Remark", placeholder: "Remark (R)" });

const lines = () => [...sheet.asked, ...sheet.others];
const firstUnanswered = () => sheet.asked.findIndex((line) => line.answer === null);
/** @param {number} found A place in `lines()`, or -1. */
const orEnd = (found) => (found < 0 ? lines().length : found);
/** @param {Payload.Line | undefined} wanted */
const placeOf = (wanted) => lines().findIndex((it) => it.question === wanted?.question && it.party === wanted.party);

/** @param {string} text */
function say(text, isProblem = false) {
  fill(message, text).classList.toggle("problem", isProblem);
}

let queue = Promise.resolve();
let problems = 0;

/**
 * Actions take turns, so that a quick key meets the question after the one being saved.
 * Those that wait behind a problem were meant for another screen, and are dropped.
 * @param {() => unknown} action
 */
function inTurn(action) {
  const before = problems;
  queue = queue.then(async () => {
    try {
      if (problems === before) await action();
    } catch (error) {
      problems++;
      say(/** @type {Error} */ (error).message, true);
    }
    if (sheet) draw();
  });
}

/** @param {number} to */
function goTo(to) {
  at = Math.min(Math.max(to, 0), lines().length);
  marked = null;
  const span = lines()[at]?.part;
  if (span) video?.seek(span.start);
}

/** @param {object} [label] With none, the last change is undone. */
async function change(label) {
  const line = lines()[at];
  const saved = await save(sheet, label);
  sheet = /** @type {typeof sheet} */ (saved.sheet);
  at = orEnd(line && placeOf(line) < 0 ? firstUnanswered() : placeOf(line));
  if (saved.failed) throw new Error(saved.told);
  say(saved.told);
}

/** @param {string | null} code */
async function answer(code) {
  const line = lines()[at];
  if (!line || (code === null && line.answer === null)) return;
  await change(answerLabel(line, code, marked ?? line.evidence));
  if (code === null) return;
  const model = lines()[placeOf(line)]?.model;
  if (model) message.append(` The model said ${model === code ? "the same" : model}.`);
  // Someone who goes over another's answers meets each of them.
  const next = sheet.asked.findIndex((it, n) => n > at && (it.answer === null || it.by !== sheet.labeler));
  goTo(orEnd(line.answer === null || next < 0 ? firstUnanswered() : next));
}

async function undo() {
  const before = lines();
  await change();
  const changed = lines().findIndex((it, n) => it.answer !== before[n]?.answer);
  if (changed >= 0) goTo(changed);
}

/**
 * @param {"start" | "end"} side
 * @param {number} time
 */
async function markEvidence(side, time) {
  const line = lines()[at];
  if (!line) return;
  const { start = time, end = time } = marked ?? line.evidence ?? {};
  const span =
    side === "start" ? { start: time, end: Math.max(end, time) } : { start: Math.min(start, time), end: time };
  if (line.answer === null) marked = span;
  else await change(answerLabel(line, line.answer, span));
}

async function proceed() {
  if (at < lines().length) return goTo(at + 1);
  if (firstUnanswered() >= 0) return goTo(firstUnanswered());
  const form = card.querySelector("form");
  if (form && sheet.needs_chart) return change(chartLabel(form));
  return open(sheet.place.next_unlabelled, "No other clip is left to label.");
}

/**
 * @param {string | null} clip Empty for the clip where the labeler should go on.
 * @param {string} none What to say if it is null.
 */
async function open(clip, none = "") {
  if (clip === null) return say(none);
  sheet = /** @type {typeof sheet} */ (await loadSheet(clip));
  if (place().clip !== sheet.clip)
    history[clip ? "pushState" : "replaceState"](null, "", address({ clip: sheet.clip }));
  document.title = `${sheet.clip} · Label · cliphive`;
  leave();
  bindKeys();
  remarkIsEdited = false;
  const { rules, problem } = sheet.place;
  video = sheet.place.video ? player(/** @type {Payload.Video} */ (sheet.place.video)) : null;
  const aside = h(
    ".label-side",
    video?.element ?? h("p.label-message.problem", problem),
    h(
      ".label-more",
      tools,
      remark,
      rules.length > 0 &&
        h(
          "details",
          { open: "" },
          h("summary", "Observation rules"),
          h(
            "ul",
            rules.map((rule) => h("li", rule)),
          ),
        ),
      h("details", h("summary", "Earlier labels"), past),
    ),
  );
  fill(part("main"), h(".labelling", aside, h(".label-work", message, card, list)));
  say("");
  goTo(orEnd(firstUnanswered()));
}

/**
 * Each is a key's code, its name, what it does, and the action, which gets the video's time.
 * @type {[string, string, string, (time: number) => unknown][]}
 */
const COMMANDS = [
  ["KeyC", "C", "Contact now", (time) => video && change({ type: "contact", contact_t: time })],
  ["BracketLeft", "[", "Evidence from", (time) => video && markEvidence("start", time)],
  ["BracketRight", "]", "Evidence to", (time) => video && markEvidence("end", time)],
  ["KeyZ", "Z", "Undo", undo],
  ["ArrowUp", "↑", "Back", () => goTo(at - 1)],
  ["ArrowDown", "↓", "Forward", () => goTo(at + 1)],
  ["Delete", "Del", "Remove answer", () => answer(null)],
  ["KeyP", "P", "Previous clip", () => open(sheet.place.previous, "This is the first clip.")],
  ["KeyN", "N", "Next clip", () => open(sheet.place.next, "This is the last clip.")],
  ["KeyJ", "J", "Next unlabelled", () => open(sheet.place.next_unlabelled, "No other clip is left to label.")],
];

/** @param {(time: number) => unknown} action */
const handler = (action) => () => {
  // A key that is held down must not answer question after question.
  if (window.event instanceof KeyboardEvent && window.event.repeat) return;
  const time = toMillisecond(video?.time() ?? 0);
  inTurn(() => action(time));
};

/**
 * @param {Payload.Choice} choice
 * @param {number} n
 */
const keyOf = (choice, n) => (choice.abstains ? own(ABSTENTION_KEYS, choice.code) : OPTION_KEYS[n]);

function bindKeys() {
  for (const key of [...OPTION_KEYS, ...Object.values(ABSTENTION_KEYS)]) {
    const choose = handler(() => {
      const choice = lines()[at]?.choices.find((it, n) => keyOf(it, n) === key);
      return choice && answer(choice.code);
    });
    for (const kind of /\d/.test(key) ? ["Digit", "Numpad"] : ["Key"]) bind(kind + key, choose);
  }
  for (const [code, , , action] of COMMANDS) bind(code, handler(action));
  bind(
    "Backspace",
    handler(() => goTo(at - 1)),
  );
  bind(
    "Shift+KeyC",
    handler(() => change({ type: "contact", contact_t: null })),
  );
  for (const code of ["Enter", "NumpadEnter"]) bind(code, handler(proceed));
  bind("KeyR", () => remark.focus());
  bind("KeyE", () => card.querySelector("select")?.focus());
}

/** @param {Payload.Span} span */
const spanText = ({ start, end }) => (start === end ? `${start} s` : `${start}–${end} s`);

/** @param {Payload.Line} line */
function questionCard(line) {
  const evidence = marked ?? line.evidence;
  return [
    h("p.muted", line.question, line.party && ` · about ${PARTIES[line.party]}`),
    h("h2", line.text),
    line.part && h("p", `Only from ${line.part.start} s to ${line.part.end ? `${line.part.end} s` : "the end"}.`),
    line.note && h("p.muted", line.note),
    h(
      ".label-choices",
      { "data-key": `${line.question} ${line.party}` },
      line.choices.map((choice, n) =>
        h(
          `button.label-choice${choice.abstains ? ".abstains" : ""}`,
          { "aria-pressed": String(choice.code === line.answer), onclick: handler(() => answer(choice.code)) },
          h("kbd", keyOf(choice, n) ?? "·"),
          h("span", h("b", choice.code), " ", choice.label),
        ),
      ),
    ),
    evidence &&
      h(
        "p",
        h("button.label-link", { onclick: () => video?.seek(evidence.start) }, `Evidence: ${spanText(evidence)}`),
        marked && " is saved with the answer.",
      ),
  ];
}

function endCard() {
  const { verdict, needs_chart, place } = sheet;
  const enter = (/** @type {string} */ text) =>
    h("button.label-button.main", { onclick: handler(proceed) }, h("kbd", "Enter"), text);
  if (firstUnanswered() >= 0) return [h("h2", "Some questions have no answer yet."), h("p", enter("Go to the first"))];
  const isLast = place.labelled === place.clips;
  return [
    h(
      "h2",
      needs_chart ? "Confirm or correct the chart." : isLast ? "Every clip is labelled." : "This clip is labelled.",
    ),
    verdict && [
      h("p", verdictText(verdict), " ", verdict.title),
      (sheet.chart || !needs_chart) && h("p", `Gold has ${chartText(sheet.chart, sheet.fault_share)}.`),
      sheet.excluded && h("p", `Its verdict is not scored: ${sheet.excluded}.`),
      kept(chartForm(sheet, (label) => inTurn(() => change(label)))),
      h("p.muted", needs_chart && [h("kbd", "Enter"), " saves it. "], h("kbd", "E"), " chooses another chart."),
    ],
    !needs_chart && !isLast && h("p", enter("Next unlabelled clip")),
  ];
}

/**
 * @param {Payload.Line} line
 * @param {number} n
 */
const lineRow = (line, n) =>
  h(
    "button.label-line",
    { "aria-current": n === at && "step", onclick: handler(() => goTo(n)) },
    h("span", line.text, line.party && h("span.muted", ` (${line.party})`)),
    h(
      "span",
      h("b", line.answer ?? "–"),
      line.answer && line.by !== sheet.labeler && h("span.muted", line.by ? ` by ${line.by}` : " in gold"),
      line.model && h(`span.label-model${line.model === line.answer ? "" : ".differs"}`, `model: ${line.model}`),
    ),
  );

function draw() {
  const { number, clips, labelled, run } = sheet.place;
  const [line, rows, contact] = [lines()[at], lines().map(lineRow), sheet.contact_t];
  patch(
    part("top"),
    h(
      ".label-top",
      h("h1", sheet.clip),
      h("span.muted", `clip ${number} of ${clips}`),
      h("progress", { value: labelled, max: clips, "aria-label": "Labelled clips" }),
      h("span", `${labelled} labelled`),
      h("span.muted.who", `as ${sheet.labeler}`),
    ),
  );
  patch(card, line ? questionCard(line) : endCard());
  patch(
    list,
    rows.slice(0, sheet.asked.length),
    sheet.others.length > 0 && h("p.muted", "In gold too, though the engine does not ask for them now:"),
    rows.slice(sheet.asked.length),
    h(
      "button.label-line",
      { "aria-current": !line && "step", onclick: handler(() => goTo(rows.length)) },
      h("span", "End of the clip"),
      sheet.chart && h("b", chartText(sheet.chart, sheet.fault_share)),
    ),
    run && h("p.muted", `The model's answers are those of ${run}. Each is shown once you have given yours.`),
  );
  list.scrollTop = ([...list.querySelectorAll("button")][at]?.offsetTop ?? 0) - list.clientHeight / 2;
  patch(
    tools,
    h(
      "p",
      "Contact: ",
      contact === null
        ? h("span.muted", "not marked")
        : h("button.label-link", { onclick: () => video?.seek(contact) }, `${contact} s`),
    ),
    COMMANDS.map(([, key, text, action]) =>
      h("button.label-button", { onclick: handler(action) }, h("kbd", key), text),
    ),
    h("p.muted.keys", h("kbd", "Space"), " plays; ", h("kbd", ","), " and ", h("kbd", "."), " step a frame."),
  );
  fill(past, sheet.history.length ? historyList(sheet) : h("p.muted", "None has been made here yet."));
  if (!remarkIsEdited) remark.value = sheet.remark;
}

remark.addEventListener("input", () => {
  remarkIsEdited = true;
});
remark.addEventListener("keydown", (event) => {
  if (event.isComposing || event.shiftKey || !["Enter", "Escape"].includes(event.key)) return;
  event.preventDefault();
  if (event.key === "Escape") remarkIsEdited = false;
  remark.blur();
});
remark.addEventListener("blur", () => {
  if (!remarkIsEdited) {
    remark.value = sheet.remark;
    return;
  }
  const text = remark.value;
  inTurn(async () => {
    await change({ type: "remark", remark: text });
    remarkIsEdited = remark.value !== text;
  });
});
// Escape leaves the form of the chart as it was.
card.addEventListener("keydown", (event) => event.key === "Escape" && inTurn(() => {}));
// A control that kept the focus after a click would take the keys for itself.
addEventListener("pointerup", () =>
  setTimeout(() => {
    const control = document.activeElement;
    if (control instanceof HTMLElement && control.matches("button, summary, [type=range]")) control.blur();
  }),
);

const openAddress = () => inTurn(() => open(place().clip ?? ""));
fill(part("main"), message);
addEventListener("hashchange", openAddress);
openAddress();
