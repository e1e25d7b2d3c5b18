// A run's calls over time, a lane for each clip. It is a canvas, since a run has tens of thousands.

const PLOT = { left: 96, right: 12, axis: 24, load: 70, gap: 18, lanes: 500 };

const loadTimeline = () => block(`timeline-${RUNS[chosenRun()].timeline ? chosenRun() : RUNS.findIndex((one) => one.timeline)}`);

function timelinePage(data) {
  const bars = data.bars.map(([start, before, length, after, kind, clip, label]) => (
    { start, before, length, after, kind, clip, label, sent: start + before, end: start + before + length + after }));
  const of = (kind) => bars.filter((bar) => bar.kind === kind);
  const median = (values) => values.sort((a, b) => a - b)[values.length >> 1];
  const load = inFlight(bars);
  const figures = [
    [of("call").length, "requests"],
    [seconds(data.seconds), data.cuts.length ? "without idle gaps" : "in all"],
    [load.peak, "in flight at most"],
    [seconds(median(of("call").map((bar) => bar.length)), 2), "median at the server"],
    [seconds(median(of("call").map((bar) => bar.before)), 2), "median in our queue"],
    [of("failure").length, of("failure").length === 1 ? "failure" : "failures"],
  ];
  const canvas = h("canvas", { role: "img", "aria-label": "Calls over time" });
  const hint = h(".hint.small.muted", "Point at a bar for its details; click for its clip.");
  const lanes = layOut(bars.filter((bar) => bar.kind !== "event"));
  let scale = 1;
  const draw = () => canvas.isConnected && (scale = drawTimeline(canvas, data, lanes, load, of("event")));
  const barAt = ({ offsetX, offsetY }) => {
    const time = (offsetX - PLOT.left) / scale;
    const near = (bar) => time >= bar.start - 2 / scale && time <= bar.end + 2 / scale;
    return bars.find((bar) => near(bar) && (bar.kind === "event" ? offsetY < lanes.top : offsetY >= bar.y - 1 && offsetY <= bar.y + lanes.unit + 1));
  };
  canvas.onmousemove = (event) => {
    const bar = barAt(event);
    canvas.style.cursor = bar?.clip != null ? "pointer" : "";
    if (bar) fill(hint, describe(bar));
  };
  canvas.onclick = (event) => CLIPS[barAt(event)?.clip] && go(toClip(CLIPS[barAt(event).clip]));
  const sizes = new ResizeObserver(() => requestAnimationFrame(draw));
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  sizes.observe(document.body);
  scheme.addEventListener("change", draw);
  cleanUps.push(() => (sizes.disconnect(), scheme.removeEventListener("change", draw)));
  const legend = [["void", "waiting in our queue"], ["plain", "at the server"], ["bad", "failed attempt"], ["warn", "pause before a retry"], ["odd", "event"]];
  return h(".page", h("section", h("h2", "Timeline"), runTabs((one) => one.timeline),
    h(".card.padded",
      h(".figures", figures.map(([value, name]) => h(".figure", h("b", value), ` ${name}`))),
      h(".legend", legend.map(([colour, name]) => h("span", h(`i.${colour}`), name))), hint, canvas),
    folded(count(of("event").length + data.cuts.length, "event"), () => [
      of("event").map((bar) => h(".small", describe(bar))),
      data.cuts.map(([time, idle]) => h(".small", `${seconds(time)}: ${seconds(idle, 0)} of idle time left out`)),
    ])));
}

function describe(bar) {
  if (bar.kind === "event") return `${seconds(bar.start)}: ${words(bar.label)}`;
  const what = bar.kind === "call"
    ? `waited ${seconds(bar.before, 2)}, ran ${seconds(bar.length, 2)}`
    : `failed after ${seconds(bar.length, 2)}${bar.after ? `, paused ${seconds(bar.after, 2)}` : ""}`;
  return `${seconds(bar.start)}: ${CLIPS[bar.clip]?.id ?? "the run"} · ${bar.label} · ${what}`;
}

function inFlight(bars) {
  const changes = bars.filter((bar) => bar.length > 0).flatMap((bar) => [[bar.sent, 1], [bar.sent + bar.length, -1]]);
  let level = 0;
  const steps = changes.sort((a, b) => a[0] - b[0] || a[1] - b[1]).map(([time, change]) => [time, (level += change)]);
  return { steps, peak: steps.reduce((peak, [, n]) => Math.max(peak, n), 0) };
}

/** Give each bar its y. Calls of one clip that overlap take a row each. */
function layOut(bars) {
  const lanes = new Map();
  for (const bar of bars) {
    if (!lanes.has(bar.clip)) lanes.set(bar.clip, { clip: bar.clip, ends: [], bars: [] });
    const lane = lanes.get(bar.clip);
    const free = lane.ends.findIndex((end) => end <= bar.start + 0.001);
    bar.row = free < 0 ? lane.ends.length : free;
    lane.ends[bar.row] = bar.end;
    lane.bars.push(bar);
  }
  const list = [...lanes.values()];
  const unit = Math.min(12, PLOT.lanes / list.reduce((rows, lane) => rows + lane.ends.length + 1, 0));
  const top = PLOT.axis + PLOT.load + PLOT.gap;
  let y = top;
  for (const lane of list) {
    Object.assign(lane, { y, height: (lane.ends.length + 1) * unit });
    for (const bar of lane.bars) bar.y = y + (bar.row + 0.5) * unit;
    y += lane.height;
  }
  return { list, unit, top, bottom: y };
}

/** Returns pixels a second. */
function drawTimeline(canvas, data, lanes, load, events) {
  const width = canvas.clientWidth;
  const height = Math.ceil(lanes.bottom + 6);
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  canvas.style.height = `${height}px`;
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const colours = Object.fromEntries(["line", "muted", "wash", "plain", "void", "bad", "warn", "odd"].map((name) => [name, style.getPropertyValue(`--${name}`)]));
  const paint = (colour, ...rectangle) => ((pen.fillStyle = colours[colour]), pen.fillRect(...rectangle));
  const write = (text, left, top) => ((pen.fillStyle = colours.muted), pen.fillText(text, left, top));
  const total = Math.max(data.seconds, 0.001);
  const scale = (width - PLOT.left - PLOT.right) / total;
  const x = (time) => PLOT.left + time * scale;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = `11px ${style.fontFamily}`;
  pen.textBaseline = "middle";

  lanes.list.forEach((lane, i) => {
    if (lane.height < 10) return;
    const name = CLIPS[lane.clip]?.id ?? "the run";
    if (i % 2 === 0) paint("wash", 0, lane.y, width, lane.height);
    write(name.length > 13 ? `…${name.slice(-12)}` : name, 4, lane.y + lane.height / 2);
  });
  const power = 10 ** Math.floor(Math.log10(70 / Math.abs(scale)));
  const step = [1, 2, 5, 10].map((n) => n * power).find((one) => one * scale >= 70) ?? Infinity;
  for (let time = 0; time <= total; time += step) {
    paint("line", x(time), PLOT.axis - 6, 1, height);
    write(`${+time.toPrecision(6)} s`, x(time) - 4, 8);
  }
  const floor = PLOT.axis + PLOT.load;
  pen.beginPath();
  let level = floor;
  for (const [time, n] of load.steps) {
    pen.lineTo(x(time), level);
    pen.lineTo(x(time), (level = floor - (PLOT.load * n) / load.peak));
  }
  pen.fillStyle = colours.plain;
  pen.globalAlpha = 0.45;
  pen.fill();
  pen.globalAlpha = 1;
  write(`in flight, 0–${load.peak}`, 4, floor - PLOT.load / 2);
  for (const time of [...events.map((bar) => bar.start), ...data.cuts.map(([at]) => at)]) paint("odd", x(time), PLOT.axis - 6, 1.5, PLOT.load + 12);
  const thick = lanes.unit > 3 ? lanes.unit - 1 : Math.max(lanes.unit, 0.5);
  for (const bar of lanes.list.flatMap((lane) => lane.bars)) {
    paint("void", x(bar.start), bar.y + thick / 3, bar.before * scale, thick / 3);
    paint("warn", x(bar.sent + bar.length), bar.y, bar.after * scale, thick);
    if (bar.kind === "call") paint("plain", x(bar.sent), bar.y, Math.max(bar.length * scale - 1, 1), thick);
    else paint("bad", x(bar.sent), bar.y, Math.max(bar.length * scale, 2), Math.max(thick, 2));
  }
  return scale;
}
