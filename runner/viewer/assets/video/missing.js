// Media that does not load says why.

import { isEmbedded, isServed, mediaFolder, mediaUrl } from "../base/data.js";
import { h } from "../base/dom.js";

/**
 * Why a frame or a video did not load, and what to do.
 * @param {string} file
 */
export async function whyMissing(file) {
  if (isEmbedded(file)) return "This page's file is damaged or cut short. Copy or write it again.";
  if (!isServed) return `Not found in the folder ${mediaFolder}, which belongs beside this page.`;
  const response = await fetch(mediaUrl(file)).catch(() => null);
  if (!response) return "cliphive no longer answers. Start it again.";
  if (response.status === 404) return "Its file has moved or changed since this page was opened.";
  if (!response.ok) return String((await response.json()).error);
  response.body?.cancel();
  return "Its file is damaged.";
}

/** @type {Map<string, string>} By file, so that drawing a page again does not try it again. */
const reasons = new Map();

/**
 * A frame's image. If that does not load, the reason takes its place.
 * @param {string} file
 * @param {string} alt
 * @returns {HTMLElement}
 */
export function image(file, alt) {
  /** @param {{ currentTarget: Element }} event */
  const onerror = async ({ currentTarget }) => {
    reasons.set(file, await whyMissing(file));
    currentTarget.replaceWith(image(file, alt));
  };
  const why = reasons.get(file);
  return why
    ? h("span.no-image", { title: why }, why)
    : h("img", { loading: "lazy", alt, onerror, src: mediaUrl(file) });
}
