// Connections, MQTT sessions, subscriptions, retained messages and XA transactions.

import { action, removal } from "./actions.js";
import { path } from "./address.js";
import { ask } from "./api.js";
import { marked, number, time } from "./format.js";
import { list, pagesOf } from "./list.js";
import { excerpt } from "./message-columns.js";
import { badge, heading, link, section, tabs } from "./widgets.js";

const connections = () => list({
  label: "connections",
  load: pagesOf("connections"),
  key: (/** @type {Connection} */ { id }) => id,
  ifEmpty: "No client is connected. The broker prints its addresses when it starts.",
  columns: [
    { title: "Client", kind: "name", cell: ({ client, held }) => [held > 0 && badge("waits for room", "warn"), client] },
    { title: "Protocol", cell: ({ protocol }) => protocol },
    { title: "Address", cell: ({ address }) => address },
    { title: "User", cell: ({ user }) => user ?? "–" },
    { title: "Connected", kind: "number", cell: ({ connected_ms }) => time(connected_ms) },
    { title: "In flight", kind: "number", cell: ({ in_flight }) => number(in_flight) },
    { title: "Actions", kind: "actions", cell: ({ id, client }) => removal("Disconnect", path`connections/${id}`, `Disconnect ${client}?`, `Disconnected ${client}.`) },
  ],
});

const sessions = () => list({
  label: "sessions",
  load: pagesOf("sessions"),
  key: (/** @type {Session} */ { client }) => client,
  ifEmpty: "There is no MQTT session. Each MQTT client has one, which may outlive its connection.",
  columns: [
    { title: "Client", kind: "name", cell: ({ client }) => marked(client) },
    { title: "State", cell: ({ connected }) => (connected ? badge("connected", "good") : badge("offline")) },
    { title: "User", cell: ({ user }) => user ?? "–" },
    { title: "MQTT", cell: ({ protocol_version }) => protocol_version ?? "–" },
    { title: "Keep-alive", kind: "number", cell: ({ keep_alive }) => (keep_alive ? time(1000 * keep_alive) : "–") },
    { title: "Last seen", kind: "number", cell: ({ last_seen_ms }) => time(last_seen_ms) },
    { title: "Expires in", kind: "number", cell: ({ expires_in_ms }) => time(expires_in_ms) },
    { title: "Subscriptions", kind: "number", cell: ({ subscriptions }) => number(subscriptions) },
    { title: "Ready", kind: "number", cell: ({ ready }) => number(ready) },
    { title: "Dropped", kind: "number", cell: ({ dropped }) => number(dropped) },
    { title: "Actions", kind: "actions", cell: ({ client }) => removal("Delete", path`sessions/${client}`, `Delete the session of ${client} and its messages for good?`, `Deleted the session of ${client}.`) },
  ],
});

const subscriptions = () => list({
  label: "subscriptions",
  load: pagesOf("subscriptions"),
  key: (/** @type {Subscription} */ subscription) => JSON.stringify(subscription),
  ifEmpty: "Nothing subscribes to a topic, so a message to one reaches nobody. A queue's `topics` setting makes it subscribe.",
  columns: [
    { title: "Filter", kind: "name", cell: ({ filter }) => filter },
    { title: "Feeds", cell: ({ subscriber, durable }) => [durable && badge("durable"), subscriber] },
    { title: "Selector", cell: ({ selector }) => selector ?? "–" },
    { title: "QoS", kind: "number", cell: ({ qos }) => String(qos ?? "–") },
  ],
});

const retained = () => list({
  label: "retained",
  load: pagesOf("retained"),
  key: (/** @type {Message} */ { id }) => id,
  ifEmpty: "No message is retained. An MQTT client asks for that with the retain flag.",
  columns: [
    { title: "Topic", kind: "name", cell: ({ id }) => link(path`#/retained/${id}`, marked(id)) },
    { title: "Body", kind: "prose", cell: excerpt },
    { title: "Age", kind: "number", cell: ({ age_ms }) => time(age_ms) },
    { title: "Actions", kind: "actions", cell: ({ id }) => !id.startsWith("$SYS/") && removal("Clear", path`retained/${id}`, `Clear the retained message of ${id}?`, `Cleared ${id}.`) },
  ],
});

/** @param {string} id @param {string} label @param {string} step */
const decision = (id, label, step) =>
  action(label, () => ask(path`transactions/${id}/${step}`, "POST").then(() => "Done."), `${label} ${id}? Its transaction manager may decide otherwise elsewhere.`);

const transactions = () => list({
  label: "transactions",
  load: pagesOf("transactions"),
  key: (/** @type {Transaction} */ { id }) => id,
  ifEmpty: "No XA transaction awaits its transaction manager.",
  columns: [
    { title: "XID", kind: "name", cell: ({ id }) => id },
    { title: "State", cell: ({ state }) => badge(state, state === "prepared" ? "warn" : "") },
    { title: "User", cell: ({ user }) => user ?? "–" },
    { title: "Age", kind: "number", cell: ({ age_ms }) => time(age_ms) },
    { title: "Sent", kind: "number", cell: ({ sent }) => number(sent) },
    { title: "Received", kind: "number", cell: ({ received }) => number(received) },
    { title: "Addresses", kind: "prose", cell: ({ addresses }) => addresses.join(", ") },
    { title: "Actions", kind: "actions", cell: ({ id, state }) => (state === "prepared"
      ? [decision(id, "Commit", "commit"), decision(id, "Roll back", "rollback")]
      : removal("Forget", path`transactions/${id}`, `Forget ${id}? Its transaction manager can then no longer learn of the decision.`, `Forgot ${id}.`)) },
  ],
});

const LISTS = { Connections: connections, Sessions: sessions, Subscriptions: subscriptions, Retained: retained, Transactions: transactions };

/** @param {string[]} names @returns {View} */
export function clients([tab]) {
  const [title, make] = Object.entries(LISTS).find(([title]) => title.toLowerCase() === tab) ?? ["Connections", connections];
  const pages = Object.fromEntries(Object.keys(LISTS).map((title) => [title, `#/clients/${title.toLowerCase()}`]));
  const { render, refresh } = make();
  return { title, render: () => [heading("Clients"), tabs("Clients", pages, title), section(title, render())], refresh };
}
