// Figures and users' text, as they are shown.

/** @param {number} value */
export const number = (value) => Math.round(value).toLocaleString("en");

/** @param {number} value */
export const short = (value) => value.toLocaleString("en", { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} count @param {string} noun */
export const some = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** In the largest unit that it fills. @param {number} value @param {[number, string][]} units */
function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => value >= size) ?? units[0];
  return `${Number((value / size).toFixed(value < 10 * size ? 1 : 0))} ${unit}`;
}

/** @param {number} value */
export const bytes = (value) => scaled(value, [[1, "B"], [2 ** 10, "KiB"], [2 ** 20, "MiB"], [2 ** 30, "GiB"]]);

/** @param {number | null} ms */
export const time = (ms) =>
  ms === null ? "–" : scaled(ms, [[1, "ms"], [1e3, "s"], [6e4, "min"], [36e5, "h"], [864e5, "d"]]);

/** Control characters are invisible, and those of direction could disguise a name. @param {string} text */
export const visible = (text) =>
  text.replace(/(?![\n\t])[\p{Cc}\p{Bidi_Control}]/gu, (found) => `\\u{${found.charCodeAt(0).toString(16)}}`);

/** Spaces at the ends of a name are marked, or `orders ` would pass for `orders`. @param {string} name */
export function marked(name) {
  const rest = name.trimStart();
  return "␣".repeat(name.length - rest.length) + rest.trimEnd().padEnd(rest.length, "␣");
}

/** A small rate keeps its decimals, so that a trickle does not read as none. @param {number} value */
export const rate = (value) => (value < 10 ? value.toLocaleString("en", { maximumSignificantDigits: 2 }) : number(value));

/** The time of day in the browser's zone. @param {number} ms @param {Intl.DateTimeFormatOptions} [options] */
export const clock = (ms, options = { second: "2-digit" }) => new Date(ms).toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit", ...options });

/** The broker's causes are clauses. @param {string} cause */
export const sentence = (cause) => cause.replace(/^[a-z](?![\w.]*[:_])/, (first) => first.toUpperCase()).replace(/[^.?]$/, "$&.");
