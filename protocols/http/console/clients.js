// Connections, MQTT sessions, subscriptions, retained messages and XA transactions.

import { ask, path } from "./api.js";
import { action, badge, h, removal, section, tabs } from "./dom.js";
import { number, time } from "./format.js";
import { paged } from "./list.js";
import { excerpt } from "./messages.js";

const connections = () => paged({
  route: "connections",
  key: (/** @type {Connection} */ { id }) => id,
  empty: "No client is connected. The broker prints its addresses when it starts.",
  columns: [
    { title: "Client", cell: ({ client, held }) => [held > 0 && badge("waits for room", "warn"), client] },
    { title: "Protocol", cell: ({ protocol }) => protocol },
    { title: "Address", cell: ({ address }) => address },
    { title: "User", cell: ({ user }) => user ?? "–" },
    { title: "Connected", kind: "number", cell: ({ connected_ms }) => time(connected_ms) },
    { title: "In flight", kind: "number", cell: ({ in_flight }) => number(in_flight) },
    { title: "Actions", kind: "actions", cell: ({ id, client }) => removal("Disconnect", path`connections/${id}`, `Disconnect ${client}?`) },
  ],
});

const sessions = () => paged({
  route: "sessions",
  key: (/** @type {Session} */ { client }) => client,
  empty: "There is no MQTT session. Each MQTT client has one, which may outlive its connection.",
  columns: [
    { title: "Client", cell: ({ client }) => client },
    { title: "State", cell: ({ connected }) => (connected ? badge("connected", "good") : badge("offline")) },
    { title: "User", cell: ({ user }) => user ?? "–" },
    { title: "MQTT", cell: ({ protocol_version }) => protocol_version ?? "–" },
    { title: "Keep-alive", kind: "number", cell: ({ keep_alive }) => (keep_alive ? time(1000 * keep_alive) : "–") },
    { title: "Last seen", kind: "number", cell: ({ last_seen_ms }) => time(last_seen_ms) },
    { title: "Expires in", kind: "number", cell: ({ expires_in_ms }) => time(expires_in_ms) },
    { title: "Subscriptions", kind: "number", cell: ({ subscriptions }) => number(subscriptions) },
    { title: "Ready", kind: "number", cell: ({ ready }) => number(ready) },
    { title: "Dropped", kind: "number", cell: ({ dropped }) => number(dropped) },
    { title: "Actions", kind: "actions", cell: ({ client }) => removal("Delete", path`sessions/${client}`, `Delete the session of ${client} and its messages for good?`) },
  ],
});

const subscriptions = () => paged({
  route: "subscriptions",
  key: (/** @type {Subscription} */ subscription) => JSON.stringify(subscription),
  empty: "Nothing subscribes to a topic, so a message to one reaches nobody. A queue's `topics` setting makes it subscribe.",
  columns: [
    { title: "Filter", cell: ({ filter }) => filter },
    { title: "Feeds", cell: ({ subscriber, durable }) => [durable && badge("durable"), subscriber] },
    { title: "Selector", cell: ({ selector }) => selector ?? "–" },
    { title: "QoS", kind: "number", cell: ({ qos }) => String(qos ?? "–") },
  ],
});

const retained = () => paged({
  route: "retained",
  key: (/** @type {Message} */ { id }) => id,
  empty: "No message is retained. An MQTT client asks for that with the retain flag.",
  columns: [
    { title: "Topic", cell: ({ id }) => id },
    { title: "Body", cell: excerpt },
    { title: "Age", kind: "number", cell: ({ age_ms }) => time(age_ms) },
    { title: "Actions", kind: "actions", cell: ({ id }) => !id.startsWith("$SYS/") && removal("Clear", path`retained/${id}`, `Clear the retained message of ${id}?`) },
  ],
});

/** @param {string} id @param {string} label @param {string} step */
const decision = (id, label, step) =>
  action(label, () => ask(path`transactions/${id}/${step}`, "POST").then(() => "Done."), `${label} ${id}? Its transaction manager may decide otherwise elsewhere.`);

const transactions = () => paged({
  route: "transactions",
  key: (/** @type {Transaction} */ { id }) => id,
  empty: "No XA transaction awaits its transaction manager.",
  columns: [
    { title: "XID", cell: ({ id }) => id },
    { title: "State", cell: ({ state }) => badge(state, state === "prepared" ? "warn" : "") },
    { title: "User", cell: ({ user }) => user ?? "–" },
    { title: "Age", kind: "number", cell: ({ age_ms }) => time(age_ms) },
    { title: "Sent", kind: "number", cell: ({ sent }) => number(sent) },
    { title: "Received", kind: "number", cell: ({ received }) => number(received) },
    { title: "Addresses", kind: "prose", cell: ({ addresses }) => addresses.join(", ") },
    { title: "Actions", kind: "actions", cell: ({ id, state }) => (state === "prepared"
      ? [decision(id, "Commit", "commit"), decision(id, "Roll back", "rollback")]
      : removal("Forget", path`transactions/${id}`, `Forget ${id}? Its transaction manager can then no longer learn of the decision.`)) },
  ],
});

const LISTS = { Connections: connections, Sessions: sessions, Subscriptions: subscriptions, Retained: retained, Transactions: transactions };

/** @param {string[]} names @returns {View} */
export function clients([tab]) {
  /** @param {string} title */
  const address = (title) => `#/clients/${title.toLowerCase()}`;
  const [title, make] = Object.entries(LISTS).find(([title]) => title.toLowerCase() === tab) ?? ["Connections", connections];
  const [pages, list] = [Object.fromEntries(Object.keys(LISTS).map((title) => [title, address(title)])), make()];
  return { nodes: [h("h1", {}, "Clients"), h("nav", { ariaLabel: "Clients" }, tabs(pages, address(title))), section(title, list.node)], refresh: list.refresh };
}
