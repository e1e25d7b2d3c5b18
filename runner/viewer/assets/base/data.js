// Where the data comes from: the server, or blocks at the end of the page's own file.

import { part } from "./dom.js";
import { onLeave } from "./keys.js";

const POLL_MS = 1000;
const FIRST_POLL_MS = 100;

/** @type {Payload.Setup} */
const SETUP = JSON.parse(part("setup").textContent);
const EMBEDDED = new Set(SETUP.embedded);
const PLACES = new Map(SETUP.update?.rows.map((row, place) => [row.id, place]));

export const isServed = !SETUP.update;
export const mediaFolder = decodeURIComponent(SETUP.folder);

/** What is known of the runs. `follow` keeps it up to date. */
export const known = {
  /** @type {Payload.Overview} */
  overview: { runs: [], study: null, gold: "", notes: [], clips: 0 },
  /** @type {Map<string, Payload.ClipRow>} */
  clips: new Map(),
  /** It is 0 until the first overview has come. */
  revision: 0,
  /** Why the page is out of date, if it is. */
  problem: "",
  /** The server has not yet caught up with the files. */
  isBehind: false,
};

/** The server refused a request, and its message says why. */
export class Refused extends Error {}

/**
 * @param {string} route
 * @param {RequestInit} [options]
 */
async function ask(route, options) {
  const response = await fetch(route, options).catch(() => {
    throw new Error("cliphive no longer answers. Start it again, and open the address that it prints.");
  });
  const body = await response.json();
  if (!response.ok) throw new Refused(body.error);
  return body;
}

/**
 * @param {string} route
 * @param {Record<string, string>} [query]
 */
export const get = (route, query) => ask(`${route}?${new URLSearchParams(query)}`);

/**
 * @param {string} route
 * @param {unknown} body
 */
export const post = (route, body) =>
  ask(route, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

/** @param {Payload.Update} update */
function apply({ revision, overview, rows, whole, problem, is_behind }) {
  if (whole) known.clips.clear();
  for (const row of rows) known.clips.set(row.id, row);
  Object.assign(known, { revision, problem, isBehind: is_behind, overview: overview ?? known.overview });
}

let wake = () => {};

/** Looks for changes now, as after a label was saved. */
export const refresh = () => wake();

/**
 * Calls `changed` once there is something to show, and after every change. It never overlaps itself.
 * @param {() => unknown} changed
 */
export async function follow(changed) {
  if (SETUP.update) {
    apply(SETUP.update);
    return changed();
  }
  addEventListener("visibilitychange", refresh);
  for (;;) {
    const { revision, problem, isBehind } = known;
    const woken = new Promise((resolve) => {
      wake = () => resolve(null);
    });
    try {
      apply(await get("update", { since: String(revision) }));
    } catch (error) {
      known.problem = /** @type {Error} */ (error).message;
    }
    if (known.revision !== revision || known.problem !== problem || known.isBehind !== isBehind) await changed();
    if (!document.hidden) setTimeout(wake, known.revision ? POLL_MS : FIRST_POLL_MS);
    await woken;
  }
}

/** Blocks and media come after the scripts in the file, so `mediaUrl` must wait for this. */
export const wholeFile = new Promise((resolve) => {
  if (document.readyState === "loading") document.addEventListener("DOMContentLoaded", resolve);
  else resolve(null);
});

/** @param {string} id */
const stored = (id) => document.getElementById(id)?.textContent ?? "";

/**
 * @param {string} base64
 * @param {string} [type]
 */
function blobOf(base64, type) {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Blob([bytes], { type });
}

/**
 * A block is JSON, or else that deflated.
 * @param {string} id
 */
async function block(id) {
  await wholeFile;
  const text = stored(id);
  if (!text) throw new Error("This file is cut short. Copy or write it again.");
  if (text.startsWith("{")) return JSON.parse(text);
  return new Response(blobOf(text).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

/**
 * @param {string} id
 * @returns {Promise<Payload.Clip>}
 */
export const loadClip = (id) => (isServed ? get("clip", { id }) : block(`clip-${PLACES.get(id)}`));

/**
 * A clip that may lack its videos, which are slow to describe.
 * @type {typeof loadClip}
 */
export const loadAnswers = (id) => (isServed ? get("answers", { id }) : loadClip(id));

/**
 * @param {number} run
 * @returns {Promise<Payload.Timeline>}
 */
export const loadTimeline = (run) => (isServed ? get("timeline", { run: String(run) }) : block(`timeline-${run}`));

/**
 * Clips that surely lack the text, from that place in the list on. In a file, any clip may have it.
 * @param {string} text
 * @param {number} from
 * @returns {Promise<Payload.Sifted>}
 */
export const loadSifted = async (text, from) =>
  isServed ? get("find", { text, from: String(from) }) : { without: [], next: null };

/** @param {string} name */
export const isEmbedded = (name) => EMBEDDED.has(name);

/** @param {string} name */
export function mediaUrl(name) {
  if (!isEmbedded(name)) return `${SETUP.folder}/${name}`;
  const base64 = stored(`media-${name}`);
  if (!name.endsWith(".mp4")) return `data:image/jpeg;base64,${base64}`;
  // Browsers seek well in a blob, and badly in a long data address.
  const url = URL.createObjectURL(blobOf(base64, "video/mp4"));
  onLeave(() => URL.revokeObjectURL(url));
  return url;
}
