// The broker at a glance, and its queues.

import { path } from "./address.js";
import { ask, hasStatus, request } from "./api.js";
import { spanChoice } from "./chart.js";
import { h } from "./dom.js";
import { bytes, number, time } from "./format.js";
import { field, form } from "./forms.js";
import { SAMPLE_EVERY_MS, historyCharts } from "./history.js";
import { list, pagesOf } from "./list.js";
import { session } from "./session.js";
import { badge, heading, link, note, queueLink, section, tiles } from "./widgets.js";

/** @param {Queue} queue */
const states = (queue) => [
  queue.paused && badge("paused", "warn"),
  queue.parked_groups > 0 && badge(`${number(queue.parked_groups)} parked`, "bad"),
  queue.ready > 0 && (queue.takes_dead_letters ? badge("dead letters", "warn") : !queue.consumers && badge("no consumer", "warn")),
  queue.kind !== "queue" && badge(queue.kind),
];

/** @type {Column<Queue>[]} */
const COLUMNS = [
  { title: "Queue", kind: "name", cell: (queue) => queueLink(queue.name) },
  { title: "State", cell: states },
  { title: "Ready", kind: "number", cell: (queue) => number(queue.ready) },
  { title: "In flight", kind: "number", cell: (queue) => number(queue.in_flight) },
  { title: "Delayed", kind: "number", cell: ({ name, delayed }) => (delayed ? link(path`#/queues/${name}/delayed`, number(delayed)) : "0") },
  { title: "Consumers", kind: "number", cell: (queue) => number(queue.consumers) },
  { title: "Lanes", kind: "number", cell: (queue) => number(queue.groups) },
  { title: "Oldest", kind: "number", cell: (queue) => time(queue.oldest_age_ms) },
];

const NO_QUEUES = [
  h("p", {}, "There are no queues yet. A queue is created by its first message: ", link("#/send", "send one from here"), ", or run"),
  h("pre", {}, "lanemq send orders 'buy 5' --group IBM"),
];

/** @param {Overview} figures */
const largestBacklogs = (figures) =>
  figures.largest_backlogs.map((backlog) => `${backlog.name}, ${bytes(backlog.bytes)}`).join("; ") || "none";

/** @param {Overview} figures */
const memoryInUse = (figures) =>
  Object.fromEntries(Object.entries(figures.memory_by_category)
    .filter(([, used]) => used > 0)
    .sort(([, a], [, b]) => b - a)
    .map(([category, used]) => [category.replace("_", " "), bytes(used)]));

/** @param {Overview} figures */
const summary = (figures) => [
  figures.disk_low && note(`Free disk space is below limits.disk_free. Durable sends wait. The largest backlogs: ${largestBacklogs(figures)}.`),
  figures.memory_full && note("The broker is at limits.memory. Sends wait for consumers to catch up."),
  tiles({
    Messages: number(figures.messages),
    Connections: number(Object.values(figures.connections).reduce((sum, count) => sum + count, 0)),
    [`Memory, of ${bytes(figures.memory_limit_bytes)}`]: bytes(figures.memory_bytes),
    "Dead-lettered": number(figures.dead_lettered),
    Dropped: number(figures.dropped),
  }),
];

/** @param {Record<string, string>} values */
async function create({ name }) {
  if (!name) throw new Error("name: a queue needs one");
  await request(path`queues/${name}`, { method: "PUT", headers: { "If-None-Match": "*" } }).catch((error) => {
    throw hasStatus(error, 412) ? new Error(`name: the queue ${name} exists already`) : error;
  });
  location.hash = path`#/queues/${name}/settings`;
  return `Created the queue ${name}.`;
}

/** @returns {View} */
export function overview() {
  /** @type {Overview | null} */
  let figures = null;
  /** @type {Sample[]} */
  let samples = [];
  let sampledAt = -Infinity;
  const queues = list({ label: "queues", load: pagesOf("queues"), columns: COLUMNS, key: ({ name }) => name, ifEmpty: NO_QUEUES });

  async function refreshHistory() {
    if (performance.now() - sampledAt < SAMPLE_EVERY_MS / 2) return;
    /** @type {Page<{at_ms: number, published: number, delivered: number, messages: number}>} */
    const { items } = await ask("history");
    samples = items.map(({ at_ms, published, delivered, messages }) => [at_ms, published, delivered, messages]);
    sampledAt = performance.now();
  }

  async function refresh() {
    [figures] = await Promise.all([ask("overview"), refreshHistory(), queues.refresh()]);
  }

  const render = () => [
    heading("Overview", spanChoice()),
    figures && [
      summary(figures),
      h("div", { class: "charts" }, historyCharts(samples, ["published", "delivered", "in queues and sessions"])),
      section("Queues", queues.render()),
      session.isAdmin && section("New queue", form({ name: "queue", layout: "row", submit: "Create", work: create }, field("Name", { name: "name", required: true }))),
      section("Memory", tiles(memoryInUse(figures))),
    ],
  ];
  return { title: "Overview", render, refresh };
}
