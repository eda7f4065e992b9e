// One queue: its figures and actions, above its lanes, messages or settings.

import { action } from "./actions.js";
import { currentPath, path } from "./address.js";
import { ask, runJob } from "./api.js";
import { bars, spanChoice } from "./chart.js";
import { h } from "./dom.js";
import { bytes, marked, number, some, time } from "./format.js";
import { historyCharts, sampleQueue } from "./history.js";
import { lanes } from "./lanes.js";
import { messages } from "./messages.js";
import { session } from "./session.js";
import { settings } from "./settings.js";
import { heading, note, section, tabs, tiles } from "./widgets.js";

/** @type {Record<string, [title: string, (name: string) => QueueTab]>} */
const TABS = {
  "": ["Lanes", lanes],
  messages: ["Messages", (name) => messages(name, false)],
  delayed: ["Delayed", (name) => messages(name, true)],
  settings: ["Settings", settings],
};

/** @param {Queue} queue */
function actions({ name, paused, kind, declared_by }) {
  const [route, shown] = [path`queues/${name}`, marked(name)];
  async function remove() {
    const from = currentPath();
    await runJob(route, "DELETE");
    if (currentPath() === from) location.hash = "#/";
    return `${shown} is deleted.`;
  }
  return [
    paused
      ? action("Resume queue", () => ask(`${route}/resume`, "POST").then(() => `${shown} delivers again.`))
      : action("Pause queue", () => ask(`${route}/pause`, "POST").then(() => `${shown} is paused.`)),
    action("Purge", () => runJob(`${route}/purge`).then(({ count }) => `Dropped ${some(count, "message")}.`), `Drop all waiting and delayed messages of ${shown} for good?`),
    declared_by !== "file" && ["queue", "subscription"].includes(kind) && action("Delete queue", remove, `Delete ${shown} and its messages for good?`),
  ];
}

/** @param {string} name */
function tabLinks(name) {
  const own = Object.entries(TABS).map(([tab, [title]]) => [title, path`#/queues/${name}` + (tab && `/${tab}`)]);
  const encoded = encodeURIComponent(name);
  return { ...Object.fromEntries(own), ...(session.isAdmin && { Send: `#/send?to=${encoded}`, Trace: `#/trace?queue=${encoded}` }) };
}

/** @param {Queue} queue */
const summary = (queue) => [
  queue.paused && note("This queue is paused. It takes messages, and delivers none."),
  tiles({
    Ready: number(queue.ready),
    "In flight": number(queue.in_flight),
    Delayed: number(queue.delayed),
    Lanes: number(queue.groups),
    Oldest: time(queue.oldest_age_ms),
    Size: bytes(queue.bytes),
  }),
];

/** @param {string[]} names @returns {View} */
export function queue([name, tab = ""]) {
  const [title, make] = TABS[Object.hasOwn(TABS, tab) ? tab : ""];
  const [part, hasCharts] = [make(name), make === lanes];
  /** @type {Queue | null} */
  let known = null;
  /** @type {Sample[] | null} */
  let samples = null;

  async function refresh() {
    /** @type {Queue} */
    const figures = await ask(path`queues/${name}`);
    samples = sampleQueue(figures, samples);
    await part.refresh(figures);
    known = figures;
  }

  const render = () => [
    heading(marked(name), known && actions(known)),
    h("div", { class: "heading" }, tabs("Queue", tabLinks(name), title), hasCharts && spanChoice()),
    known && [
      summary(known),
      hasCharts && h("div", { class: "charts" },
        historyCharts(samples ?? [], ["enqueued", "accepted", "ready or in flight"]), section("Depth by priority", bars(known.by_priority))),
      part.render(known),
    ],
  ];
  return { title: marked(name), render, refresh, leave: part.leave };
}
