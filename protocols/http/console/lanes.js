// A queue's lanes and why each waits, and the consumers that share them.

import { ask, path } from "./api.js";
import { bars } from "./chart.js";
import { action, badge, field, h, link, note, section, show } from "./dom.js";
import { number, some, time } from "./format.js";
import { paged, table } from "./list.js";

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
  if (!what) return h("span", { className: "quiet" }, lane.ready ? "Nothing: it is moving." : "Nothing: it is empty.");
  return [badge(what, what === "operator" ? "bad" : ["ack", "credit"].includes(what) ? "" : "warn"), REASONS[what](lane)];
}

/** @param {string} queue @param {Group} lane @param {boolean} canMove */
function actions(queue, { group, parked, dead_letters, ready }, canMove) {
  /** @param {string} verb */
  const post = (verb) => ask(path`queues/${queue}/groups/${group}/${verb}`, "POST");
  return [
    dead_letters > 0 && action("Replay", () => post("replay").then(({ count }) => `Replayed ${some(count, "dead letter")} to ${group}.`)),
    parked ? action("Resume", () => post("resume").then(() => `${group} goes on.`)) : action("Park", () => post("park").then(() => `${group} is parked.`)),
    canMove && action("Move", () => post("move").then(({ to }) => `${group} moves to ${to}.`)),
    ready > 0 && action("Dead-letter", () => post("dead-letter").then(({ count }) => `Dead-lettered ${some(count, "message")}.`), `Move all waiting messages of ${group} to the dead-letter queue?`),
  ];
}

/** @param {string} label @param {string} name @param {string[][]} options */
const choice = (label, name, options) =>
  h("label", {}, label, h("select", { name }, options.map(([value, text]) => h("option", { value }, text))));

/** @param {string} name */
export function lanes(name) {
  let [owned, canMove] = [0, false];
  const [depth, hint] = [h("div", {}), h("div", { className: "stack" })];
  /** @type {Column<Consumer>[]} */
  const ofConsumer = [
    { title: "Consumer", cell: ({ name, browsing, selective, standby, priority }) => [standby && badge("standby"), priority !== 0 && badge(`priority ${priority}`), browsing && badge("browsing"), selective && badge("selective"), name] },
    { title: "Share of lanes", cell: ({ groups }) => [h("progress", { max: owned || 1, value: groups, ariaHidden: "true" }), number(groups)] },
    { title: "In flight", kind: "number", cell: ({ in_flight }) => number(in_flight) },
    { title: "Credit", kind: "number", cell: ({ credit }) => number(credit) },
  ];
  const consumers = table(ofConsumer, ({ name }) => name, h("p", {}, "No consumer is attached. ", h("code", {}, "lanemq receive QUEUE"), " is one."));
  /** @type {Column<Group>[]} */
  const columns = [
    { title: "Group", cell: ({ group }) => link(path`#/queues/${name}/messages?group=${group}`, group) },
    { title: "Waits for", kind: "prose", cell: why },
    { title: "Owner", cell: ({ owner }) => owner ?? "–" },
    { title: "Ready", kind: "number", cell: ({ ready }) => number(ready) },
    { title: "In flight", kind: "number", cell: ({ in_flight }) => number(in_flight) },
    { title: "Priority", kind: "number", cell: ({ priority }) => String(priority ?? "–") },
    { title: "Oldest", kind: "number", cell: ({ oldest_age_ms }) => time(oldest_age_ms) },
    { title: "Actions", kind: "actions", cell: (lane) => actions(name, lane, canMove) },
  ];
  const filters = [
    field("Search", { name: "search", type: "search" }),
    choice("Waits for", "waiting_for", [["", "anything"], ...Object.keys(REASONS).map((what) => [what, what])]),
    choice("Show", "order", [["age", "the 50 oldest"], ["depth", "the 50 deepest"], ["", "all, in pages"]]),
  ];
  const empty = "There are no lanes. Messages that have a group form one for each group.";
  const groups = paged({ route: path`queues/${name}/groups`, columns, key: ({ group }) => group, empty, filters });
  const rebalance = action("Rebalance", () => ask(path`queues/${name}/rebalance`, "POST").then(({ count }) => `${some(count, "lane")} will move.`));
  const uneven = note("The lanes are spread unevenly, and stay with their owners. ", rebalance);

  /** @param {Queue} queue */
  async function refresh(queue) {
    /** @type {[Page<Consumer>, {affinity: string}]} */
    const [{ items }, { affinity }] = await Promise.all([ask(path`queues/${name}/consumers?limit=1000`), ask(path`queues/${name}/settings`)]);
    const shares = items.filter(({ browsing, standby, connection }) => !browsing && !standby && connection !== null).map(({ groups }) => groups);
    [owned, canMove] = [items.reduce((sum, { groups }) => sum + groups, 0), affinity === "sticky" && shares.length > 1];
    show(depth, bars(queue.by_priority));
    show(hint, canMove && Math.max(...shares) > 2 * Math.min(...shares) + 1 && uneven);
    consumers.update(items);
    await groups.refresh();
  }
  const pair = h("div", { className: "pair" }, section("Depth by priority", depth), section("Consumers", hint, consumers.node));
  return { nodes: [pair, section("Lanes", groups.node)], refresh };
}
