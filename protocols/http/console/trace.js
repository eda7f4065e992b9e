// Follows messages as they move.

import { ask, path } from "./api.js";
import { action, badge, field, form, h, section } from "./dom.js";
import { table } from "./list.js";

const MOST_SHOWN = 300;
const FILTERS = { queue: "Queue", group: "Group", topic: "Topic filter", client: "Client" };

/** @param {string} step */
const tone = (step) => (step === "accepted" ? "good" : ["enqueued", "delivered", "delayed"].includes(step) ? "" : "warn");

/** @type {Column<TraceEvent>[]} */
const COLUMNS = [
  { title: "Time", cell: ({ at_ms }) => new Date(at_ms).toLocaleTimeString("en-GB", { hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 }) },
  { title: "Step", cell: ({ step }) => badge(step, tone(step)) },
  { title: "Queue", cell: ({ queue }) => queue ?? "–" },
  { title: "Group", cell: ({ group }) => group ?? "–" },
  { title: "Seq", kind: "number", cell: ({ seq }) => String(seq ?? "–") },
  { title: "Sent to", cell: ({ address }) => address ?? "–" },
  { title: "Client", cell: ({ client }) => client ?? "–" },
  { title: "Detail", kind: "prose", cell: ({ detail, traceparent }) => [detail, traceparent].filter(Boolean).join(" ") },
];

/** @param {string[]} _ @param {URLSearchParams} given @returns {View} */
export function trace(_, given) {
  /** @type {{id: number, cursor: string} | null} */
  let running = null;
  /** @type {TraceEvent[]} */
  let events = [];
  const rows = table(COLUMNS, ({ number }) => number, "Start a trace to follow messages from arrival to settlement. Without a filter it follows all.");

  async function end() {
    const ended = running;
    [running, stop.hidden] = [null, true];
    if (ended) await ask(path`traces/${ended.id}`, "DELETE").catch(() => "It has ended by itself.");
    return "The trace has ended.";
  }

  /** @param {Record<string, string>} fields */
  async function start(fields) {
    await end();
    const { id } = await ask("traces", "POST", Object.fromEntries(Object.entries(fields).filter(([, value]) => value)));
    [running, events, stop.hidden] = [{ id, cursor: "0" }, [], false];
    return "Tracing.";
  }

  async function refresh() {
    // As many pages as the broker keeps.
    for (let pages = 0, own = running; own && pages < 10; pages++) {
      const asked = own.cursor;
      const page = await ask(path`traces/${own.id}?limit=1000&cursor=${asked}`);
      if (own !== running || asked !== own.cursor) return;
      [own.cursor, events] = [page.next, [...page.items.toReversed(), ...events].slice(0, MOST_SHOWN)];
      if (page.items.length < 1000) break;
    }
    rows.update(events, running ? "No message has matched yet." : undefined);
  }
  const stop = Object.assign(action("Stop", end), { hidden: true });
  const controls = form("row", "Start", start, Object.entries(FILTERS).map(([name, label]) => field(label, { name, value: given.get(name) ?? "" })));
  controls.append(stop);
  return { nodes: [h("h1", {}, "Trace"), section("Events, newest first", controls, rows.node)], refresh, leave: end };
}
