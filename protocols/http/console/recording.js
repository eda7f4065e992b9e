// Reads a trace's events from the broker. It goes on whichever page is shown, and after a reload.

import { path } from "./address.js";
import { ask, hasStatus } from "./api.js";
import { redrawWhenStill } from "./screen.js";
import { session } from "./session.js";
import { load, store } from "./storage.js";

export const MOST_EVENTS = 50_000;
const KEPT_BY_BROKER = 10_000;
const EVENTS_A_REQUEST = 1000;

/** @type {{id: number | null, filter: Record<string, string> | null, events: TraceEvent[], wasCutOff: boolean, lostAtReload: number}} */
export const recording = { id: null, filter: null, events: [], wasCutOff: false, lostAtReload: 0 };

/** @type {Worker | null} */
let ticker = null;
/** @type {Promise<void> | null} */
let reading = null;

/** The broker has the events of a running trace. Of one that has ended, the browser keeps as many as the broker did. */
function save() {
  const events = recording.id === null ? recording.events.slice(-KEPT_BY_BROKER) : [];
  if (!store("trace", { ...recording, events })) store("trace", { ...recording, events: [], lostAtReload: recording.events.length });
}

/** @param {boolean} wasCutOff */
function finish(wasCutOff) {
  ticker?.terminate();
  ticker = null;
  Object.assign(recording, { id: null, wasCutOff });
  save();
}

/** Reads all that the broker holds now. */
async function read() {
  const { id } = recording;
  try {
    for (let requests = 0; id !== null && requests <= KEPT_BY_BROKER / EVENTS_A_REQUEST; requests++) {
      const cursor = (recording.events.at(-1)?.number ?? -1) + 1;
      const { items } = await ask(path`traces/${id}?limit=${EVENTS_A_REQUEST}&cursor=${cursor}`);
      if (id !== recording.id) return;
      if (items.length) recording.events = [...recording.events, ...items].slice(-MOST_EVENTS);
      if (items.length < EVENTS_A_REQUEST) return;
    }
  } catch (error) {
    if (!hasStatus(error, 404)) throw error;
    if (id === recording.id) finish(true);
  } finally {
    redrawWhenStill();
  }
}

/** Joins the reading that is under way, if there is one. */
export const readEvents = () => (reading ??= read().finally(() => (reading = null)));

function follow() {
  ticker ??= new Worker(new URL("ticker.js", import.meta.url));
  // The banner tells of a broker that does not answer, and the next tick tries again.
  ticker.onmessage = () => session.state === "in" && readEvents().catch(() => {});
}

export function resumeRecording() {
  if (!recording.filter) Object.assign(recording, load("trace"));
  if (recording.id !== null) follow();
}

export async function stopRecording() {
  // A reading that began before the click may miss the last events.
  await reading;
  await readEvents();
  const { id } = recording;
  if (id === null) return;
  finish(false);
  // If this fails, the broker ends the trace a minute later.
  await ask(path`traces/${id}`, "DELETE").catch(() => {});
}

/** @param {Record<string, string>} filter */
export async function startRecording(filter) {
  await stopRecording();
  const { id } = await ask("traces", "POST", filter);
  Object.assign(recording, { id, filter, events: [], wasCutOff: false, lostAtReload: 0 });
  save();
  follow();
}
