// What the label page and the viewer's corrections share.

import { get, post } from "./data.js";
import { h } from "./dom.js";

/**
 * @param {string} clip
 * @returns {Promise<Payload.Sheet>}
 */
export async function loadSheet(clip) {
  /** @type {Payload.Sheet | Payload.Refusal} */
  const reply = await get("labels", { clip });
  if ("refusal" in reply) throw new Error(reply.refusal);
  return reply;
}

/**
 * Saves a label, or with none undoes the last. Even if that is refused, it gives the gold as it stands.
 * @param {Payload.Sheet} seen
 * @param {object} [label]
 * @returns {Promise<{ sheet: Payload.Sheet, told: string, failed: boolean }>}
 */
export async function save(seen, label) {
  const { clip, version, history, labeler } = seen;
  try {
    const sheet = await post(label ? "labels/change" : "labels/undo", { clip, version, label });
    const undone = history.find((past) => past.labeler === labeler && !past.undone);
    return { sheet, told: label ? `Saved ${sheet.history[0].text}.` : `Undid ${undone?.text}.`, failed: false };
  } catch (error) {
    const sheet = await loadSheet(clip).catch(() => seen);
    return { sheet, told: /** @type {Error} */ (error).message, failed: true };
  }
}

/**
 * @param {Payload.Line} line
 * @param {string | null} value An option, an abstention, or null to take the answer out of gold.
 */
export const answerLabel = (line, value, evidence = line.evidence) => ({
  type: "answer",
  question_id: line.question,
  party: line.party,
  value,
  evidence_start: evidence && Math.max(evidence.start, 0),
  evidence_end: evidence && Math.max(evidence.end, 0),
});

/** @param {number} time */
export const toMillisecond = (time) => Math.round(time * 1000) / 1000;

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
 * It starts at the engine's chart while gold needs one, and else at gold's.
 * @param {Payload.Sheet} sheet
 * @param {(label: object) => unknown} submit
 */
export function chartForm(sheet, submit) {
  const { verdict } = sheet;
  const chosen = (sheet.needs_chart && verdict ? verdict.chart : sheet.chart) ?? "";
  const options = Object.entries(sheet.charts).map(([value, title]) => h("option", { value }, `${value} ${title}`));
  const chart = h("select", { name: "chart" }, h("option", { value: "" }, "no chart"), options);
  const share = h("input", { name: "share", type: "number", min: 0, max: 100 });
  // One chart's share must not stay on as another's.
  const fitShare = () => {
    const golds = chart.value === (sheet.chart ?? "") ? sheet.fault_share : null;
    const engines = chart.value === verdict?.chart ? verdict.ratio?.[0] : null;
    share.value = String(golds ?? engines ?? "");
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
    form.requestSubmit();
  });
  return form;
}

/** @param {Payload.Sheet} sheet */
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
