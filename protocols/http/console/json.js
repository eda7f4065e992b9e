// JSON whose numbers stay as they were written. JavaScript rounds integers above 2^53.

/** @param {string} _ @param {unknown} value @param {{source?: string}} [context] */
const exact = (_, value, context) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source ?? "") ? BigInt(context?.source ?? 0) : value;

/** Large integers become `bigint`. @param {string} text @returns {any} */
export const parse = (text) => JSON.parse(text, exact);

/** @param {unknown} value */
export const stringify = (value) => JSON.stringify(value, (_, each) => (typeof each === "bigint" ? JSON.rawJSON(String(each)) : each));

/** @param {string} text */
export function isJson(text) {
  try {
    return typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

const DEEPEST_INDENT = 32;

/** Changes only the space between the tokens of valid JSON, so repeated keys, escapes and digits stay. @param {string} text */
export function indent(text) {
  let depth = 0;
  const newline = () => `\n${"  ".repeat(Math.min(depth, DEEPEST_INDENT))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") depth++;
    if (token === "}" || token === "]") depth--;
    if (["{", "[", ","].includes(token)) return token + newline();
    if (["}", "]"].includes(token)) return newline() + token;
    return token === ":" ? ": " : token.trim();
  });
}
