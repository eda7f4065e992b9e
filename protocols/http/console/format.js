// Figures and users' text, as they are shown.

/** @param {number} value */
export const number = (value) => Math.round(value).toLocaleString("en");

/** @param {number} value */
export const short = (value) => value.toLocaleString("en", { notation: "compact" });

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
