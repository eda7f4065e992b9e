// The links to other brokers.

import { ask } from "./api.js";
import { badge, h, section } from "./dom.js";
import { number } from "./format.js";
import { table } from "./list.js";

/** @type {Column<Bridge>[]} */
const COLUMNS = [
  { title: "Bridge", cell: ({ name }) => name },
  { title: "State", cell: ({ state, warning }) => [badge(state, state === "connected" ? "good" : "bad"), warning !== null && badge("unconfirmed", "warn")] },
  { title: "Carries", kind: "prose", cell: ({ direction, local, remote, url }) => (direction === "in" ? `${remote} at ${url} to ${local}` : `${local} to ${direction === "both" ? "and from " : ""}${remote} at ${url}`) },
  { title: "Forwarded", kind: "number", cell: ({ forwarded }) => number(forwarded) },
  { title: "In flight", kind: "number", cell: ({ in_flight }) => number(in_flight) },
  { title: "Refused", kind: "number", cell: ({ refused }) => number(refused) },
  { title: "Last error", kind: "prose", cell: ({ last_error, last_error_at_ms, warning }) => (last_error_at_ms ? `${new Date(last_error_at_ms).toLocaleString()}: ${last_error}` : (warning ?? "–")) },
];

/** @returns {View} */
export function bridges() {
  const rows = table(COLUMNS, ({ name }) => name, "There is no bridge. A [[bridges]] entry in the configuration links this broker to another.");
  const refresh = async () => rows.update((await ask("bridges")).items);
  return { nodes: [h("h1", {}, "Bridges"), section("Bridges", rows.node)], refresh };
}
