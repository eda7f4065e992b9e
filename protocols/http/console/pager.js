// Turning the pages of a list. The cursors that led to a page are in the address, so that there is a way back after a reload.

import { parameters, setParameters } from "./address.js";
import { h } from "./dom.js";
import { button } from "./widgets.js";

export const PAGE_SIZE = 50;
/** Further back than this, Previous leads to the first page. */
const MOST_CURSORS = 20;

/** @param {string} name The parameter that holds the cursors. */
export const cursorIn = (name) => parameters().getAll(name).at(-1) ?? "";

/** @param {string} name @param {string | null} next */
export function pager(name, next) {
  const cursors = parameters().getAll(name);
  /** @param {string[]} to */
  function turn(to) {
    const list = document.getElementById(`pager-${name}`)?.closest("section");
    setParameters({ [name]: to.slice(-MOST_CURSORS) }, "pushState");
    if (list && list.getBoundingClientRect().top < 0) list.scrollIntoView();
  }
  return (cursors.length > 0 || next !== null) && h("div", { class: "row pager", id: `pager-${name}` },
    button("First", () => turn([]), cursors.length > 0),
    button("Previous", () => turn(cursors.slice(0, -1)), cursors.length > 0),
    button("Next", () => turn([...cursors, next ?? ""]), next !== null));
}
