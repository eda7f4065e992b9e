// Tables. On a narrow screen each row becomes a card, whose cells show their columns' titles.

import { h } from "./dom.js";
import { session } from "./session.js";

const LONGEST_UNBROKEN = 24;

/** @template T @param {Column<T>} column @param {T} item */
function cellOf({ title, kind, cell }, item) {
  const content = cell(item);
  const isShort = typeof content === "string" && content.length <= LONGEST_UNBROKEN;
  return h("td", { class: kind ?? (isShort && "short"), "data-title": title }, content);
}

/** @template T @param {string} label @param {Column<T>[]} all @param {T[]} items @param {(item: T) => string | number} keyOf */
export function table(label, all, items, keyOf) {
  const columns = all.filter(({ kind }) => session.isAdmin || (kind !== "actions" && kind !== "tick"));
  const head = columns.map(({ title, kind, head }) => h("th", { scope: "col", class: kind }, head ?? title));
  const rows = items.map((item) => h("tr", { key: keyOf(item) }, columns.map((column) => cellOf(column, item))));
  return h("div", { class: "table", role: "group", "aria-label": `Table of ${label}`, tabindex: 0 },
    h("table", {}, h("thead", {}, h("tr", {}, head)), h("tbody", {}, rows)));
}

/** @param {Child[]} children */
export const empty = (...children) => h("div", { class: "empty" }, children);
