// A queue's lanes and why each waits.

import { action } from "./actions.js";
import { path, query } from "./address.js";
import { ask, runJob } from "./api.js";
import { consumers, sharesOf } from "./consumers.js";
import { marked, number, some, time } from "./format.js";
import { SEARCH, list, pagesOf } from "./list.js";
import { PAGE_SIZE } from "./pager.js";
import { badge, link, quiet, section } from "./widgets.js";

/** @type {Record<string, (lane: Group) => string>} */
const REASONS = {
  consumer: () => "No consumer is attached.",
  credit: ({ owner }) => (owner ? "Its owner asks for no more now." : "No consumer asks for more now."),
  ack: ({ in_flight }) => (in_flight ? `Its owner has yet to settle ${some(in_flight, "message")}.` : "Its first message may have ended a consumer or a transaction, and waits to be tried alone."),
  batch: ({ advice }) => `Its owner seems to wait for a batch, but ${advice}.`,
  retry: ({ failures, retry_in_ms }) => (failures ? `${some(failures, "attempt")} failed. The next is in ${time(retry_in_ms)}.` : `Its first message was put off for ${time(retry_in_ms)}.`),
  selector: () => "No consumer's selector or rights let its first message through.",
  handout: () => "Lanes are handed out gradually, so that workers which are starting get some too.",
  transaction: () => "A prepared XA transaction holds its first message. It is listed under Clients.",
  handover: () => "It moves to another consumer once its owner has settled.",
  operator: ({ parked, dead_letters }) =>
    !parked ? "The queue is paused." : dead_letters ? `Parked by ${some(dead_letters, "dead letter")}. Replay, or resume without.` : "Parked by an operator.",
};

/** @param {Group} lane */
function why(lane) {
  const what = lane.waiting_for;
  if (!what) return quiet(lane.ready ? "Nothing: it is moving." : "Nothing: it is empty.");
  return [badge(what, what === "operator" ? "bad" : ["ack", "credit"].includes(what) ? "" : "warn"), REASONS[what](lane)];
}

/** @param {string} queue @param {Group} lane @param {boolean} canHandOver */
function actions(queue, { group, parked, dead_letters, ready }, canHandOver) {
  const [route, shown] = [path`queues/${queue}/groups/${group}`, marked(group)];
  /** @param {string} verb */
  const post = (verb) => ask(`${route}/${verb}`, "POST");
  // The buttons that come and go stand first, so the others stay in their places at the right.
  return [
    dead_letters > 0 && action("Replay", () => post("replay").then(({ count }) => `Replayed ${some(count, "dead letter")} to ${shown}.`)),
    ready > 0 && action("Dead-letter", () => runJob(`${route}/dead-letter`).then(({ count }) => `Dead-lettered ${some(count, "message")}.`), `Move all waiting messages of ${shown} to the dead-letter queue?`),
    canHandOver && action("Hand over", () => post("move").then(({ to }) => `${shown} moves to ${to}.`)),
    parked ? action("Resume", () => post("resume").then(() => `${shown} goes on.`)) : action("Park", () => post("park").then(() => `${shown} is parked.`)),
  ];
}

/** @type {Filter[]} */
const FILTERS = [
  SEARCH,
  { name: "waiting_for", label: "Waits for", options: [["", "anything"], ...Object.keys(REASONS).map((what) => [what])] },
  { name: "order", label: "Show", options: [["", `the ${PAGE_SIZE} oldest`], ["depth", `the ${PAGE_SIZE} deepest`], ["all", "all, in pages"]] },
];

/** @param {string} name @returns {QueueTab} */
export function lanes(name) {
  /** @type {Consumer[]} */
  let attached = [];
  let canHandOver = false;
  /** @type {Column<Group>[]} */
  const columns = [
    { title: "Group", kind: "name", cell: ({ group }) => link(path`#/queues/${name}/messages` + query({ group }), marked(group)) },
    { title: "Waits for", kind: "prose", cell: why },
    { title: "Owner", cell: ({ owner }) => owner ?? "–" },
    { title: "Ready", kind: "number", cell: ({ ready }) => number(ready) },
    { title: "In flight", kind: "number", cell: ({ in_flight }) => number(in_flight) },
    { title: "Priority", kind: "number", cell: ({ priority }) => String(priority ?? "–") },
    { title: "Oldest", kind: "number", cell: ({ oldest_age_ms }) => time(oldest_age_ms) },
    { title: "Actions", kind: "actions", cell: (lane) => actions(name, lane, canHandOver) },
  ];
  const groups = list({
    label: "lanes",
    load: ({ order, ...given }) => pagesOf(path`queues/${name}/groups`)({ ...given, order: order === "all" ? "" : order || "age" }),
    columns,
    key: ({ group }) => group,
    ifEmpty: "There are no lanes. Messages that have a group form one for each group.",
    filters: FILTERS,
  });

  async function refresh() {
    const [{ items }, { affinity }] = await Promise.all([ask(path`queues/${name}/consumers?limit=1000`), ask(path`queues/${name}/settings`), groups.refresh()]);
    [attached, canHandOver] = [items, affinity === "sticky" && sharesOf(items).length > 1];
  }
  return { render: (queue) => [consumers(queue, attached, canHandOver), section("Lanes", groups.render())], refresh };
}
