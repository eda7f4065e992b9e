// Follows messages as they move.

import { action } from "./actions.js";
import { parameter, setParameters } from "./address.js";
import { h } from "./dom.js";
import { clock, marked, number, some } from "./format.js";
import { field, form } from "./forms.js";
import { cursorIn, pager } from "./pager.js";
import { MOST_EVENTS, readEvents, recording, startRecording, stopRecording } from "./recording.js";
import { empty, table } from "./table.js";
import { badge, download, heading, note, quiet, section } from "./widgets.js";

const EVENTS_A_PAGE = 100;
const MOST_GAPS_NAMED = 5;
const FILTERS = { queue: "Queue", group: "Group", topic: "Topic filter", client: "Client" };

/** @param {string} step */
const tone = (step) => (step === "accepted" ? "good" : ["enqueued", "delivered", "delayed", "moved"].includes(step) ? "" : "warn");

/** @type {Column<TraceEvent>[]} */
const COLUMNS = [
  { title: "Event", kind: "number", cell: (event) => number(event.number + 1) },
  { title: "Time", kind: "number", cell: ({ at_ms }) => clock(at_ms, { second: "2-digit", fractionalSecondDigits: 3 }) },
  { title: "Step", cell: ({ step }) => badge(step, tone(step)) },
  { title: "Queue", cell: ({ queue }) => marked(queue ?? "–") },
  { title: "Group", cell: ({ group }) => marked(group ?? "–") },
  { title: "Seq", kind: "number", cell: ({ seq }) => String(seq ?? "–") },
  { title: "Sent to", cell: ({ address }) => address ?? "–" },
  { title: "Client", cell: ({ client }) => client ?? "–" },
  { title: "Detail", cell: ({ detail, traceparent }) => [detail, traceparent].filter(Boolean).join(" ") },
];

/** The broker numbers events one by one, so a jump is a gap. @param {TraceEvent[]} events */
function gapNote(events) {
  const gaps = events.flatMap((event, index) => {
    const expected = index ? events[index - 1].number + 1 : 0;
    return event.number > expected ? [{ first: expected + 1, last: event.number }] : [];
  });
  if (!gaps.length) return null;
  const missing = gaps.reduce((sum, { first, last }) => sum + last - first + 1, 0);
  const named = gaps.slice(-MOST_GAPS_NAMED).map(({ first, last }) => `${number(first)} to ${number(last)}`).join(", ");
  const more = gaps.length > MOST_GAPS_NAMED ? `, and ${some(gaps.length - MOST_GAPS_NAMED, "earlier gap")}` : "";
  return note(`This trace lacks ${some(missing, "event")}: ${named}${more}. The broker keeps the last 10,000 until they are read, and this page the last ${number(MOST_EVENTS)}. A narrower filter helps.`);
}

/** @param {TraceEvent} event @param {string} text */
const mentions = ({ step, queue, group, seq, address, client, detail, traceparent }, text) =>
  [step, queue, group, seq, address, client, detail, traceparent].join("\n").toLowerCase().includes(text);

/** @param {Record<string, string>} values */
async function start(values) {
  await startRecording(Object.fromEntries(Object.entries(values).filter(([, value]) => value)));
  setParameters({ ...values, cursor: null });
  return "Tracing.";
}

function events() {
  const { id, filter, events: all, wasCutOff, lostAtReload } = recording;
  if (!filter) return empty("Start a trace to follow messages from arrival to settlement. Without a filter it follows all.");
  const [text, cursor] = [parameter("search").trim().toLowerCase(), cursorIn("cursor")];
  const matching = all.filter((event) => (!cursor || event.number < Number(cursor)) && (!text || mentions(event, text)));
  const shown = matching.slice(-EVENTS_A_PAGE).reverse();
  const followed = Object.entries(filter).map(([name, value]) => `${name} ${marked(value)}`).join(", ") || "all messages";
  const none = all.length ? "Nothing matches." : id === null ? "There are no events." : "No message has matched yet.";
  return [
    h("div", { class: "row filters" },
      field("Search the events", { name: "search", type: "search", value: parameter("search"), oninput: ({ currentTarget }) => setParameters({ search: currentTarget.value, cursor: null }) }),
      download("Download", "trace.jsonl", () => recording.events.map((event) => `${JSON.stringify(event)}\n`).join(""))),
    h("p", {}, id === null ? badge("ended") : badge("running", "good"), some(all.length, "event"), quiet(` of ${followed}`)),
    wasCutOff && note("The broker has ended this trace, so later events are missing. That happens at a restart or a failover, and when nobody has read a trace for a minute."),
    lostAtReload > 0 && note(`The browser had no room to keep ${some(lostAtReload, "event")} across the reload.`),
    gapNote(all),
    shown.length ? table("events", COLUMNS, shown, (event) => event.number) : empty(none),
    pager("cursor", matching.length > shown.length ? String(shown.at(-1)?.number) : null),
  ];
}

function render() {
  const given = Object.keys(FILTERS).some(parameter) ? null : recording.filter;
  const stop = recording.id !== null && action("Stop", () => stopRecording().then(() => "The trace has ended."));
  return [
    heading("Trace"),
    section("What to follow", form({ name: "trace", layout: "row", submit: "Start", work: start, buttons: stop },
      Object.entries(FILTERS).map(([name, label]) => field(label, { name, value: given?.[name] ?? parameter(name) })))),
    section("Events, newest first", events()),
  ];
}

/** @returns {View} */
export const trace = () => ({ title: "Trace", render, refresh: readEvents });
