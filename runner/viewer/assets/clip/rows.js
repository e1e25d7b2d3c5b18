// The rows of a clip's page. Each has a cell for each run, so that answers to one question stand together.

import { link } from "../base/address.js";
import { known } from "../base/data.js";
import { h } from "../base/dom.js";
import { fold, isOpen } from "../base/folds.js";
import { kept } from "../base/patch.js";
import { blamesGold, isRunning, resultBadge, reversal, words } from "../base/results.js";
import { count, dotted, fixed, seconds } from "../base/words.js";
import { callTitle } from "../search/hits.js";
import { absent, cell, choose, findings, timeButton } from "./cell.js";
import { exchange, exchangeButton } from "./exchange.js";
import { callsAt, cellName, itemName, OTHERS, otherCallName, otherCalls, SCENE } from "./items.js";
import { shortlistCell } from "./shortlist.js";
import { glance, questionHead, turnCell } from "./turn.js";

/** @typedef {import("./cell.js").At} At */
/** @typedef {import("./clip.js").Page} Page */
/** @typedef {import("../base/dom.js").Child} Child */

/** @param {Page} page */
export function goldCard({ clip: { gold, same_file }, correct }) {
  const facts = [
    gold.chart && h("b.chart", gold.chart),
    gold.fault_share !== null && h("span", `camera car ${gold.fault_share}% at fault`),
    gold.equivalent_charts.length > 0 && h("span.muted", `equivalent to ${gold.equivalent_charts.join(", ")}`),
    gold.excluded && h("span.badge.void", `excluded: ${gold.excluded}`),
  ].filter(Boolean);
  const controls = [correct.chart(), correct.contact(), correct.status()].filter(Boolean).map(kept);
  const title = h(
    ".row",
    h("h3", gold.reviewed ? "Reviewed gold" : "Gold"),
    facts.length ? facts : Boolean(known.overview.gold) && h("span.muted", "no chart"),
  );
  return [
    !same_file && h("p.notice", "The runs saw different files under this id."),
    (facts.length > 0 || gold.remark || controls.length > 0) &&
      h(".gold-card.card", title, gold.remark && h("p.remark", gold.remark), controls),
  ];
}

/** @param {Page} page */
export function rows(page) {
  const { clip, shown } = page;
  /** @type {(name: string, head: Child, build: (at: At) => Child, brief?: Child) => Node} */
  const row = (name, head, build, brief) => {
    const cells = shown.map((number) => {
      const [at, run] = [{ page, number, name: cellName(number, name) }, clip.runs[number]];
      return run ? build({ ...at, run }) : absent(at, "not in this run");
    });
    return h(
      "section.item",
      { "data-key": name, "data-spot": name },
      head && h(".question.row", head),
      brief,
      h(".cells", cells),
    );
  };
  const inAny = (/** @type {(run: Payload.ClipInRun) => unknown} */ test) =>
    clip.runs.some((run, number) => run && shown.includes(number) && test(run));
  const { scene } = clip.gold;
  const goldContact =
    scene?.contact_t != null && h("span.truth", "gold ", timeButton({ page }, { start: scene.contact_t }));
  const element = h(
    ".rows.card",
    row("*verdict", null, verdictCell),
    inAny((run) => run.end?.shortlist) &&
      row(
        "*shortlist",
        [h("b", "Shortlist"), h("span.small.muted", "the likeliest charts, for a person to check; not a verdict")],
        shortlistCell,
      ),
    inAny((run) => run.jolt) && row("*jolt", [h("b", "Contact, from the camera's jolt"), goldContact], joltCell),
    inAny((run) => run.scene) &&
      row(SCENE, [h("b", "Scene table"), scene && h("span.truth", "gold ", sceneFacts({ page }, scene))], sceneCell),
    [...askedItems(page)].map(([name, { run, item }]) =>
      row(name, questionHead(page, run, item), (at) => answerCell(at, name), glance(page, name)),
    ),
    inAny((run) => otherCalls(run).length || run.failures.length) &&
      row(OTHERS, h("b", "Other calls and failures"), othersCell),
  );
  element.style.setProperty("--runs", String(shown.length));
  return element;
}

/**
 * Tags, then the engine's questions, then the shortlist's, each by its name and with a run that asked it.
 * @param {Page} page
 */
function askedItems({ clip, shown }) {
  const order = (/** @type {Payload.Turn} */ { turn, answer }) =>
    turn != null ? 1 : answer.asked_by === "tag" ? 0 : 2;
  const asked = shown.flatMap(
    (run) => clip.runs[run]?.turns.map((turn) => ({ run, item: turn.answer, order: order(turn) })) ?? [],
  );
  /** @type {Map<string, (typeof asked)[number]>} */
  const items = new Map();
  for (const each of asked.sort((a, b) => a.order - b.order))
    if (!items.has(itemName(each.item))) items.set(itemName(each.item), each);
  return items;
}

/**
 * @param {At} at
 * @param {string} name
 */
function answerCell(at, name) {
  const turn = at.run.turns.find(({ answer }) => itemName(answer) === name);
  return turn ? turnCell(at, turn) : absent(at, isRunning(at.number) && !at.run.end ? "not asked yet" : "not asked");
}

/** @param {At} at */
function verdictCell(at) {
  const { page, number, run } = at;
  const standing = known.clips.get(page.clip.id)?.runs[number];
  const verdict = run.end?.verdict;
  const fatal = run.turns.find((turn) => turn.fatal);
  return cell(
    at,
    { kind: "head" },
    h(
      ".row",
      standing && resultBadge(standing, number),
      verdict?.chart && h("b", verdict.chart),
      verdict?.ratio && h("span", verdict.ratio.join(":")),
      standing && reversal(standing),
      verdict?.state === "leading" && h("span.muted", "leading"),
    ),
    h(
      ".row.small",
      standing && standing.total > 0 && h("span.muted", `${standing.correct} of ${standing.total} correct`),
      fatal &&
        link(
          { turn: cellName(number, itemName(fatal.answer)), top: null },
          { class: "lost" },
          `lost at turn ${(fatal.turn ?? 0) + 1}`,
        ),
      standing && blamesGold(standing),
    ),
    run.error && h("p.error", run.error),
  );
}

/** @param {At} at */
function joltCell(at) {
  const { jolt } = at.run;
  if (!jolt) return absent(at, "not sought");
  const weak = jolt.weak && h("span.badge.warn", "weak: may be no contact");
  return cell(
    at,
    {},
    h(
      ".row",
      timeButton(at, { start: jolt.time }, () => choose(at, [])),
      h("span.small.muted", `strength ${fixed(jolt.strength)}`),
      weak,
    ),
  );
}

/**
 * @param {Parameters<typeof timeButton>[0]} at
 * @param {Payload.SceneTable} table
 * @param {() => unknown} [beforeSeeking]
 */
const sceneFacts = (at, table, beforeSeeking) =>
  dotted(
    table.contact_t != null && ["contact ", timeButton(at, { start: table.contact_t }, beforeSeeking)],
    table.ego_lane != null && [`lane ${table.ego_lane}`, table.lane_count != null && ` of ${table.lane_count}`],
    table.heading_rel,
    table.ego_motion,
    ...(table.camera_events ?? []),
  );

/** @param {At} at */
function sceneCell(at) {
  if (!at.run.scene) return absent(at, "none");
  const { table, parse, call, findings: found } = at.run.scene;
  const calls = callsAt(at.run, [call]);
  const onvisit = () => choose(at, calls);
  const entities = table?.entities?.map(({ id, descriptor }) =>
    h(".small", h("code", id), id === table.counterpart && " (counterpart)", " ", descriptor),
  );
  const content = table
    ? [h(".reason", sceneFacts(at, table, onvisit)), entities]
    : h("p.finding", `No usable table (${words(parse)}).`);
  return [cell(at, { onvisit }, content, findings(found), h(".foot", exchangeButton(at, calls))), exchange(at, calls)];
}

/** @param {At} at */
function othersCell(at) {
  const { failures } = at.run;
  const others = otherCalls(at.run).map(([key, call]) => ({
    call,
    name: otherCallName(at.number, key),
    title: callTitle(call),
  }));
  const buttons = () => others.map(({ call, name, title }) => exchangeButton(at, [call], title, name));
  const failed = () =>
    failures.map(({ phase, item, attempt = 1, causes, retry_in }) =>
      h(
        "p.error",
        dotted(phase, item?.question, item?.party),
        `, attempt ${attempt}: ${causes.join(" ← ")}`,
        retry_in != null && ` Retried after ${seconds(retry_in)}.`,
      ),
    );
  const content = [
    others.length > 0 && fold(at.name, count(others.length, "other call"), buttons),
    failures.length > 0 && fold(`${at.name}.*failures`, count(failures.length, "failure"), failed),
  ];
  const onvisit = () =>
    choose(
      at,
      others.filter(({ name }) => isOpen(name)).map(({ call }) => call),
    );
  if (!content.some(Boolean)) return absent(at, "none");
  return [cell(at, { onvisit }, content), others.map(({ call, ...about }) => exchange(at, [call], about))];
}
