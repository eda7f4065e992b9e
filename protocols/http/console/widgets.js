// The small parts that pages are made of.

import { path } from "./address.js";
import { h } from "./dom.js";
import { marked } from "./format.js";

/** @param {string} href @param {Child} text */
export const link = (href, text) => h("a", { href }, text);

/** @param {string} name @param {string} [rest] A tab or a query. */
export const queueLink = (name, rest = "") => link(path`#/queues/${name}` + rest, marked(name));

/** @param {string} text @param {"" | "good" | "warn" | "bad"} [tone] */
export const badge = (text, tone = "") => [h("span", { class: `badge ${tone}` }, text), " "];

/** @param {Child[]} children */
export const note = (...children) => h("p", { class: "note" }, children);

/** @param {Child[]} children */
export const problem = (...children) => h("p", { class: "note bad", role: "alert" }, children);

/** @param {Child[]} children */
export const quiet = (...children) => h("span", { class: "quiet" }, children);

/** @param {Child[]} children */
export const row = (...children) => h("div", { class: "row" }, children);

/** @param {Child} title @param {Child[]} actions */
export const heading = (title, ...actions) => h("div", { class: "heading" }, h("h1", {}, title), row(actions));

/** @param {string} title @param {Child[]} children */
export const section = (title, ...children) => h("section", { "aria-label": title }, h("h2", {}, title), children);

/** @param {"tiles" | "fields"} kind @param {[string, Child][]} entries */
export const terms = (kind, entries) =>
  h("dl", { class: kind }, entries.map(([term, value]) => h("div", { key: term }, h("dt", {}, term), h("dd", {}, value))));

/** @param {Record<string, Child>} entries */
export const tiles = (entries) => terms("tiles", Object.entries(entries));

/** Links to pages, with the one called `current` marked.
 * @param {string} label @param {Record<string, string>} pages @param {string} current */
export const tabs = (label, pages, current) =>
  h("nav", { "aria-label": label }, Object.entries(pages).map(([title, href]) => h("a", { key: title, href, "aria-current": title === current && "page" }, title)));

/** For what changes nothing in the broker. One that is off can still hold the focus.
 * @param {string} label @param {() => unknown} onclick @param {boolean} [isOn] */
export const button = (label, onclick, isOn = true) =>
  h("button", { type: "button", "aria-disabled": !isOn && "true", onclick: isOn && (() => void onclick()) }, label);

const DOWNLOAD_STARTS_MS = 60_000;

/** @param {string} label @param {string} filename @param {() => BlobPart} content */
export const download = (label, filename, content) =>
  button(label, () => {
    const href = URL.createObjectURL(new Blob([content()], { type: "application/octet-stream" }));
    Object.assign(document.createElement("a"), { href, download: filename }).click();
    setTimeout(() => URL.revokeObjectURL(href), DOWNLOAD_STARTS_MS);
  });
