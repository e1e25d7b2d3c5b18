// Parts of the address that change many times a second, as a time does. Browsers ignore or refuse so many.

import { place, remember } from "./address.js";
import { onLeave } from "./keys.js";

const PAUSE_MS = 320;

/** @param {string[]} names */
export function addressParts(...names) {
  const read = (of = names) => JSON.stringify(of.map((name) => place()[name]));
  const page = () => read(["view", "clip"]);
  let seen = read();
  /** @type {import("./address.js").Changes} */
  let waiting = {};
  let timer = 0;

  function flush() {
    if (Object.keys(waiting).length === 0) return;
    remember(waiting);
    [seen, waiting] = [read(), {}];
    const before = page();
    clearTimeout(timer);
    timer = setTimeout(() => {
      timer = 0;
      if (page() === before && read() === seen) flush();
      else waiting = {};
    }, PAUSE_MS);
  }

  onLeave(() => clearTimeout(timer));
  return {
    /**
     * Notes a change that is already on screen: at once, or soon if another has just been noted.
     * @param {import("./address.js").Changes} changes
     */
    write(changes) {
      Object.assign(waiting, changes);
      if (!timer) flush();
    },

    /** Notes what waits, before the page is left. */
    flush,

    /** Whether a link or Back has changed them since this was last asked. */
    changed() {
      if (read() === seen) return false;
      [seen, waiting] = [read(), {}];
      return true;
    },
  };
}
