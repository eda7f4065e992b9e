// Forms and their fields.

import { causeOf } from "./api.js";
import { h } from "./dom.js";
import { attempt, failure } from "./outcome.js";
import { redraw } from "./screen.js";
import { problem } from "./widgets.js";

/** Why a form was refused, by its name. @type {Map<string, string>} */
const refusals = new Map();

/** @param {string} [name] Without it, those of all forms. */
export const forgetRefusal = (name) => (name ? refusals.delete(name) : refusals.clear());

/** @param {HTMLFormElement} element */
const controlsOf = (element) => /** @type {HTMLInputElement[]} */ ([...element.querySelectorAll("[name]")]);

/** A line that was typed or pasted loses the spaces at its ends. One that the page has filled in is a real name, and stays.
 * @param {HTMLFormElement} element @returns {Record<string, string>} */
export function valuesOf(element) {
  const given = controlsOf(element).filter(({ type, checked }) => checked || !["checkbox", "radio"].includes(type));
  return Object.fromEntries(given.map(({ name, type, value, defaultValue }) =>
    [name, ["text", "search"].includes(type) && value !== defaultValue ? value.trim() : value]));
}

/** A cause that starts with the name of a field is shown at that field too. @param {HTMLFormElement} element @param {string} cause */
function markField(element, cause) {
  const name = cause.match(/^`?(\w+)`?:/)?.[1];
  const control = controlsOf(element).find((each) => each.name === name);
  control?.setCustomValidity(cause);
  control?.reportValidity();
}

/** The browser checks the fields first. What `work` then throws stays in the form, beside what was typed.
 * @param {{name: string, submit: string, work: (values: Record<string, string>, element: HTMLFormElement) => Promise<string | void>,
 *   layout?: "row" | "stack", buttons?: Child, explain?: (error: unknown) => string}} options
 * @param {Child[]} fields */
export function form({ name, submit, work, layout = "stack", buttons, explain = failure }, ...fields) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function onsubmit(event) {
    event.preventDefault();
    const element = event.currentTarget;
    refusals.delete(name);
    redraw();
    attempt(element, () => work(valuesOf(element), element), (error) => {
      refusals.set(name, explain(error));
      markField(element, causeOf(error));
      redraw();
    });
  }
  /** @param {{currentTarget: HTMLFormElement}} event */
  const oninput = ({ currentTarget }) => controlsOf(currentTarget).forEach((control) => control.setCustomValidity(""));
  return h("form", { key: name, class: layout, onsubmit, oninput }, fields,
    refusals.has(name) && problem(refusals.get(name)),
    h("div", { class: "row" }, h("button", { class: "main" }, submit), buttons));
}

/** @param {string} label @param {string} tag @param {Attributes & {hint?: string}} attributes @param {Child[]} children */
function labelled(label, tag, { hint, ...attributes }, ...children) {
  const id = `field-${attributes.name}-${label}`.replace(/[^\w-]+/g, "-");
  return h("div", { class: "field" },
    h("label", { for: id }, label),
    h(tag, { id, "aria-describedby": hint && `${id}-hint`, ...attributes }, children),
    hint && h("small", { id: `${id}-hint` }, hint));
}

const PLAIN_TEXT = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/** @param {string} label @param {Attributes & {hint?: string}} attributes */
export const field = (label, attributes) => labelled(label, "input", { ...PLAIN_TEXT, ...attributes });

/** @param {string} label @param {Attributes & {hint?: string}} attributes */
export const textField = (label, attributes) => labelled(label, "textarea", { ...PLAIN_TEXT, ...attributes });

/** @param {string} label @param {Attributes & {hint?: string}} attributes @param {string[][]} options Each is a value, and a text if that differs. */
export const choice = (label, { value: chosen, ...attributes }, options) =>
  labelled(label, "select", attributes, options.map(([value, text]) => h("option", { key: value, value, selected: value === chosen }, text ?? value)));

/** A checkbox, or with that `type` a radio button. @param {string} label @param {Attributes} attributes */
export const tick = (label, attributes) => h("label", { class: "tick" }, h("input", { type: "checkbox", ...attributes }), label);
