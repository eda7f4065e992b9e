// A form to send a message.

import { parameter, query } from "./address.js";
import { ask, causeOf } from "./api.js";
import { confirmed } from "./dialog.js";
import { h } from "./dom.js";
import { marked } from "./format.js";
import { field, form, textField } from "./forms.js";
import { parse } from "./json.js";
import { heading, row } from "./widgets.js";

/** @param {string} text */
function propertiesOf(text) {
  let properties;
  try {
    properties = parse(text || "{}");
  } catch (error) {
    throw new Error(`properties: this is not JSON. ${causeOf(error)}`, { cause: error });
  }
  if (Object.getPrototypeOf(properties ?? 0) !== Object.prototype) throw new Error("properties: must be an object in braces");
  return properties;
}

/** A message creates its queue, so a slip of the shift key would make a second one. @param {string} to */
async function isMeant(to) {
  const name = to.replace(/^queue:\/\//, "");
  /** @type {Page<Queue>} */
  const { items } = await ask(`queues${query({ search: name, limit: "1000" })}`);
  const alike = items.map((queue) => queue.name).filter((other) => other.trim().toLowerCase() === name.toLowerCase());
  return !alike.length || alike.includes(name) || confirmed("Create and send", `There is no queue "${name}", but there is "${marked(alike[0])}". Create "${name}" beside it?`);
}

/** @param {string} seconds */
const milliseconds = (seconds) => (seconds ? Number(seconds) * 1000 : null);

/** @param {Record<string, string>} values */
async function submit({ to, body, group, priority, ttl, delay, properties }) {
  const numbers = { priority: priority ? Number(priority) : null, ttl_ms: milliseconds(ttl), delay_ms: milliseconds(delay) };
  const message = { to, body, group, ...numbers, properties: propertiesOf(properties) };
  if (!to) throw new Error("to: name a queue or a topic");
  if (!(await isMeant(to))) return "";
  await ask("messages", "POST", message);
  return `Sent to ${marked(to)}.`;
}

/** @returns {View} */
export const send = () => ({
  title: "Send",
  render: () => [
    heading("Send a message"),
    h("div", { class: "card narrow" }, form({ name: "send", submit: "Send", work: submit },
      field("To", { name: "to", required: true, value: parameter("to"), placeholder: "orders", hint: "A queue, or topic://NAME" }),
      textField("Body", { name: "body", rows: 6 }),
      row(
        field("Group", { name: "group" }),
        field("Priority, 0 to 9", { name: "priority", type: "number", min: 0, max: 9, placeholder: "4" }),
        field("Time to live, in seconds", { name: "ttl", type: "number", min: 1 }),
        field("Delay, in seconds", { name: "delay", type: "number", min: 1 })),
      field("Properties, as JSON", { name: "properties", placeholder: '{"region": "eu"}' }))),
  ],
});
