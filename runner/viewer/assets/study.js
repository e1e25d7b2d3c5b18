// The study: each run's paired difference from the base, with its interval.

const signed = (share) => `${share < 0 ? "−" : "+"}${Math.abs(100 * share).toFixed(1)}`;

function studySection() {
  const { study } = INDEX;
  if (!study) return null;
  const measure = own(study.measures, place().measure ?? "0")?.rows ? study.measures[place().measure ?? 0] : study.measures[0];
  const tab = (one, number) => h("a.chip", { href: address({ measure: number }), "aria-current": one === measure }, one.title);
  const unfair = measure.rows.some((row) => row.claim === "unfair");
  return h(
    "section",
    h("h2", "Differences from the base", h("span.muted", " in percentage points, on what both have")),
    h(".chips", study.measures.map(tab)),
    differencePlot(measure),
    h("p.hint.small.muted",
      `The intervals are corrected for ${count(study.family, "comparison")}, and hold together 95% of the time. One that crosses zero shows no difference.`,
      unfair && " Unfair: only clips that another run lost were run again, and those can only improve. `cliphive score` gives the fair control."),
  );
}

function differencePlot({ title, rows }) {
  const reach = Math.max(0.01, ...rows.flatMap((row) => row.gap?.ci95.map(Math.abs) ?? []));
  const step = [0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5].find((one) => 2 * one >= reach);
  const at = (share) => `${50 + (25 * share) / step}%`;
  const ticks = [-2, -1, 0, 1, 2].map((n) => n * step);
  const track = (...marks) => h(".track", ticks.map((tick) => h(`i.${tick ? "tick" : "zero"}`, { style: { left: at(tick) } })), marks);
  const row = ({ run, rate, gap, claim }, number) => h(
    `.effect.${own({ higher: "good", lower: "bad", unfair: "warn" }, claim) ?? "calm"}`,
    h(".name", h("b", RUNS[run].label), h(".small.muted", rate ? `${rate.count} of ${rate.total}, ${percent(rate.rate)} · blind ${percent(rate.blind)}` : "nothing to count")),
    track(gap && [
      h("i.whisker", { style: { left: at(gap.ci95[0]), right: at(-gap.ci95[1]) } }),
      h("i.dot", { style: { left: at(gap.difference) }, title: `Right only here: ${gap.only_b}. Only in the base: ${gap.only_a}. Shared: ${gap.total}.` }),
    ]),
    h(".gap", gap
      ? [h("b", signed(gap.difference)), " ", claim && h("span.badge", claim), h(".small.muted", gap.ci95.map(signed).join(" to "))]
      : h("span.muted", number ? "nothing shared" : "base")),
  );
  const scale = h(".track", ticks.map((tick) => h("span", { style: { left: at(tick) } }, signed(tick).replace(".0", "").replace("+0", "0"))));
  return h(".card.plot", { role: "group", "aria-label": `${title}: differences from the base` }, h(".effect.scale.small.muted", scale), rows.map(row));
}
