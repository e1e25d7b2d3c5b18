// A clip's page: a column for each run and a row for each item, so that answers to one question line up.

const MOST_COLUMNS = 7;
const MOST_CANDIDATES = 12;
let promptTexts = null;

const FIRST_CHARTS = 3;
const answersOf = (run) => [...run.tags, ...run.turns, ...run.further];
const itemKey = (item) => JSON.stringify([item.question, item.party ?? null]);

function shownRuns() {
  const all = RUNS.map((_, number) => number);
  const chosen = (place().runs ?? "").split(",");
  const shown = all.filter((number) => chosen.includes(String(number)));
  return (shown.length ? shown : all).slice(0, MOST_COLUMNS);
}

async function loadClip(clip) {
  promptTexts ??= await block("texts");
  return block(`clip-${CLIPS.indexOf(clip)}`);
}

function clipPage(clip, data) {
  const shown = shownRuns();
  const { screen, sent, seek } = stage(data, shown);
  const at = (time, label = seconds(time)) => h("button.time", { onclick: () => seek(time), title: "Seek the video" }, label);
  const context = { data, at, span: (span) => span && at(span.start, `${fixed(span.start)}–${seconds(span.end)}`) };
  const cells = (build) => shown.map((number) => (data.runs[number] ? build(data.runs[number], number) : h(".cell.absent", "not in this run")));
  const row = (head, build) => [h(".question", h(".row", head)), cells(build)];

  const items = new Map();
  for (const kind of ["tags", "turns", "further"])
    for (const number of shown)
      for (const { answer } of data.runs[number]?.[kind] ?? [])
        if (!items.has(itemKey(answer))) items.set(itemKey(answer), [answer, questionOf(data, number, answer)]);
  const any = (test) => shown.some((number) => data.runs[number] && test(data.runs[number]));
  const grid = h(".grid", { style: { gridTemplateColumns: `repeat(${shown.length}, minmax(0, 1fr))`, minWidth: `${shown.length * 215}px` } },
    shown.map((number) => verdictCell(clip.runs[number], data.runs[number], number)),
    any((run) => run.end?.shortlist) && row([h("b", "Shortlist"), h("span.small.muted", "the likeliest charts, for a person to check; not a verdict")],
      (run) => shortlistCell(run, data.gold?.chart)),
    any((run) => run.jolt) && row([h("b", "Contact, from the camera's jolt"), data.gold?.scene?.contact_t != null && h("span.truth", "gold ", at(data.gold.scene.contact_t))],
      ({ jolt }) => jolt ? h(".cell", h(".row", at(jolt.time), h("span.small.muted", `strength ${fixed(jolt.strength)}`), jolt.weak && h("span.badge.warn", "weak: may be no contact"))) : h(".cell.absent", "not sought")),
    any((run) => run.scene) && row([h("b", "Scene table"), data.gold?.scene && h("span.truth", "gold ", sceneFacts(data.gold.scene, at))], (run) => sceneCell(run, context)),
    [...items].map(([key, [item, question]]) => row(questionHead(item, question, context), (run, number) => {
      const turn = answersOf(run).find((one) => itemKey(one.answer) === key);
      return turn ? turnCell(turn, number, context) : h(".cell.absent", "not asked");
    })),
    any((run) => otherCalls(run).length || run.failures.length) && row(h("b", "Other calls and failures"), leftoversCell));
  keys.f = () => grid.querySelector(".fatal")?.scrollIntoView({ block: "center" });
  return h(".clip", h("aside", screen, goldCard(data), sent), h(".turns", runToggles(shown), h(".scroll", grid)));
}

const questionOf = (data, number, item) => [...data.runs[number].questions, ...RUNS[number].questions].find((one) => one.id === item.question);
const labelOf = (question, answer) => question?.options.find((option) => option.code === answer.value)?.label;

function runToggles(shown) {
  const toggle = (run, number) => {
    const next = shown.includes(number) ? shown.filter((one) => one !== number) : [...shown.slice(0, MOST_COLUMNS - 1), number];
    return h("a.chip", { href: address({ runs: next.join(",") }), "aria-current": shown.includes(number) }, run.label);
  };
  return RUNS.length > 2 && h(".chips", RUNS.map(toggle));
}

function goldCard({ gold, same_file }) {
  const facts = gold && [
    gold.chart && h("b.chart", gold.chart),
    gold.fault_share != null && h("span", `camera car ${gold.fault_share}% at fault`),
    gold.equivalent_charts.length > 0 && h("span.muted", `equivalent to ${gold.equivalent_charts.join(", ")}`),
    gold.excluded && h("span.badge.void", `excluded: ${gold.excluded}`),
  ].filter(Boolean);
  return [
    !same_file && h("p.notice", "The runs saw different files under this id."),
    (facts?.length > 0 || gold?.remark) &&
      h(".card.gold-card", h(".row", h("h3", gold.reviewed ? "Reviewed gold" : "Gold"), facts), gold.remark && h("p", gold.remark)),
  ];
}

function verdictCell(standing, run, number) {
  const verdict = run?.end?.verdict;
  const fatal = run?.turns.find((turn) => turn.fatal);
  const jump = () => document.querySelector(`[data-fatal="${number}"]`).scrollIntoView({ block: "center" });
  return h(".cell.head", h("h3", RUNS[number].label), standing && [
    h(".row", badge(resultOf(standing)), verdict?.chart && h("b", verdict.chart), verdict?.ratio && h("span", verdict.ratio.join(":")), reversal(standing),
      verdict?.state === "leading" && h("span.muted", "leading")),
    h(".row.small", standing.total > 0 && h("span.muted", `${standing.correct} of ${standing.total} correct`),
      fatal && h("button.lost", { onclick: jump }, `lost at turn ${fatal.turn + 1}`), blamesGold(standing)),
    run.error && h("p.error", run.error),
  ]);
}

function shortlistCell({ end, basis }, gold) {
  if (!end?.shortlist) return h(".cell.absent", "none");
  const { charts, out_of_scope } = end.shortlist;
  const name = (step) => h("code", step.question, step.party && ` · ${step.party}`);
  const steps = (title, list) => list.length > 0 && [h("h4", title), list.map((step) => h(".small", name(step), ` ${step.value}`))];
  const entry = ({ chart, ratio, probability, rests_on = [], overrules = [], assumes = [] }) => h(".entry",
    h(".row", h("meter", { value: probability }), h("span", percent(probability)), h("span", shortlisted(chart, gold)), ratio && h("span.muted", ratio.join(":"))),
    overrules.map((step) => h(".small.muted", "if ", name(step), ` is ${step.value}, not ${step.answered}`)),
    folded(`rests on ${count(rests_on.length, "answer")}${assumes.length ? `, assumes ${assumes.length}` : ""}`,
      () => [steps("answered", rests_on), steps("assumed", assumes)]));
  return h(".cell.shortlist",
    charts.length ? charts.slice(0, FIRST_CHARTS).map(entry) : h(".absent", "No chart was reached."),
    charts.length > FIRST_CHARTS && folded(`${charts.length - FIRST_CHARTS} more`, () => charts.slice(FIRST_CHARTS).map(entry)),
    h(".small.muted", `Shares assume that some chart holds; out of scope: ${percent(out_of_scope)}. Ranked from ${basis}.`));
}

function questionHead(item, question, { data, span }) {
  const gold = data.gold?.answers.find((row) => itemKey(row) === itemKey(item));
  return [
    h("b", (item.party && question?.[`text_${item.party}`]) || question?.text || item.question),
    h("code.muted", item.question, item.party && ` · ${item.party}`),
    gold && h("span.truth", { title: labelOf(question, gold) }, "gold ", h("b", said(gold)), " ", question?.clip && labelOf(question, gold), span(gold.evidence)),
  ];
}

function turnCell({ turn, answer, before, after, state, fatal }, number, context) {
  const run = context.data.runs[number];
  const question = questionOf(context.data, number, answer);
  const votes = answer.votes ?? [];
  const calls = [...new Set(votes.map((vote) => vote.call))].map((key) => own(run.calls, key)).filter(Boolean);
  const loose = votes.some((vote) => vote.parse === "loose");
  const colour = state ? tone(state) : answer.value == null ? tone(answer.status) : "plain";
  const label = labelOf(question, answer);
  return h(`.cell${fatal ? ".fatal" : ""}`, { "data-fatal": fatal && number },
    fatal && h(".flag", "Fatal: this answer lost the clip"),
    h(".row",
      h(`span.badge.answer.${colour}${loose ? ".loose" : ""}`, { title: loose && "Read only by tolerant parsing" }, said(answer)),
      state && state !== answer.status && h(`span.small.state.${colour}`, words(state)),
      context.span(answer.evidence)),
    label && label !== answer.value && h(".small.muted", label),
    votes.length > 1 && h(".small.votes", answer.probabilities ? "By order: " : "Votes: ", tallied(votes.map(said))),
    answer.probabilities && h(".small.votes", Object.entries(answer.probabilities).sort(([, a], [, b]) => b - a).slice(0, 4)
      .map(([name, p]) => `${name} ${percent(p)}`).join(", ")),
    answer.reason && h("p.reason", answer.reason),
    answer.demoted_from != null && h("p.finding", `The model said ${answer.demoted_from}.`),
    findings(answer.findings),
    after && candidates(before, after, context.data.gold?.chart),
    h(".foot", calls.length > 0 && folded("Prompt and reply", () => exchange(calls)),
      h("span.small.muted", turn === undefined ? (answer.asked_by === "tag" ? "tag" : "for the shortlist") : `turn ${turn + 1}`, calls.length > 0 && ` · ${seconds(Math.max(...calls.map((call) => call.seconds ?? NaN)))}`)));
}

const tallied = (names) => [...new Set(names)].map((name) => `${name} ×${names.filter((one) => one === name).length}`).join(", ");
const findings = (list) => (list ?? []).map((one) => h("p.finding", h("b", `${one.rule} ${one.action === "demote" ? "demoted it" : "flagged it"}`), `: ${one.detail}`));

function candidates(before, after, gold) {
  const left = after.candidates ?? [];
  const chart = (name) => h(`${left.includes(name) ? "span" : "del"}${name === gold ? ".wanted" : ""}`, { title: name === gold && "The gold chart" }, name);
  const all = [...new Set([...before, ...left])];
  const summary = [before.length > 0 && `${before.length} → `, count(left.length, "candidate"), after.state !== "open" && after.state !== "none" && `, ${words(after.state)}`];
  const changed = all.length > left.length;
  return changed && all.length <= MOST_CANDIDATES
    ? h(".small", h("span.muted", summary), h(".charts", all.map(chart)))
    : folded(summary, () => h(".charts.small", all.map(chart)));
}

function sceneFacts(table, at) {
  const lane = table.ego_lane != null && `lane ${table.ego_lane}${table.lane_count != null ? ` of ${table.lane_count}` : ""}`;
  const facts = [lane, table.heading_rel, table.ego_motion, ...(table.camera_events ?? [])].filter(Boolean);
  return [table.contact_t != null && ["contact ", at(table.contact_t), facts.length > 0 && " · "], facts.join(" · ")];
}

function sceneCell(run, { at }) {
  if (!run.scene) return h(".cell.absent", "none");
  const { table, parse, call } = run.scene;
  const entity = (one) => h(".small", h("code", one.id), one.id === table.counterpart && " (counterpart)", " ", one.descriptor);
  return h(".cell",
    table ? [h(".reason", sceneFacts(table, at)), (table.entities ?? []).map(entity)] : h("p.finding", `No usable table (${words(parse)}).`),
    findings(run.scene.findings),
    own(run.calls, call) && folded("Prompt and reply", () => exchange([run.calls[call]])));
}

function otherCalls(run) {
  const used = new Set([run.scene?.call, ...answersOf(run).flatMap((turn) => (turn.answer.votes ?? []).map((vote) => vote.call))]);
  return Object.entries(run.calls).filter(([key]) => !used.has(key)).map(([, call]) => call);
}

function leftoversCell(run) {
  const others = otherCalls(run);
  const title = (call) => [call.purpose === "predicate" ? "unused" : words(call.purpose), call.item?.question, call.item?.party].filter(Boolean).join(" · ");
  const failure = (one) =>
    h("p.error", `${one.phase}, attempt ${one.attempt ?? 1}: ${one.causes.join(" ← ")}`, one.retry_in != null && ` Retried after ${seconds(one.retry_in)}.`);
  return h(".cell",
    others.length > 0 && folded(count(others.length, "other call"), () => others.map((call) => folded(title(call), () => exchange([call])))),
    run.failures.length > 0 && folded(count(run.failures.length, "failure"), () => run.failures.map(failure)));
}

/** The calls' replies, then what was sent. Samples of one prompt show it once. */
function exchange(calls) {
  // A frame's time label stays on the line of its frame.
  const part = (number, i, parts) =>
    number === null ? h("span.media", "media") : h(parts[i + 1] === null ? "span" : "span.part", promptTexts[number]);
  const prompts = [...new Map(calls.map((call) => [JSON.stringify(call.sent), call.sent])).values()];
  const replies = calls.map((call, i) => {
    const { reply, usage } = call;
    const facts = [
      `finish ${reply.finish_reason ?? "stop"}`, `seed ${call.seed}`, `temperature ${call.temperature ?? MISSING}`,
      call.constrained ? "constrained" : "unconstrained",
      usage?.prompt_tokens != null && `${usage.prompt_tokens} tokens in (${usage.cached_tokens ?? MISSING} cached), ${usage.completion_tokens ?? MISSING} out`,
      call.attempts > 1 && count(call.attempts, "attempt"), call.reused && `reused from ${call.reused}`,
    ];
    return [
      reply.reasoning && [h("h4", "reasoning"), h("pre", reply.reasoning)],
      h("h4", calls.length > 1 ? `reply ${i + 1}` : "reply"), h("pre.reply", reply.text),
      h("p.small.muted", facts.filter(Boolean).join(" · ")),
    ];
  });
  return [replies, prompts.flat().map(([role, parts]) => [h("h4", `sent as ${role}`), h("pre", parts.map(part))])];
}
