// The broker at a glance, and its queues.

import { ask, path } from "./api.js";
import { SPAN, lines } from "./chart.js";
import { badge, field, form, h, link, note, section, show, terms } from "./dom.js";
import { bytes, number, time } from "./format.js";
import { paged } from "./list.js";

/** They outlive the page, so that its charts go on after a look elsewhere.
 * @type {{at: number, figures: Overview}[]} */
const samples = [];

/** @param {"published" | "delivered"} count */
const rates = (count) =>
  samples.slice(1).map(({ at, figures }, index) => Math.max(0, (figures[count] - samples[index].figures[count]) / (at - samples[index].at)));

/** @param {Queue} queue */
const states = (queue) => [
  queue.paused && badge("paused", "warn"),
  queue.parked_groups > 0 && badge(`${number(queue.parked_groups)} parked`, "bad"),
  queue.ready > 0 && (queue.takes_dead_letters ? badge("dead letters", "warn") : !queue.consumers && badge("no consumer", "warn")),
  queue.kind !== "queue" && badge(queue.kind),
];

/** @type {Column<Queue>[]} */
const COLUMNS = [
  { title: "Queue", cell: (queue) => link(path`#/queues/${queue.name}`, queue.name) },
  { title: "State", cell: states },
  { title: "Ready", kind: "number", cell: (queue) => number(queue.ready) },
  { title: "In flight", kind: "number", cell: (queue) => number(queue.in_flight) },
  { title: "Consumers", kind: "number", cell: (queue) => number(queue.consumers) },
  { title: "Lanes", kind: "number", cell: (queue) => number(queue.groups) },
  { title: "Oldest", kind: "number", cell: (queue) => time(queue.oldest_age_ms) },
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

/** @returns {View} */
export function overview() {
  const [notes, tiles, rate, depth] = [h("div", { className: "stack" }), h("dl", { className: "tiles" }), h("div", {}), h("div", {})];
  const memory = h("dl", { className: "tiles" });
  const empty = [
    h("p", {}, "There are no queues yet. A queue is created by its first message: ", link("#/send", "send one from here"), ", or run"),
    h("pre", {}, "lanemq send orders 'buy 5' --group IBM"),
  ];
  const queues = paged({ route: "queues", columns: COLUMNS, key: (queue) => queue.name, empty });
  const create = form("row", "Create", async ({ name }) => {
    // Declaring a queue that exists would replace its settings.
    await ask(path`queues/${name}`).catch(() => ask(path`queues/${name}`, "PUT"));
    location.hash = path`#/queues/${name}/settings`;
    return `The queue ${name} is there.`;
  }, field("Name", { name: "name", required: true }));

  async function refresh() {
    /** @type {Overview} */
    const figures = await ask("overview");
    samples.push({ at: performance.now() / 1000, figures });
    samples.splice(0, samples.length - SPAN - 1);
    show(notes,
      figures.disk_low && note(`Free disk space is below limits.disk_free. Durable sends wait. The largest backlogs: ${largestBacklogs(figures)}.`),
      figures.memory_full && note("The broker is at limits.memory. Sends wait for consumers to catch up."));
    show(tiles, terms({
      Messages: number(figures.messages),
      Connections: number(Object.values(figures.connections).reduce((sum, count) => sum + count, 0)),
      [`Memory, of ${bytes(figures.memory_limit_bytes)}`]: bytes(figures.memory_bytes),
      "Dead-lettered": number(figures.dead_lettered),
      Dropped: number(figures.dropped),
    }));
    show(memory, terms(memoryInUse(figures)));
    show(rate, lines({ published: rates("published"), delivered: rates("delivered") }));
    show(depth, lines({ "in queues and sessions": samples.slice(-SPAN).map(({ figures }) => figures.messages) }));
    await queues.refresh();
  }
  const charts = h("div", { className: "pair" }, section("Messages a second", rate), section("Depth", depth));
  return { nodes: [h("h1", {}, "Overview"), notes, tiles, charts, section("Queues", queues.node), section("New queue", create), section("Memory", memory)], refresh };
}
