// The overview: outcomes by run, the clips, and confusion matrices.

const FIRST_ROWS = 100;
const FIRST_MATRICES = 12;
const FIRST_RUNS = 4;
let allRuns = false;

function overview() {
  const runs = h(".card.runs");
  const show = (limit) =>
    fill(runs, RUNS.slice(0, limit).map(runSummary),
      RUNS.length > limit && h("button.more", { onclick: () => (allRuns = true, show(Infinity)) }, `Show all ${RUNS.length}`));
  show(allRuns || !INDEX.study || RUNS.length <= MOST_COLUMNS ? Infinity : FIRST_RUNS);
  return h(
    ".page",
    INDEX.notes.map((note) => h("p.notice", note)),
    studySection(),
    h("section", h("h2", "Runs"), runs),
    clipSection(),
    confusionSection(),
  );
}

function runSummary(run, number) {
  const standings = CLIPS.map((clip) => clip.runs[number]).filter(Boolean);
  const results = {};
  for (const standing of standings) results[resultOf(standing)] = (results[resultOf(standing)] ?? 0) + 1;
  const { verdicts, missing } = run;
  const { count: right, total, rate, ci95 } = run.accuracy;
  const blind = (accuracy, what) => h("span", { title: `What the commonest ${what} gets with no video` }, `blind ${percent(accuracy.blind)}`);
  const facts = (...parts) => h(".small.muted.facts", parts.filter(Boolean).map((part, i) => [i > 0 && " · ", part]));
  const axes = Object.entries(run.axes).map(([axis, value]) => `${axis}=${value}`);
  return h(
    ".run",
    h("", h("h3", run.label), h(".small.muted", run.condition), h(".small", axes.join(" · "))),
    h(
      "",
      h(".figure", verdicts?.total
        ? [h("b", `${verdicts.match.count} of ${verdicts.total}`), " verdicts match gold"]
        : [h("b", `${standings.filter((one) => one.end === "finished").length} of ${standings.length}`), " clips finished"]),
      verdicts && facts(
        verdicts.total && blind(verdicts, "chart"),
        verdicts.exact_ratio.total && `exact ratio ${verdicts.exact_ratio.count} of ${verdicts.exact_ratio.total} · reversed ${verdicts.reversed.count}`,
        verdicts.ratios && `mean error ${fixed(verdicts.ratio_error)} points`),
      stackedBar(results, (result) => address({ ...NO_FILTER, run: number, result })),
      run.shortlist[1] && h(".small.muted.ranked", "Shortlist has the gold chart: ", Object.entries(run.shortlist)
        .map(([top, hits], i) => [i > 0 && " · ", `top ${top} in ${hits.count} of ${hits.total} (`, blind(hits, top === "1" ? "chart" : "choice of charts"), ")"])),
    ),
    h(
      "",
      h(".figure", total
        ? [h("b", `${right} of ${total}`), ` answers correct, ${percent(rate)} `,
           h("span.muted", { title: "95% interval, clustered by clip" }, `(${percent(ci95?.[0])} to ${percent(ci95?.[1])})`)]
        : [h("b", standings.reduce((sum, one) => sum + one.answers, 0)), " answers, none with gold"]),
      facts(total && blind(run.accuracy, "answer"), missing && `${count(missing, "labelled item")} missing`),
      run.tags.total > 0 && facts(`tags correct ${run.tags.count} of ${run.tags.total}`, blind(run.tags, "tag")),
      stackedBar(total ? run.states : run.statuses),
    ),
  );
}

function stackedBar(counts, link) {
  const order = Object.keys(RESULTS);
  const rank = (name) => (order.includes(name) ? order.indexOf(name) : order.length);
  const parts = Object.entries(counts).sort(([a], [b]) => rank(a) - rank(b));
  const segment = ([name, n]) => h(`span.${tone(name)}`, { style: { flexGrow: n }, title: `${words(name)}: ${n}` });
  const entry = ([name, n]) => h(link ? "a" : "span", { href: link?.(name) }, h(`i.${tone(name)}`), `${words(name)} `, h("b", n));
  return [h(".bar", parts.map(segment)), h(".legend", parts.map(entry))];
}

function clipSection() {
  const { filter, result, cell, search } = place();
  const list = h(".card.scroll", { id: "clips" });
  const tally = h("span.muted", { id: "tally" });
  const show = (limit = FIRST_ROWS) => {
    const clips = filteredClips();
    fill(tally, clips.length === CLIPS.length ? ` ${CLIPS.length}` : ` ${clips.length} of ${CLIPS.length}`);
    fill(list, clips.length ? clipTable(clips.slice(0, limit)) : h("p.empty", "No clip passes these filters."),
      clips.length > limit && h("button.more", { onclick: () => show(Infinity) }, `Show all ${clips.length}`));
  };
  const chip = ([flag, label]) => {
    const n = CLIPS.filter((clip) => clip.flags.includes(flag)).length;
    const href = address({ ...NO_FILTER, filter: flag === filter ? null : flag });
    return n > 0 && h("a.chip", { href, "aria-current": flag === filter }, label, " ", h("b", n));
  };
  const confused = cell && CLIPS.flatMap((clip) => clip.runs[chosenRun()]?.confused ?? []).find((parts) => cellKey(...parts) === cell);
  const narrowed = confused ? `${confused[0]}: ${confused[2]} for ${confused[1]}` : result && words(result);
  const input = h("input", {
    type: "search", value: search, placeholder: "Clip, chart or fatal question", "aria-label": "Search clips",
    oninput: () => (remember({ search: input.value }), show()),
  });
  keys["/"] = () => input.focus();
  keys.ArrowRight = () => filteredClips()[0] && go(toClip(filteredClips()[0]));
  show();
  return h(
    "section",
    h("h2", "Clips", tally),
    h(".chips", { id: "filters" },
      h("a.chip", { href: address(NO_FILTER), "aria-current": !filter && !result && !cell }, "All"),
      Object.entries(FILTERS).map(chip),
      narrowed && h("a.chip", { href: address(NO_FILTER), "aria-current": true }, `${RUNS[chosenRun()].label}: ${narrowed} ×`),
      input),
    list,
  );
}

function still({ file, time }) {
  const image = h("img", { loading: "lazy", alt: `Frame at ${seconds(time)}` });
  wholeFile.then(() => (image.src = mediaUrl(file)));
  return image;
}

function clipTable(clips) {
  const hasCharts = CLIPS.some((clip) => clip.chart || clip.excluded);
  const hasFrames = CLIPS.some((clip) => clip.frame?.file);
  const tag = ([name, value, state]) => h(`span.badge.${tone(state ?? value)}`, { title: [name, state && words(state)].filter(Boolean).join(": ") }, value);
  const seen = ({ contact, weak, tags }) =>
    (contact != null || tags.length > 0) && h(".row.seen", contact != null && h("span", `contact at ${seconds(contact)}`, weak && " (weak)"), tags.map(tag));
  const ranked = ({ shortlist }, gold) => shortlist && h(".row.small.muted.ranked", "shortlist (not a verdict):", shortlist.length
    ? shortlist.map(([chart, probability]) => h("span", shortlisted(chart, gold), ` ${percent(probability)}`)) : "no chart");
  const brief = (standing) => h("td", { title: standing.fatal && `lost at ${standing.fatal}` },
    h("", (standing.state || standing.end !== "finished") && badge(resultOf(standing)), " ", reversal(standing)),
    h("span.muted", standing.total ? `${standing.correct}/${standing.total} correct` : count(standing.answers, "answer")));
  const many = RUNS.length > MOST_COLUMNS;
  const cell = (standing, gold) =>
    standing && many ? brief(standing) : standing
      ? h("td", seen(standing), badge(resultOf(standing)), " ", standing.state === "confirmed" && [standing.chart, " ", standing.ratio?.join(":")], " ",
          reversal(standing), " ",
          h("span.muted", standing.total ? `${standing.correct}/${standing.total} correct` : count(standing.answers, "answer")),
          standing.fatal && h("span.lost", `lost at ${standing.fatal}`), blamesGold(standing), ranked(standing, gold))
      : h("td.muted", MISSING);
  const row = (clip) =>
    h("tr", { onclick: (event) => event.target.closest("a") || go(toClip(clip)) },
      h("th", h("a", { href: address(toClip(clip)) }, clip.id)),
      hasFrames && h("td.still", clip.frame?.file && still(clip.frame)),
      hasCharts && h("td", clip.chart ?? MISSING, clip.excluded && h("span.muted", ` excluded: ${clip.excluded}`)),
      clip.runs.map((standing) => cell(standing, clip.chart)));
  const head = h("tr", h("th", "Clip"), hasFrames && h("th", "Frame nearest the contact"), hasCharts && h("th", "Gold"), RUNS.map((run) => h("th", run.label)));
  return h(`table.list.${many ? "many" : ""}`, h("thead", head), h("tbody", clips.map(row)));
}

function confusionSection() {
  if (!RUNS.some((run) => Object.keys(run.confusion).length)) return null;
  const errors = (matrix) =>
    Object.entries(matrix).flatMap(([gold, row]) => Object.entries(row).map(([got, n]) => (got === gold ? 0 : n))).reduce((a, b) => a + b, 0);
  const matrices = Object.entries(RUNS[chosenRun()].confusion).sort(([, a], [, b]) => errors(b) - errors(a));
  const cards = h(".matrices");
  const show = (limit) =>
    fill(cards, matrices.slice(0, limit).map(confusionMatrix),
      matrices.length > limit && h("button.more", { onclick: () => show(Infinity) }, `Show all ${matrices.length}`));
  show(FIRST_MATRICES);
  return h("section", h("h2", "Confusion", h("span.muted", " rows are gold, columns are the model; click an error for its clips")), runTabs(), cards);
}

function confusionMatrix([question, matrix]) {
  const golds = Object.keys(matrix);
  const columns = [...new Set([...golds, ...Object.values(matrix).flatMap(Object.keys)])];
  const most = Math.max(...Object.values(matrix).flatMap(Object.values));
  const cell = (gold, got) => {
    const n = own(matrix[gold], got);
    if (!n) return h("td.muted", "·");
    const href = address({ ...NO_FILTER, cell: cellKey(question, gold, got) });
    const agree = gold === got || (tone(gold) === "calm" && tone(got) === "calm");
    const colour = agree ? "good" : own(RESULTS, got) && tone(got) !== "good" ? tone(got) : "bad";
    const reveal = () => document.getElementById("filters").scrollIntoView({ block: "center" });
    const element = h(`td.heat.${colour === "plain" ? "bad" : colour}`, agree ? n : h("a", { href, onclick: reveal }, n));
    element.style.setProperty("--heat", `${Math.round(14 + (36 * n) / most)}%`);
    return element;
  };
  const text = RUNS[chosenRun()].questions.find((one) => one.id === question)?.text;
  return h(".card.matrix", h("h3", { title: text }, question), h(".scroll", h("table",
    h("tr", h("td"), columns.map((got) => h("th", h("span", got)))),
    golds.map((gold) => h("tr", h("th", gold), columns.map((got) => cell(gold, got)))))));
}
