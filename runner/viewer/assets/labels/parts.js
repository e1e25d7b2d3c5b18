// What the label page and the viewer's corrections share.

import { get, post } from "../base/data.js";
import { h } from "../base/dom.js";

// By the second click of a double click, another question's button may lie under the pointer.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !(event.target instanceof Element)) return;
    if (!event.target.closest(".label-work button, .correct button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  true,
);

/**
 * @param {string} clip
 * @returns {Promise<Payload.EditableGold>}
 */
export async function loadGold(clip) {
  /** @type {Payload.EditableGold | Payload.Refusal} */
  const reply = await get("labels", { clip });
  if ("refusal" in reply) throw new Error(reply.refusal);
  return reply;
}

/**
 * Saves a label, or with none undoes the last. Even if that is refused, it gives the gold as it stands.
 * @param {Payload.EditableGold} seen
 * @param {object} [label]
 * @returns {Promise<{ gold: Payload.EditableGold, told: string, failed: boolean }>}
 */
export async function save(seen, label) {
  const { clip, version, history, labeler } = seen;
  try {
    const gold = await post(label ? "labels/change" : "labels/undo", { clip, version, label });
    const undone = history.find((entry) => entry.labeler === labeler && !entry.undone);
    return { gold, told: label ? `Saved ${gold.history[0].text}.` : `Undid ${undone?.text}.`, failed: false };
  } catch (error) {
    const gold = await loadGold(clip).catch(() => seen);
    return { gold, told: /** @type {Error} */ (error).message, failed: true };
  }
}

/**
 * @param {Payload.EditableAnswer} item
 * @param {string | null} value An option, an abstention, or null to take the answer out of gold.
 */
export const answerLabel = (item, value, evidence = item.evidence) => ({
  type: "answer",
  question_id: item.question,
  party: item.party,
  value,
  evidence_start: evidence && Math.max(evidence.start, 0),
  evidence_end: evidence && Math.max(evidence.end, 0),
});

/** @param {number} time */
export const toMillisecond = (time) => Math.round(time * 1000) / 1000;

/** @type {(a: Payload.EditableAnswer | undefined, b: Payload.EditableAnswer | undefined) => boolean} */
export const isSameItem = (a, b) => a?.question === b?.question && a?.party === b?.party;

/**
 * @param {string | null | undefined} chart
 * @param {number | null | undefined} share
 */
export const chartText = (chart, share) => (chart ?? "no chart") + (share == null ? "" : `, ${share}:${100 - share}`);

/** @param {Payload.Verdict} verdict */
export function verdictText({ state, chart, ratio, candidates = [] }) {
  return {
    confirmed: `The answers give ${chartText(chart, ratio?.[0])}.`,
    leading: `The answers confirm no chart, but ${chartText(chart, ratio?.[0])} leads.`,
    open: `The answers leave several charts open: ${candidates.join(", ")}.`,
    none: "No chart fits these answers.",
    out_of_scope: "These answers put the clip out of the engine's scope.",
  }[state];
}

/** @param {HTMLFormElement} form */
export function chartLabel(form) {
  const { chart, share } = Object.fromEntries(new FormData(form));
  return { type: "chart", chart: chart || null, fault_share: share ? Number(share) : null };
}

/**
 * It starts at the engine's chart if gold needs one and the engine has one, and else at gold's.
 * @param {Payload.EditableGold} gold
 * @param {(label: object) => unknown} submit
 */
export function chartForm(gold, submit) {
  const { verdict } = gold;
  const chosen = (gold.needs_chart ? verdict?.chart : null) ?? gold.chart ?? "";
  const options = Object.entries(gold.charts).map(([value, title]) => h("option", { value }, `${value} ${title}`));
  const chart = h("select", { name: "chart" }, h("option", { value: "" }, "no chart"), options);
  const share = h("input", { name: "share", type: "number", min: 0, max: 100 });
  // One chart's share must not stay on as another's.
  const fitShare = () => {
    const inGold = chart.value === (gold.chart ?? "") ? gold.fault_share : null;
    const byEngine = chart.value === verdict?.chart ? verdict.ratio?.[0] : null;
    share.value = String(inGold ?? byEngine ?? "");
  };
  chart.value = chosen;
  chart.addEventListener("change", fitShare);
  fitShare();
  const form = h(
    "form.chart-form",
    h("label", "Chart", chart),
    h("label", "Camera car's fault, %", share),
    h("button.label-button.main", "Save chart"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    submit(chartLabel(form));
  });
  chart.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    if (!event.repeat) form.requestSubmit();
  });
  return form;
}

/** @param {Payload.EditableGold} gold */
export const historyList = ({ history }) =>
  h(
    "ol.label-history",
    history.map(({ at, labeler, text, undone }) =>
      h(
        "li",
        h("span.muted", `${new Date(at).toLocaleString()} · ${labeler}${undone ? " · undone" : ""} `),
        h(undone ? "del" : "span", text),
      ),
    ),
  );
