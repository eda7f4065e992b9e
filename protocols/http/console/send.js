// A form to send a message.

import { ask } from "./api.js";
import { field, form, h } from "./dom.js";

/** @param {Record<string, string>} fields */
async function submit({ to, body, group, priority, ttl, properties }) {
  const numbers = { priority: priority ? Number(priority) : null, ttl_ms: ttl ? Number(ttl) * 1000 : null };
  await ask("messages", "POST", { to, body, group, ...numbers, properties: properties ? JSON.parse(properties) : null });
  return `Sent to ${to}.`;
}

/** @param {string[]} _ @param {URLSearchParams} given @returns {View} */
export function send(_, given) {
  const fields = [
    field("To: a queue, or topic://NAME", { name: "to", required: true, value: given.get("to") ?? "", placeholder: "orders" }),
    h("label", {}, "Body", h("textarea", { name: "body", rows: 6 })),
    h("div", { className: "row" },
      field("Group", { name: "group" }),
      field("Priority, 0 to 9", { name: "priority", type: "number", min: "0", max: "9", placeholder: "4" }),
      field("Time to live, in seconds", { name: "ttl", type: "number", min: "1" })),
    field("Properties, as JSON", { name: "properties", placeholder: '{"region": "eu"}' }),
  ];
  return { nodes: [h("h1", {}, "Send a message"), h("section", {}, form("stack", "Send", submit, fields))] };
}
