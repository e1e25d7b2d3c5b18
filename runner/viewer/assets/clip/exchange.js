// A cell's replies and prompts. They open below its row at full width, and can be enlarged and copied.

import { place, remember } from "../base/address.js";
import { h, own } from "../base/dom.js";
import { foldButton, isOpen } from "../base/folds.js";
import { redraw } from "../base/patch.js";
import { reveal } from "../base/position.js";
import { runName } from "../base/results.js";
import { count, dotted, MISSING, said } from "../base/words.js";
import { marked } from "../search/hits.js";
import { choose } from "./cell.js";

const MARGIN_PX = 28;
/** @typedef {import("./cell.js").At} At */
/** @typedef {import("../base/dom.js").Child} Child */

/** @param {Payload.Call} call */
export const isEmpty = (call) => !call.reply.text.trim();

/** The fold that the reader has just opened, which is to be brought into sight. */
let justOpened = "";

/**
 * @param {At} at
 * @param {Payload.Call[]} calls
 * @param {Child} label
 */
export const exchangeButton = (at, calls, label = "Prompt and reply", name = at.name) =>
  calls.length > 0 &&
  foldButton(name, label, () => {
    justOpened = name;
    choose(at, calls);
  });

/**
 * @param {At} at
 * @param {Payload.Call[]} calls
 * @param {{ name?: string, title?: Child, question?: string, votes?: Payload.Reading[] }} [about]
 */
export function exchange(at, calls, { name = at.name, title = "prompt and reply", question = "", votes = [] } = {}) {
  if (!calls.length || !isOpen(name)) return null;
  // Samples of one prompt show it once.
  const prompts = [...new Map(calls.map(({ sent }) => [JSON.stringify(sent), sent])).values()];
  /** @param {Node} button */
  const content = (button) => [
    h(".row.title", h("h3", runName(at.number)), h("span.small.muted", title), button),
    h(
      ".replies",
      calls.map((call, i) =>
        reply(
          call,
          calls.length > 1 ? `reply ${i + 1}` : "reply",
          votes.find((vote) => own(at.run.calls, vote.call ?? "") === call),
        ),
      ),
    ),
    h(
      ".prompts",
      prompts.map((sent, i) =>
        prompt(sent, prompts.length > 1 ? `prompt ${i + 1}` : "prompt", at.page.clip.texts, question),
      ),
    ),
  ];
  /** @param {string | null} large */
  const resize = (large) => () => {
    remember({ large });
    redraw();
  };
  /** @param {{ target: Element }} event */
  const close = ({ target }) => target.closest("dialog")?.close();
  return h(
    ".exchange",
    { "data-key": `${name} exchange`, "data-fold": name },
    content(h("button.tool.end", { onclick: resize(name) }, "Enlarge")),
    place().large === name &&
      h(
        "dialog.large",
        { "aria-label": "Prompt and reply", onclose: resize(null) },
        content(h("button.tool.end", { onclick: close }, "Close")),
      ),
  );
}

/**
 * A text under its heading, with a button that copies it.
 * @param {string} heading
 * @param {string} text
 * @param {HTMLElement} shown
 */
function copyable(heading, text, shown) {
  /** @param {{ currentTarget: HTMLElement }} event */
  const onclick = async ({ currentTarget: button }) => {
    // The clipboard is closed to some pages, and the text is then selected for the reader to copy.
    try {
      await navigator.clipboard.writeText(text);
      button.textContent = "Copied";
    } catch {
      getSelection()?.selectAllChildren(button.parentElement?.nextElementSibling ?? button);
      button.textContent = "Selected";
    }
  };
  return [
    h(".row.heading", h("h4", heading), h("button.tool.end", { onclick, "aria-label": `Copy the ${heading}` }, "Copy")),
    shown,
  ];
}

/**
 * @param {Payload.Call} call
 * @param {string} heading
 * @param {Payload.Reading | undefined} vote What was read from it.
 */
function reply(call, heading, vote) {
  const {
    reply: { text, reasoning, refusal, finish_reason = "stop" },
    usage,
  } = call;
  const facts = dotted(
    `finish ${finish_reason}`,
    `seed ${call.seed}`,
    `temperature ${call.temperature}`,
    call.constrained ? "constrained" : "unconstrained",
    usage?.prompt_tokens != null &&
      `${usage.prompt_tokens} tokens in (${usage.cached_tokens ?? MISSING} cached), ${usage.completion_tokens ?? MISSING} out`,
    call.attempts > 1 && count(call.attempts, "attempt"),
    call.reused && `reused from ${call.reused}`,
  );
  return h(
    ".sample",
    reasoning && copyable("reasoning", reasoning, h("pre.reasoning", marked(reasoning))),
    isEmpty(call)
      ? [h(".row.heading", h("h4", heading)), h("p.reply.finding", "The reply was empty.")]
      : copyable(heading, text, h("pre.reply", marked(text))),
    refusal && h("p.finding", "Refused: ", marked(refusal)),
    vote && h("p.vote.small", "Read as ", h("b", marked(said(vote))), vote.reason && [": ", marked(vote.reason)]),
    h("p.small.muted", facts),
  );
}

/**
 * @param {Payload.Call["sent"]} sent
 * @param {string} heading
 * @param {string[]} texts
 * @param {string} question
 */
function prompt(sent, heading, texts, question) {
  const all = sent.flatMap(([, parts]) => parts).filter((part) => part !== null);
  const asking = all.findLast((part) => question && texts[part]?.includes(question)) ?? all.at(-1);
  /** @type {(part: number | null, i: number, parts: (number | null)[]) => Node} */
  const shown = (part, i, parts) => {
    if (part === null) return h("span.media", "media");
    const text = texts[part] ?? "";
    const start = part === asking && question ? text.indexOf(question) : -1;
    // A frame's time label stays on the line of its frame.
    const tag = parts[i + 1] === null ? "span" : "span.part";
    if (start < 0) return h(`${tag}${part === asking ? ".task" : ""}`, text);
    return h(tag, text.slice(0, start), h("b.task.asked", question), text.slice(start + question.length));
  };
  const plain = sent.map(([role, parts]) =>
    [`[${role}]`, ...parts.map((part) => (part === null ? "[media]" : texts[part]))].join("\n"),
  );
  return copyable(
    heading,
    plain.join("\n\n"),
    h(
      "pre.prompt",
      sent.map(([role, parts]) => [h("span.role", `sent as ${role}`), parts.map(shown)]),
    ),
  );
}

/** @type {WeakSet<Element>} */
const scrolled = new WeakSet();

/** Finishes what was newly drawn: opens the enlarged exchange, and scrolls each text to its match or question. */
export function enlargeAndScroll() {
  const large = document.querySelector("dialog.large");
  if (large instanceof HTMLDialogElement && !large.open) large.showModal();
  for (const box of document.querySelectorAll(".exchange pre")) {
    const target = !scrolled.has(box) && box.querySelector("mark, .task");
    if (target) box.scrollTop += target.getBoundingClientRect().top - box.getBoundingClientRect().top - MARGIN_PX;
    scrolled.add(box);
  }
  const panel = [...document.querySelectorAll(".exchange")].find(
    (each) => each.getAttribute("data-fold") === justOpened,
  );
  if (panel) reveal(panel, document.activeElement);
  justOpened = "";
}
