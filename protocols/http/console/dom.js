// Making elements. Text only ever becomes text nodes: nothing here parses markup.

import { ask } from "./api.js";
import { visible } from "./format.js";

/** @param {Child} child @returns {Node[]} */
export function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return typeof child === "string" ? [document.createTextNode(visible(child))] : child ? [child] : [];
}

/** @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag @param {Partial<HTMLElementTagNameMap[K]>} properties @param {Child[]} children */
export function h(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...nodes(children));
  return element;
}

/** Replaces only the children that differ, so that focus and selections outlive a refresh.
 * @param {Element} parent @param {Child[]} children */
export function show(parent, ...children) {
  const wanted = nodes(children);
  wanted.forEach((node, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @param {string} selector */
export const find = (selector) => /** @type {HTMLElement} */ (document.querySelector(selector));

let fading = 0;

/** Does what the operator asked, says how it went, and has the page refreshed.
 * @param {() => Promise<string>} work */
export async function attempt(work) {
  const outcome = find("#outcome");
  const [className, text] = await work().then((done) => ["", done], (error) => ["bad", `Not done: ${error.message}`]);
  outcome.className = className;
  show(outcome, text);
  clearTimeout(fading);
  fading = setTimeout(() => show(outcome), className ? 15000 : 5000);
  dispatchEvent(new Event("changed"));
}

/** With a `warning` it asks first.
 * @param {string} label @param {() => Promise<string>} work @param {string} [warning] */
export const action = (label, work, warning) =>
  h("button", {
    type: "button",
    className: warning ? "bad" : "",
    onclick: () => (!warning || confirm(visible(warning))) && attempt(work),
  }, label);

/** @param {string} label @param {string} route @param {string} warning */
export const removal = (label, route, warning) => action(label, () => ask(route, "DELETE").then(() => "Done."), warning);

/** @param {string} className @param {string} label
 * @param {(fields: Record<string, string>) => Promise<string>} work @param {Child[]} fields */
export function form(className, label, work, ...fields) {
  const element = h("form", { className }, fields, h("button", { className: "main" }, label));
  element.onsubmit = (event) => {
    event.preventDefault();
    attempt(() => work(Object.fromEntries([...new FormData(element)].map(([name, value]) => [name, String(value)]))));
  };
  return element;
}

/** @param {string} label @param {Partial<HTMLInputElement>} properties */
export const field = (label, properties) => h("label", {}, label, h("input", properties));

/** @param {string} href @param {string} text */
export const link = (href, text) => h("a", { href }, text);

/** @param {string} text @param {"" | "good" | "warn" | "bad"} [tone] */
export const badge = (text, tone = "") => h("span", { className: `badge ${tone}` }, text);

/** @param {Child[]} children */
export const note = (...children) => h("p", { className: "note" }, children);

/** @param {string} title @param {Child[]} children */
export const section = (title, ...children) => h("section", { ariaLabel: title }, h("h2", {}, title), children);

/** The children of a `dl`. @param {Record<string, Child>} entries */
export const terms = (entries) =>
  Object.entries(entries).map(([term, value]) => h("div", {}, h("dt", {}, term), h("dd", {}, value)));

/** Links to pages, with the one at `current` marked. @param {Record<string, string>} pages @param {string} current */
export const tabs = (pages, current) =>
  Object.entries(pages).map(([title, href]) => h("a", { href, ariaCurrent: href === current ? "page" : null }, title));
