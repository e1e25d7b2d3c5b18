// Keeps what a view has loaded up to date.

import { known } from "./data.js";
import { h } from "./dom.js";
import { redraw } from "./patch.js";

/**
 * Gives a function to call at each drawing. That starts `load` if the version has changed, one load at a time, and
 * returns what to show of a load that failed, or of the first while it lasts.
 * @param {() => unknown} version
 * @param {() => Promise<unknown>} load
 */
export function keepLoaded(version, load) {
  let [loadedFor, problem, isLoading, hasLoaded] = ["", "", false, false];
  // What has failed is tried again when the page has news, as when the server is back.
  const wanted = () => JSON.stringify([version(), problem && [known.problem, known.revision]]);

  async function start() {
    [isLoading, problem] = [true, ""];
    loadedFor = wanted();
    try {
      await load();
      hasLoaded = true;
    } catch (error) {
      problem = /** @type {Error} */ (error).message;
      loadedFor = wanted();
    }
    isLoading = false;
    redraw();
  }

  return () => {
    if (!isLoading && loadedFor !== wanted()) start();
    if (problem) return problem !== known.problem && h("p.failed.notice", problem);
    return !hasLoaded && h("p.loading", "Loading…");
  };
}
