// Exchanges and their bindings.

import { removal } from "./actions.js";
import { path } from "./address.js";
import { ask } from "./api.js";
import { marked, number } from "./format.js";
import { choice, field, form } from "./forms.js";
import { stringify } from "./json.js";
import { list, pagesOf } from "./list.js";
import { session } from "./session.js";
import { badge, heading, queueLink, section } from "./widgets.js";

const TYPES = ["direct", "fanout", "topic", "headers"];

const exchangeList = () => list({
  label: "exchanges",
  load: pagesOf("exchanges"),
  key: (/** @type {Exchange} */ { name }) => name,
  ifEmpty: "There is no exchange.",
  columns: [
    { title: "Exchange", kind: "name", cell: ({ name }) => marked(name) },
    { title: "Type", cell: ({ type }) => type },
    { title: "Flags", cell: ({ durable, auto_delete, internal }) => [!durable && badge("transient", "warn"), auto_delete && badge("auto-delete"), internal && badge("internal")] },
    { title: "Alternate", cell: ({ alternate }) => alternate ?? "–" },
    { title: "Bindings", kind: "number", cell: ({ bindings }) => number(bindings) },
    { title: "Actions", kind: "actions", cell: ({ name, fixed }) => !fixed && removal("Delete", path`exchanges/${name}`, `Delete ${name} and its bindings?`, `Deleted ${name}.`) },
  ],
});

const bindingList = () => list({
  label: "bindings",
  load: pagesOf("bindings"),
  prefix: "binding_",
  key: (/** @type {Binding} */ { id }) => id,
  ifEmpty: "Nothing is bound, so a message to an exchange reaches no queue.",
  columns: [
    { title: "From", kind: "name", cell: ({ exchange }) => exchange },
    { title: "Key", cell: ({ key }) => key || "–" },
    { title: "Arguments", kind: "prose", cell: (binding) => Object.entries(binding.arguments).map(([name, value]) => `${name} = ${stringify(value)}`).join(", ") || "–" },
    { title: "To", cell: ({ queue, to_exchange }) => (queue === null ? [badge("exchange"), to_exchange] : queueLink(queue)) },
    { title: "Actions", kind: "actions", cell: ({ id, exchange, queue, to_exchange, fixed }) => !fixed && removal("Unbind", path`bindings/${id}`, `Unbind ${queue ?? to_exchange} from ${exchange}?`, `Unbound ${queue ?? to_exchange}.`) },
  ],
});

/** @param {Record<string, string>} values */
const declare = ({ name, type }) => ask(path`exchanges/${name}`, "PUT", { type }).then(() => `Declared ${name}.`);

/** @param {Record<string, string>} values */
const bind = (values) => ask("bindings", "POST", values).then(() => `Bound ${values.queue}.`);

/** @returns {View} */
export function exchanges() {
  const [listed, bound] = [exchangeList(), bindingList()];
  const render = () => [
    heading("Exchanges"),
    section("Exchanges", listed.render(), session.isAdmin && form({ name: "exchange", layout: "row", submit: "Declare", work: declare },
      field("Name", { name: "name", required: true }), choice("Type", { name: "type" }, TYPES.map((type) => [type])))),
    section("Bindings", bound.render(), session.isAdmin && form({ name: "binding", layout: "row", submit: "Bind", work: bind },
      field("Exchange", { name: "exchange", required: true }), field("Key", { name: "key" }), field("Queue", { name: "queue", required: true }))),
  ];
  return { title: "Exchanges", render, refresh: () => Promise.all([listed.refresh(), bound.refresh()]) };
}
