// Every dead-letter queue that holds something.

import { ask, path } from "./api.js";
import { action, h, link, section } from "./dom.js";
import { some } from "./format.js";
import { paged } from "./list.js";
import { columnsOf } from "./messages.js";

const MOST_QUEUES = 20;

/** @param {string} queue */
function panel(queue) {
  const list = paged({ route: path`queues/${queue}/messages`, columns: columnsOf(queue), key: ({ id }) => id, empty: "None is left.", filters: null });
  /** @param {{ count: number, skipped: number, cause: string | null }} answer */
  const told = ({ count, skipped, cause }) => `Replayed ${some(count, "dead letter")}${skipped ? ` and left ${skipped}: ${cause}` : ""}.`;
  const all = action("Replay all", () => ask(path`queues/${queue}/replay`, "POST").then(told), `Return every dead letter in ${queue} to its queue?`);
  return { node: section(queue, h("div", { className: "row" }, all, link(path`#/queues/${queue}`, "Open the queue")), list.node), refresh: list.refresh };
}

/** @returns {View} */
export function deadLetters() {
  const holder = h("div", { className: "stack" });
  const empty = h("section", { className: "empty", hidden: true }, "There are no dead letters. A message comes here when a consumer rejects it, or after max_deliveries failed attempts.");
  /** @type {Map<string, ReturnType<typeof panel>>} */
  const panels = new Map();

  async function refresh() {
    for (let cursor = ""; cursor !== null && panels.size < MOST_QUEUES; ) {
      const page = await ask(path`queues?limit=1000&cursor=${cursor}`);
      for (const { name, takes_dead_letters, ready, in_flight } of /** @type {Queue[]} */ (page.items)) {
        if (!takes_dead_letters || ready + in_flight === 0 || panels.has(name) || panels.size >= MOST_QUEUES) continue;
        const added = panel(name);
        panels.set(name, added);
        holder.append(added.node);
      }
      cursor = page.next;
    }
    empty.hidden = panels.size > 0;
    await Promise.all([...panels.values()].map(({ refresh }) => refresh()));
  }
  return { nodes: [h("h1", {}, "Dead letters"), empty, holder], refresh };
}
