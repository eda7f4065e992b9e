// Tables that stay up to date.

import { ask, query } from "./api.js";
import { field, h, show } from "./dom.js";

/** A row keeps its elements for as long as its key is there.
 * @template T @param {Column<T>[]} columns @param {(item: T) => string | number} keyOf @param {Child} empty */
export function table(columns, keyOf, empty) {
  const body = h("tbody", {});
  const head = h("thead", {}, h("tr", {}, columns.map(({ title, kind }) => h("th", { className: kind ?? "" }, title))));
  const full = h("div", { className: "scroll", hidden: true }, h("table", {}, head, body));
  const none = h("div", { className: "empty", hidden: true });
  /** @type {Map<string | number, HTMLTableRowElement>} */
  let rows = new Map();

  /** @param {T[]} items @param {Child} [ifEmpty] */
  function update(items, ifEmpty = empty) {
    const focused = /** @type {HTMLElement} */ (document.activeElement);
    const focusedRow = focused.closest("tr");
    const blank = () => h("tr", {}, columns.map(({ kind }) => h("td", { className: kind ?? "" })));
    rows = new Map(items.map((item) => {
      const row = rows.get(keyOf(item)) ?? blank();
      columns.forEach(({ cell }, index) => show(row.cells[index], cell(item)));
      return [keyOf(item), row];
    }));
    [...rows.values()].forEach((row, index) => body.rows[index] === row || body.insertBefore(row, body.rows[index] ?? null));
    while (body.rows.length > rows.size) body.deleteRow(-1);
    if (focused !== document.activeElement) (focused.isConnected ? focused : focusedRow?.querySelector("button"))?.focus();
    show(none, ifEmpty);
    [full.hidden, none.hidden] = [!items.length, items.length > 0];
  }
  return { node: h("div", {}, full, none), update };
}

/** A table of one of the API's lists, a page at a time. `filters` are fields named as its parameters.
 * @template T
 * @param {{route: string, columns: Column<T>[], key: (item: T) => string | number, empty: Child, filters?: Child}} list */
export function paged({ route, columns, key, empty, filters = field("Search", { name: "search", type: "search" }) }) {
  const rows = table(columns, key, empty);
  /** @type {string[]} */
  let cursors = [];
  /** @type {string | null} */
  let next = null;
  let asked = 0;
  /** @param {string[]} to */
  const turn = (to) => {
    cursors = to;
    dispatchEvent(new Event("changed"));
  };
  const choices = h("form", { className: "row", hidden: !filters, oninput: () => turn([]), onsubmit: () => false }, filters);
  const back = h("button", { hidden: true, onclick: () => turn(cursors.slice(0, -1)) }, "Previous");
  const more = h("button", { hidden: true, onclick: () => next && turn([...cursors, next]) }, "Next");

  async function refresh() {
    const chosen = Object.fromEntries([...new FormData(choices)].map(([name, value]) => [name, String(value)]));
    const own = ++asked;
    /** @type {Page<T>} */
    const page = await ask(`${route}?${query({ ...chosen, limit: "50", cursor: cursors.at(-1) ?? null })}`);
    if (own === asked) {
      const isNarrowed = cursors.length > 0 || Object.entries(chosen).some(([name, value]) => value && name !== "order");
      rows.update(page.items, isNarrowed ? "Nothing matches." : empty);
      [next, back.hidden, more.hidden] = [page.next, !cursors.length, !page.next];
    }
    return page.items;
  }
  return { node: [choices, rows.node, h("div", { className: "row" }, back, more)], refresh };
}
