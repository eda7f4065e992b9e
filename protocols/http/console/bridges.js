// The links to other brokers.

import { ask } from "./api.js";
import { number } from "./format.js";
import { empty, table } from "./table.js";
import { badge, heading, section } from "./widgets.js";

/** @type {Column<Bridge>[]} */
const COLUMNS = [
  { title: "Bridge", kind: "name", cell: ({ name }) => name },
  { title: "State", cell: ({ state, warning }) => [badge(state, state === "connected" ? "good" : "bad"), warning !== null && badge("unconfirmed", "warn")] },
  { title: "Carries", kind: "prose", cell: ({ direction, local, remote, url }) => (direction === "in" ? `${remote} at ${url} to ${local}` : `${local} to ${direction === "both" ? "and from " : ""}${remote} at ${url}`) },
  { title: "Forwarded", kind: "number", cell: ({ forwarded }) => number(forwarded) },
  { title: "In flight", kind: "number", cell: ({ in_flight }) => number(in_flight) },
  { title: "Refused", kind: "number", cell: ({ refused }) => number(refused) },
  { title: "Last error", kind: "prose", cell: ({ last_error, last_error_at_ms, warning }) => (last_error_at_ms ? `${new Date(last_error_at_ms).toLocaleString()}: ${last_error}` : (warning ?? "–")) },
];

/** @returns {View} */
export function bridges() {
  /** @type {Bridge[] | null} */
  let known = null;
  const none = empty("There is no bridge. A [[bridges]] entry in the configuration links this broker to another.");
  return {
    title: "Bridges",
    render: () => [heading("Bridges"), known && section("Links to other brokers", known.length ? table("bridges", COLUMNS, known, ({ name }) => name) : none)],
    refresh: async () => (known = (await ask("bridges")).items),
  };
}
