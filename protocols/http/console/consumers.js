// A queue's consumers, with the slow ones first.

import { action } from "./actions.js";
import { parameter, path, setParameters } from "./address.js";
import { runJob } from "./api.js";
import { h } from "./dom.js";
import { marked, number, rate, some, time } from "./format.js";
import { empty, table } from "./table.js";
import { badge, button, link, note, quiet, row, section } from "./widgets.js";

const SHOWN_AT_FIRST = 10;
const SLOW_AFTER_MS = 3000;
const SLOW_FACTOR = 3;

/** @param {Consumer} consumer */
const heldMs = ({ oldest_unsettled }) => oldest_unsettled?.held_ms ?? 0;

/** @param {Consumer} consumer */
const works = ({ browsing, standby }) => !browsing && !standby;

/** How many lanes each has, of those that can be given more. @param {Consumer[]} all */
export const sharesOf = (all) => all.filter((consumer) => works(consumer) && consumer.connection !== null).map(({ groups }) => groups);

/** Those that have held a message far longer than the middle one has. @param {Consumer[]} all */
function slowAmong(all) {
  const held = all.filter(works).map(heldMs).sort((a, b) => a - b);
  const usual = held[Math.floor((held.length - 1) / 2)] ?? 0;
  return new Set(all.filter((consumer) => heldMs(consumer) > Math.max(SLOW_AFTER_MS, SLOW_FACTOR * usual)));
}

/** @param {string} queue @param {Consumer[]} all @param {Set<Consumer>} slow @returns {Column<Consumer>[]} */
function columns(queue, all, slow) {
  const owned = all.reduce((sum, { groups }) => sum + groups, 0);
  /** @param {Consumer} consumer */
  const marks = (consumer) => [
    slow.has(consumer) && badge("slow", "bad"),
    consumer.standby && badge("standby"),
    consumer.priority !== 0 && badge(`priority ${consumer.priority}`),
    consumer.browsing && badge("browsing"),
    consumer.selective && badge("selective"),
  ];
  /** @param {Consumer} consumer */
  const oldest = ({ oldest_unsettled: held }) =>
    held ? [link(path`#/messages/${queue}/${held.id}`, `held for ${time(held.held_ms)}`), held.group && quiet(` in ${marked(held.group)}`)] : "–";
  return [
    { title: "Consumer", kind: "name", cell: (consumer) => [marks(consumer), consumer.name] },
    { title: "Share of lanes", cell: ({ groups }) => [h("progress", { max: owned || 1, value: groups, "aria-hidden": "true" }), number(groups)] },
    { title: "Oldest unsettled", kind: "prose", cell: oldest },
    { title: "Acks a second", kind: "number", cell: ({ acks_per_second }) => rate(acks_per_second) },
    { title: "Accepted", kind: "number", cell: ({ accepted }) => number(accepted) },
    { title: "In flight", kind: "number", cell: ({ in_flight }) => number(in_flight) },
    { title: "Credit", kind: "number", cell: ({ credit }) => number(credit) },
  ];
}

/** @param {Queue} queue @param {Consumer[]} all @param {boolean} canRebalance */
export function consumers({ name, consumers: count }, all, canRebalance) {
  if (!all.length) return section("Consumers", empty("No consumer is attached. ", h("code", {}, "lanemq receive QUEUE"), " is one."));
  const [slow, shares, showsAll] = [slowAmong(all), sharesOf(all), parameter("consumers") === "all"];
  const ordered = [...slow, ...all.filter((consumer) => !slow.has(consumer))];
  const rebalance = () => runJob(path`queues/${name}/rebalance`).then(({ count }) => `${some(count, "lane")} will move.`);
  return section("Consumers",
    canRebalance && Math.max(...shares) > 2 * Math.min(...shares) + 1 && note("The lanes are spread unevenly, and stay with their owners. ", action("Rebalance", rebalance)),
    table("consumers", columns(name, all, slow), showsAll ? ordered : ordered.slice(0, SHOWN_AT_FIRST), ({ name }) => name),
    all.length > SHOWN_AT_FIRST && row(
      button(showsAll ? "Show fewer" : `Show ${some(all.length, "consumer")}`, () => setParameters({ consumers: showsAll ? null : "all" })),
      count > all.length && quiet(`The queue has ${number(count)}.`)));
}
