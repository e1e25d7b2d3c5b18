// One of the frames sent, as large as the window allows.

import { fill, h } from "../base/dom.js";
import { onLeave } from "../base/keys.js";
import { seconds } from "../base/words.js";
import { boxesBetween } from "./stage-boxes.js";
import { picture, ratioOf } from "./stage-frames.js";

/**
 * @param {(frame: number | null) => void} choose The reader wants another frame, or none.
 * @param {(time: number) => void} seek
 */
export function enlarged(choose, seek) {
  let [at, frames] = [0, 0];
  /** @param {number} by */
  const step = (by) => at + by >= 0 && at + by < frames && choose(at + by);
  /** @type {(sign: string, label: string, action: () => unknown) => HTMLElement} */
  const button = (sign, label, action) => h("button", { "aria-label": label, onclick: action }, sign);
  const close = () => choose(null);
  const [shown, caption, between] = [h("div", { onclick: close }), h("span", { role: "status" }), h("div")];
  /** @type {HTMLDialogElement} */
  const dialog = h(
    "dialog.enlarged",
    {
      "aria-label": "A frame that was sent",
      tabindex: -1,
      onclick: (/** @type {MouseEvent} */ event) => event.target === dialog && close(),
      oncancel: close,
      onkeydown: (/** @type {KeyboardEvent} */ { code }) => {
        if (code === "ArrowLeft" || code === "Comma") step(-1);
        if (code === "ArrowRight" || code === "Period") step(1);
      },
    },
    shown,
    h(
      ".caption",
      caption,
      button("←", "Previous frame sent", () => step(-1)),
      button("→", "Next frame sent", () => step(1)),
      button("×", "Close", close),
    ),
    between,
  );
  onLeave(() => dialog.remove());

  /** @param {number} time */
  function leaveFor(time) {
    close();
    seek(time);
  }

  /**
   * It closes if the source has no such frame.
   * @param {import("./stage-frames.js").Source | undefined} source
   * @param {number | null} frame
   */
  return function show(source, frame) {
    if (frame === null || source?.times[frame] === undefined) {
      dialog.close();
      return dialog.remove();
    }
    [at, frames] = [frame, source.times.length];
    dialog.style.width = `min(96vw, ${76 * ratioOf(source.sent)}vh)`;
    fill(shown, picture(source, frame));
    fill(caption, `${source.label} · frame ${frame + 1} of ${frames} at ${seconds(source.times[frame], 2)}`);
    if (dialog.open) return;
    fill(between, boxesBetween(source.tracks, source.times, leaveFor));
    document.body.append(dialog);
    dialog.showModal();
    dialog.focus();
  };
}
