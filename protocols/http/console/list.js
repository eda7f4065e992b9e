// One of the API's lists, a page at a time, with its filters in the address.

import { parameter, query, setParameters } from "./address.js";
import { ask, hasStatus } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { choice, field } from "./forms.js";
import { PAGE_SIZE, cursorIn, pager } from "./pager.js";
import { empty, table } from "./table.js";
import { problem } from "./widgets.js";

/** @type {Filter} */
export const SEARCH = { name: "search", label: "Search" };

/** `prefix` keeps the parameters of two lists on one page apart. `load` takes the filters and the cursor.
 * @template T
 * @param {{label: string, load: (given: Record<string, string>) => Promise<Page<T>>, columns: Column<T>[],
 *   key: (item: T) => string | number, ifEmpty: Child, filters?: Filter[], prefix?: string}} options */
export function list({ label, load, columns, key, ifEmpty, filters = [SEARCH], prefix = "" }) {
  const cursor = `${prefix}cursor`;
  /** @type {(Page<T> & {given: Record<string, string>}) | null} */
  let page = null;
  let refusal = "";

  /** @returns {Record<string, string>} */
  const given = () => ({ ...Object.fromEntries(filters.map(({ name }) => [name, parameter(prefix + name)])), cursor: cursorIn(cursor) });

  async function refresh() {
    const asked = given();
    try {
      [page, refusal] = [{ ...(await load(asked)), given: asked }, ""];
    } catch (error) {
      if (!hasStatus(error, 400)) throw error;
      [page, refusal] = [null, error.message];
    }
  }

  /** @param {Filter} filter */
  function control({ name, label, options }) {
    /** @param {{currentTarget: HTMLInputElement}} event */
    const oninput = ({ currentTarget }) => setParameters({ [prefix + name]: currentTarget.value, [cursor]: null });
    const attributes = { name: prefix + name, value: parameter(prefix + name), oninput };
    return options ? choice(label, attributes, options) : field(label, { ...attributes, type: "search" });
  }

  function rows() {
    if (!page) return refusal ? problem(sentence(refusal)) : empty("Loading…");
    if (page.items.length) return table(label, columns, page.items, key);
    return empty(Object.entries(page.given).some(([name, value]) => value && name !== "order") ? "Nothing matches." : ifEmpty);
  }

  const next = () => (page && query(page.given) === query(given()) ? page.next : null);
  const render = () => [h("div", { class: "row filters" }, filters.map(control)), rows(), pager(cursor, next())];
  return { refresh, render, items: () => page?.items ?? [] };
}

/** The `load` of a route whose parameters are the list's filters.
 * @param {string} route @returns {(given: Record<string, string>) => Promise<Page<any>>} */
export const pagesOf = (route) => (given) => ask(route + query({ ...given, limit: String(PAGE_SIZE) }));
