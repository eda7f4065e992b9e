// The messages in a queue, and one message whole.

import { ask, path } from "./api.js";
import { action, badge, field, h, link, section, show, terms } from "./dom.js";
import { bytes, some, time } from "./format.js";
import { paged } from "./list.js";

const MOST_SHOWN = 200_000;

/** @param {Message} message */
export const excerpt = ({ body, body_base64, body_bytes }) => body?.slice(0, 120) || (body_bytes ? `(${bytes(body_bytes)}, ${body_base64 ? "binary" : "hidden"})` : "(empty)");

/** @param {string} queue @param {Message} message */
export const replay = (queue, { id, dead_source, in_flight }) =>
  dead_source !== undefined && !in_flight &&
  action("Replay", () => ask(path`queues/${queue}/messages/${id}/replay`, "POST").then(({ count }) => `Replayed ${some(count, "dead letter")} to ${dead_source}.`));

/** @param {string} queue @returns {Column<Message>[]} */
export const columnsOf = (queue) => [
  { title: "Body", cell: (message) => link(path`#/messages/${queue}/${message.id}`, excerpt(message)) },
  { title: "Group", cell: ({ group }) => group ?? "–" },
  { title: "State", cell: ({ in_flight, dead_reason, dead_source, dead_description }) => [in_flight && badge("in flight"), dead_reason ? [badge(dead_reason, "bad"), `from ${dead_source}`, dead_description ? `: ${dead_description.slice(0, 200)}` : ""] : !in_flight && "waiting"] },
  { title: "Priority", kind: "number", cell: ({ priority }) => String(priority) },
  { title: "Age", kind: "number", cell: ({ age_ms }) => time(age_ms) },
  { title: "", kind: "actions", cell: (message) => replay(queue, message) },
];

/** @param {string} queue @param {string} group */
export function messages(queue, group) {
  const filters = field("Group", { name: "group", type: "search", value: group });
  const list = paged({ route: path`queues/${queue}/messages`, columns: columnsOf(queue), key: ({ id }) => id, empty: "No message waits here.", filters });
  return { nodes: [section("Messages", list.node)], refresh: list.refresh };
}

/** @param {Record<string, unknown>} fields */
const listed = (fields) =>
  h("dl", { className: "fields" }, terms(Object.fromEntries(Object.entries(fields).map(([name, value]) => [name, String(value ?? "–")]))));

/** It is read once, and so stays on the page when a consumer takes it. @param {string[]} names @returns {View} */
export function message([queue, id]) {
  const [title, parts] = [h("h1", {}, "A message in ", link(path`#/queues/${queue}/messages`, queue)), h("div", { className: "stack" })];
  const head = h("div", { className: "row" }, title);

  async function refresh() {
    if (parts.firstChild) return;
    /** @type {Message} */
    const whole = await ask(path`queues/${queue}/messages/${id}`);
    const { body, body_base64, properties, ...fields } = whole;
    const text = body ?? body_base64 ?? "";
    show(head, title, replay(queue, whole));
    show(parts,
      (body ?? body_base64) === undefined ? section("Body", h("p", {}, "Only an admin may see it.")) : section(body === undefined ? "Body, as base64" : "Body", h("pre", {}, text.slice(0, MOST_SHOWN)), text.length > MOST_SHOWN && h("p", {}, "This is its start. The API gives all of it.")),
      properties ? section("Properties", listed(properties)) : null,
      section("Fields", listed(Object.fromEntries(Object.entries(fields).filter(([name]) => name !== "truncated")))));
  }
  return { nodes: [head, parts], refresh };
}
