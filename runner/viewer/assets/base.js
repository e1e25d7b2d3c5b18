// What every view shares: the data, the address, and a way to build elements in which data stays text.

const stored = (name) => JSON.parse(document.getElementById(name).textContent);
const INDEX = stored("index");
const RUNS = INDEX.runs;
const CLIPS = INDEX.clips;
const EMBEDDED = new Set(INDEX.embedded);
const MISSING = "–";

/** h("a.x.y", {href, onclick, style}, ...children). Falsy children other than 0 are left out. */
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.className = classes.filter(Boolean).join(" ");
  const options = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(options)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (value != null && value !== false) element.setAttribute(name, value);
  }
  return fill(element, children);
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) if (child || child === 0) element.append(child);
  return element;
}

/** A disclosure whose content is built when it is first opened. */
function folded(summary, build) {
  const details = h("details", h("summary", summary));
  details.addEventListener("toggle", () => details.append(h(".unfolded", build())), { once: true });
  return details;
}

const fixed = (value, digits = 1) => (Number.isFinite(value) ? value.toFixed(digits) : MISSING);
const seconds = (value, digits = 1) => (Number.isFinite(value) ? `${value.toFixed(digits)} s` : MISSING);
const percent = (value) => (Number.isFinite(value) ? `${(100 * value).toFixed(0)}%` : MISSING);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const said = (answer) => answer.value ?? answer.status;
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);

// Each name that records use for a result: its words on the page, and its colour.
const RESULTS = {
  match: ["match", "good"],
  misjudgement: ["misjudgement", "bad"],
  reserved: ["reserved", "calm"],
  zero_candidates: ["zero candidates", "warn"],
  scope_error: ["scope error", "odd"],
  correct: ["correct", "good"],
  wrong: ["wrong", "bad"],
  missed: ["missed", "calm"],
  unfounded: ["unfounded", "warn"],
  format_error: ["format error", "odd"],
  truncated: ["truncated", "odd"],
  provider_fail: ["call failed", "void"],
  observed: ["observed", "plain"],
  none: ["no candidates", "plain"],
  failed: ["failed", "void"],
  unreadable: ["unreadable", "void"],
  set_aside: ["set aside", "void"],
  unfinished: ["unfinished", "void"],
  omitted: ["omitted", "void"],
  excluded: ["excluded", "void"],
  ...Object.fromEntries(["unknown", "occluded", "off_screen", "not_applicable"].map((name) => [name, [name, "calm"]])),
};
const words = (name) => (own(RESULTS, name)?.[0] ?? name).replaceAll("_", " ");
const tone = (name) => own(RESULTS, name)?.[1] ?? "plain";
const badge = (name) => h(`span.badge.${tone(name)}`, words(name));

/** A clip's outcome against gold; without gold, the engine's state; without an engine, how it ended. */
const resultOf = (standing) => standing.outcome ?? (standing.excluded && standing.state ? "excluded" : standing.state) ?? standing.end;
const reversal = (standing) => standing.reversed && h("span.badge.bad", "parties reversed");
const shortlisted = (chart, gold) => (chart === gold ? h("u", { title: "The gold chart" }, chart) : chart);
const blamesGold = (standing) => standing.cause === "gold_or_rules" && h("span.lost", "check the gold or the rules");

const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

function address(changes) {
  const kept = Object.entries({ ...place(), ...changes }).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(kept)}`;
}

const go = (changes) => (location.hash = address(changes));
const remember = (changes) => history.replaceState(null, "", address(changes));
const toClip = (clip) => ({ clip: clip.id, view: null, t: null });

const FILTERS = {
  disagree: "Runs disagree",
  verdicts: "Verdicts differ",
  lost: "Lost by an answer",
  reversed: "Parties reversed",
  wrong: "Wrong answer",
  format: "Format error",
  rule: "Rule fired",
  unfinished: "Unfinished",
  excluded: "Excluded",
};
const NO_FILTER = { filter: null, result: null, cell: null };
const cellKey = (...parts) => JSON.stringify(parts);
const chosenRun = () => (own(RUNS, place().run ?? "0")?.label === undefined ? 0 : Number(place().run ?? 0));

/** The clips that the address's filters leave. Arrow keys move among these. */
function filteredClips() {
  const { filter, result, cell, search = "" } = place();
  const run = chosenRun();
  const sought = search.normalize("NFC").trim().toLowerCase();
  return CLIPS.filter((clip) => {
    const standing = clip.runs[run];
    const names = [clip.id, clip.chart, ...clip.runs.flatMap((one) => [one?.chart, one?.fatal])];
    return (
      (!filter || clip.flags.includes(filter)) &&
      (!result || (standing && resultOf(standing) === result)) &&
      (!cell || standing?.confused.some((parts) => cellKey(...parts) === cell)) &&
      (!sought || names.some((name) => name?.toLowerCase().includes(sought)))
    );
  });
}

function runTabs(eligible = () => true) {
  const tab = (run, number) =>
    eligible(run) &&
    h("a.chip", { href: address({ run: number, cell: null, result: null }), "aria-current": number === chosenRun() }, run.label);
  return RUNS.length > 1 && h(".chips", RUNS.map(tab));
}

// What the view on screen has lent out, such as a video's address, to be given back when it leaves.
const cleanUps = [];
// Keys that the view on screen answers to.
let keys = {};

function blobOf(base64, type) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Blob([bytes], { type });
}

/** Blocks and media come after this script in the file. */
const wholeFile = new Promise((done) => (document.readyState === "loading" ? document.addEventListener("DOMContentLoaded", done) : done()));

/** A block of data. A string is the block, deflated. */
async function block(name) {
  await wholeFile;
  const data = stored(name);
  return typeof data === "string" ? new Response(blobOf(data).stream().pipeThrough(new DecompressionStream("deflate"))).json() : data;
}

function mediaUrl(name) {
  if (!EMBEDDED.has(name)) return `${INDEX.folder}/${name}`;
  const base64 = document.getElementById(`media-${name}`).textContent;
  if (!name.endsWith(".mp4")) return `data:image/jpeg;base64,${base64}`;
  // Browsers seek well in a blob, and badly in a long data address.
  const url = URL.createObjectURL(blobOf(base64, "video/mp4"));
  cleanUps.push(() => URL.revokeObjectURL(url));
  return url;
}
