// Does what the operator asks once, and says how it went.

import { causeOf, hasStatus } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { redraw, refreshNow } from "./screen.js";
import { button } from "./widgets.js";

const SHOWN_MS = 8000;

let last = { text: "", isBad: false };
let timer = 0;

/** A failure stays until it is dismissed. @param {string} text @param {boolean} [isBad] */
export function tell(text, isBad = false) {
  last = { text, isBad };
  clearTimeout(timer);
  if (text && !isBad) timer = setTimeout(() => tell(""), SHOWN_MS);
  redraw();
}

/** Without an answer, nobody knows whether the broker has acted. @param {unknown} error */
export const failure = (error) =>
  sentence(hasStatus(error, 0) ? `It may or may not have been done: ${error.message}` : `Not done: ${causeOf(error)}`);

/** Runs `work` unless that of `element` is still under way.
 * @param {Element} element @param {() => Promise<string | void>} work It returns what to tell.
 * @param {(error: unknown) => void} [onFailure] */
export async function attempt(element, work, onFailure = (error) => tell(failure(error), true)) {
  if (element.ariaBusy) return;
  element.ariaBusy = "true";
  try {
    const text = await work();
    if (text) tell(text);
  } catch (error) {
    onFailure(error);
  }
  element.ariaBusy = null;
  refreshNow();
}

/** The second click of a double click, and a key that is held down, press nothing, whatever has come to lie there. */
export function ignoreRepeats() {
  /** @param {Event} event @param {boolean} isRepeat @param {string} selector */
  function ignore(event, isRepeat, selector) {
    if (!isRepeat || !(event.target instanceof Element) || !event.target.closest(selector)) return;
    event.preventDefault();
    event.stopPropagation();
  }
  addEventListener("click", (event) => ignore(event, event.detail > 1, "button, a"), { capture: true });
  addEventListener("keydown", (event) => ignore(event, event.repeat && event.key === "Enter", "button, a, input"), { capture: true });
}

export const outcome = () =>
  h("div", { class: `outcome ${last.text ? "shown" : ""} ${last.isBad ? "bad" : ""}` },
    h("p", { role: "status" }, last.text),
    last.isBad && button("Dismiss", () => tell("")));
