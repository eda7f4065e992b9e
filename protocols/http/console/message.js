// One message, whole.

import { path } from "./address.js";
import { ask, askIfThere } from "./api.js";
import { body } from "./body.js";
import { marked } from "./format.js";
import { stringify } from "./json.js";
import { messageActions } from "./message-actions.js";
import { excerpt } from "./message-columns.js";
import { heading, link, note, queueLink, section, terms } from "./widgets.js";

const SHOWN_APART = ["body", "body_base64", "properties", "truncated"];

/** Text is in quotes, because a selector tells `'7'` from `7`. @param {Record<string, unknown>} properties */
const propertyList = (properties) => terms("fields", Object.entries(properties).map(([name, value]) => [name, typeof value === "string" ? `"${value}"` : String(value)]));

/** @param {Message} whole */
const fieldList = (whole) =>
  terms("fields", Object.entries(whole).filter(([name, value]) => !SHOWN_APART.includes(name) && value !== null)
    .map(([name, value]) => [name, typeof value === "object" ? stringify(value) : String(value)]));

/** It is read once, and so stays on the page when a consumer takes it.
 * @param {string} route @param {string} filename @param {(whole: Message | null) => Child} head */
function wholeMessage(route, filename, head) {
  /** @type {{whole: Message, drawBody: () => Child} | null} */
  let known = null;
  async function refresh() {
    if (known) return;
    const whole = await ask(route);
    known = { whole, drawBody: body(whole, filename) };
  }
  const render = () => [
    head(known?.whole ?? null),
    known && [known.drawBody(), known.whole.properties && section("Properties", propertyList(known.whole.properties)), section("Fields", fieldList(known.whole))],
  ];
  return { render, refresh };
}

/** @param {string[]} names @returns {View} */
export function message([queue, id = ""]) {
  const route = path`queues/${queue}/messages/${id}`;
  let hasGone = false;
  /** @param {Event} event */
  async function onGone(event) {
    /** @type {string[] | null} */
    const ids = /** @type {CustomEvent} */ (event).detail;
    hasGone ||= ids ? ids.includes(id) : await askIfThere(route).then((whole) => !whole, () => false);
  }
  addEventListener("gone", onGone);
  /** @param {Message | null} whole */
  const head = (whole) => [
    heading(["A message in ", queueLink(queue, typeof whole?.due_in_ms === "number" ? "/delayed" : "/messages")], whole && !hasGone && messageActions(queue, whole, excerpt(whole))),
    hasGone && note("This message has left the queue."),
    whole?.in_flight && note("A consumer holds this message, so it cannot be moved or deleted."),
  ];
  return {
    title: `A message in ${marked(queue)}`,
    ...wholeMessage(route, `message-${id}.bin`, head),
    leave: () => removeEventListener("gone", onGone),
  };
}

/** @param {string[]} names @returns {View} */
export const retainedMessage = ([topic]) => ({
  title: marked(topic),
  ...wholeMessage(path`retained/${topic}`, "retained.bin", () => heading([link("#/clients/retained", "Retained"), ` / ${marked(topic)}`])),
});
