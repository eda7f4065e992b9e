// Buttons that change something in the broker. Only an admin gets them.

import { ask } from "./api.js";
import { confirmed } from "./dialog.js";
import { h } from "./dom.js";
import { attempt } from "./outcome.js";
import { session } from "./session.js";

/** With a `warning` it asks first. `work` is that of the moment of the click, whatever the page shows by the answer.
 * @param {string} label @param {() => Promise<string | void>} work @param {string} [warning] */
export function action(label, work, warning) {
  const askFirst = async () => (!warning || (await confirmed(label, warning)) ? work() : "");
  /** @param {{currentTarget: Element}} event */
  const onclick = ({ currentTarget }) => attempt(currentTarget, askFirst);
  return session.isAdmin && h("button", { type: "button", class: warning && "bad", onclick }, label);
}

/** @param {string} label @param {string} route @param {string} warning @param {string} done */
export const removal = (label, route, warning, done) => action(label, () => ask(route, "DELETE").then(() => done), warning);
