// Questions to the operator. Unlike the browser's own, they let the page and a trace go on behind them.

import { h } from "./dom.js";
import { forgetRefusal, form } from "./forms.js";
import { redraw } from "./screen.js";

/** @typedef {{title: string, submit: string, body: () => Child, check?: (values: Record<string, string>) => Promise<void>}} Question */

/** @type {(Question & {key: number, resolve: (values: Record<string, string> | null) => void}) | null} */
let open = null;
let asked = 0;

/** @param {Record<string, string> | null} [values] */
export function closeDialog(values = null) {
  // Closing it before it is removed gives the focus back to the button that opened it.
  document.querySelector("dialog")?.close();
  open?.resolve(values);
  open = null;
  redraw();
}

/** Resolves to the fields' values, or to null if the operator backs out. It stays open while `check` throws.
 * @param {Question} question @returns {Promise<Record<string, string> | null>} */
export function askOperator(question) {
  closeDialog();
  forgetRefusal("dialog");
  return new Promise((resolve) => {
    open = { ...question, key: ++asked, resolve };
    redraw().then(() => document.querySelector("dialog")?.showModal());
  });
}

/** @param {string} label @param {string} warning */
export const confirmed = async (label, warning) => (await askOperator({ title: label, submit: label, body: () => h("p", {}, warning) })) !== null;

export function dialog() {
  if (!open) return null;
  const { key, title, submit, body, check } = open;
  /** @param {Record<string, string> | null} values */
  const answer = (values) => void (open?.key === key && closeDialog(values));
  /** @param {Record<string, string>} values */
  async function work(values) {
    await check?.(values);
    answer(values);
  }
  // With nothing to fill in, a stray Enter must not agree.
  const cancel = h("button", { type: "button", autofocus: !check, onclick: () => answer(null) }, "Cancel");
  return h("dialog", { key, "aria-labelledby": "question", onclose: () => answer(null) },
    h("h2", { id: "question" }, title), form({ name: "dialog", submit, work, buttons: cancel }, body()));
}
