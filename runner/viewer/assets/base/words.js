// Numbers and phrases as the page writes them.

export const MISSING = "–";

/** @param {number | null | undefined} value */
export const fixed = (value, digits = 1) => (value == null ? MISSING : value.toFixed(digits));

/** @param {number | null | undefined} value */
export const seconds = (value, digits = 1) => (value == null ? MISSING : `${value.toFixed(digits)} s`);

/** @param {number | null | undefined} share */
export const percent = (share) => (share == null ? MISSING : `${(100 * share).toFixed(0)}%`);

/** @param {number} number */
export const grouped = (number) => number.toLocaleString("en");

/** @param {{ count: number, total: number }} share */
export const outOf = ({ count, total }) => `${grouped(count)} of ${grouped(total)}`;

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${grouped(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {{ value?: string | null, status: string }} answer */
export const said = (answer) => answer.value ?? answer.status;

/**
 * Puts a dot between the parts that there are.
 * @param {import("./dom.js").Child[]} parts
 */
export const dotted = (...parts) => parts.filter(Boolean).map((part, i) => [i > 0 && " · ", part]);
