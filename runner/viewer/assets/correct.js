// Correcting a clip's gold in the served viewer.

/**
 * @typedef {object} Corrections Each makes the controls for one thing; null where gold cannot be changed.
 * @property {(item: { question: string, party?: string | null }) => HTMLElement | null} answer
 * @property {() => HTMLElement | null} chart
 * @property {() => HTMLElement | null} contact
 * @property {() => HTMLElement | null} status
 */

/**
 * @param {string} _clip
 * @param {{ time: () => number, seek: (time: number) => void }} _player
 * @returns {Corrections}
 */
export const corrections = (_clip, _player) => ({
  answer: () => null,
  chart: () => null,
  contact: () => null,
  status: () => null,
});
