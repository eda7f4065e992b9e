// Asking the broker.

/** A route or a link, with each name in it encoded.
 * @param {TemplateStringsArray} parts @param {(string | number)[]} names */
export const path = (parts, ...names) => String.raw(parts, ...names.map((name) => encodeURIComponent(name)));

/** Leaves out what is empty. @param {Record<string, string | null>} fields */
export const query = (fields) =>
  new URLSearchParams(Object.entries(fields).flatMap(([key, value]) => (value ? [[key, value]] : []))).toString();

/** It stands before the `#`, so every link within the console keeps it. */
export const namespace = new URLSearchParams(location.search).get("namespace");
const ABOUT_THE_BROKER = /^(users|roles|cluster|namespaces)\b/;

/** @param {string} route @param {string} [method] @param {unknown} [body] @returns {Promise<any>} */
export async function ask(route, method = "GET", body = undefined) {
  // From the origin, because fetch refuses a page's address if that holds a password.
  const url = new URL(`api/v1/${route}`, location.origin + location.pathname);
  if (namespace && !ABOUT_THE_BROKER.test(route)) url.searchParams.set("namespace", namespace);
  const response = await fetch(url, { method, body: JSON.stringify(body) }).catch(() => {
    throw new Error("the broker does not answer");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
