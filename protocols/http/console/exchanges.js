// Exchanges and their bindings.

import { ask, path } from "./api.js";
import { badge, field, form, h, link, removal, section } from "./dom.js";
import { number } from "./format.js";
import { paged } from "./list.js";

const TYPES = ["direct", "fanout", "topic", "headers"];

const exchangeList = () => paged({
  route: "exchanges",
  key: (/** @type {Exchange} */ { name }) => name,
  empty: "There is no exchange.",
  columns: [
    { title: "Exchange", cell: ({ name }) => name },
    { title: "Type", cell: ({ type }) => type },
    { title: "Flags", cell: ({ durable, auto_delete, internal }) => [!durable && badge("transient", "warn"), auto_delete && badge("auto-delete"), internal && badge("internal")] },
    { title: "Alternate", cell: ({ alternate }) => alternate ?? "–" },
    { title: "Bindings", kind: "number", cell: ({ bindings }) => number(bindings) },
    { title: "Actions", kind: "actions", cell: ({ name, fixed }) => !fixed && removal("Delete", path`exchanges/${name}`, `Delete ${name} and its bindings?`) },
  ],
});

const bindingList = () => paged({
  route: "bindings",
  key: (/** @type {Binding} */ { id }) => id,
  empty: "Nothing is bound, so a message to an exchange reaches no queue.",
  columns: [
    { title: "From", cell: ({ exchange }) => exchange },
    { title: "Key", cell: ({ key }) => key || "–" },
    { title: "Arguments", kind: "prose", cell: (binding) => Object.entries(binding.arguments).map(([name, value]) => `${name} = ${JSON.stringify(value)}`).join(", ") || "–" },
    { title: "To", cell: ({ queue, to_exchange }) => (queue === null ? [badge("exchange"), to_exchange] : link(path`#/queues/${queue}`, queue)) },
    { title: "Actions", kind: "actions", cell: ({ id, exchange, queue, to_exchange, fixed }) => !fixed && removal("Unbind", path`bindings/${id}`, `Unbind ${queue ?? to_exchange} from ${exchange}?`) },
  ],
});

/** @returns {View} */
export function exchanges() {
  const [listed, bound] = [exchangeList(), bindingList()];
  const declare = form("row", "Declare", ({ name, type }) => ask(path`exchanges/${name}`, "PUT", { type }).then(() => `Declared ${name}.`),
    field("Name", { name: "name", required: true }),
    h("label", {}, "Type", h("select", { name: "type" }, TYPES.map((type) => h("option", {}, type)))));
  const bind = form("row", "Bind", (fields) => ask("bindings", "POST", fields).then(() => `Bound ${fields.queue}.`),
    field("Exchange", { name: "exchange", required: true }), field("Key", { name: "key" }), field("Queue", { name: "queue", required: true }));
  return {
    nodes: [h("h1", {}, "Exchanges"), section("Exchanges", listed.node, declare), section("Bindings", bound.node, bind)],
    refresh: () => Promise.all([listed.refresh(), bound.refresh()]),
  };
}
