// The address decides what is on screen, so reload, Back and a pasted link all keep the place.

/** @typedef {Record<string, string | number | null | undefined>} Changes */

/** @returns {Record<string, string | undefined>} */
export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

/**
 * The present address with these changes. Null takes a part away.
 * @param {Changes} changes
 */
export function address(changes) {
  const kept = Object.entries({ ...place(), ...changes }).filter(([, value]) => value != null && value !== "");
  return `#${new URLSearchParams(kept.map(([name, value]) => [name, String(value)]))}`;
}

/**
 * Goes to another place, which Back returns from.
 * @param {Changes} changes
 */
export function go(changes) {
  location.hash = address(changes);
}

/**
 * Notes a change that is already on screen.
 * @param {Changes} changes
 */
export const remember = (changes) => history.replaceState(null, "", address(changes));
