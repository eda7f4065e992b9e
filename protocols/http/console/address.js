// The address after the `#`, which holds the operator's place: the page, its filters, its cursors and how far it is scrolled.

/** Browsers drop the segments `.` and `..` from a path, so the API takes them with a zero byte behind.
 * @param {string | number} name */
const encode = (name) => (name === "." || name === ".." ? `${name}%00` : encodeURIComponent(name));

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment.replace(/^(\.\.?)%00$/, "$1"));
  } catch {
    return segment;
  }
}

/** A route or a link, with each name in it encoded.
 * @param {TemplateStringsArray} parts @param {(string | number)[]} names */
export const path = (parts, ...names) => String.raw(parts, ...names.map(encode));

/** @param {Record<string, string | string[] | null>} fields @param {URLSearchParams} into */
function merge(fields, into) {
  for (const [name, values] of Object.entries(fields)) {
    into.delete(name);
    for (const value of [values].flat()) if (value) into.append(name, value);
  }
  return into.size ? `?${into}` : "";
}

/** With its `?`, and without what is empty. @param {Record<string, string | null>} fields */
export const query = (fields) => merge(fields, new URLSearchParams());

/** It stands before the `#`, so every link within the console keeps it. */
export const namespace = new URLSearchParams(location.search).get("namespace");

export const currentPath = () => location.hash.split("?")[0] || "#/";
export const segments = () => currentPath().split("/").slice(1).map(decode);
export const parameters = () => new URLSearchParams(location.hash.slice(currentPath().length));

/** @param {string} name */
export const parameter = (name) => parameters().get(name) ?? "";

/** This page's address with some parameters changed. @param {Record<string, string | string[] | null>} changes */
export const addressWith = (changes) => currentPath() + merge(changes, parameters());

/** @param {Record<string, string | string[] | null>} changes
 * @param {"pushState" | "replaceState"} how The back button undoes what is pushed. */
export function setParameters(changes, how = "replaceState") {
  const address = addressWith(changes);
  if (address !== location.hash) history[how](null, "", new URL(address, location.href));
  dispatchEvent(new Event("parameters"));
}
