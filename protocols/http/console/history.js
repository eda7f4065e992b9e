// The last hour of rates and depths. The broker keeps that of a namespace, and this browser tab that of the queues it has shown.

import { GAP_MS, lines } from "./chart.js";
import { number, rate } from "./format.js";
import { load, store } from "./storage.js";
import { section } from "./widgets.js";

export const SAMPLE_EVERY_MS = 5000;
const MOST_SAMPLES = 3_600_000 / SAMPLE_EVERY_MS;
const MOST_QUEUES = 10;

/** A running count that has fallen belongs to a broker that has restarted, and gives no rate.
 * @param {Sample[]} samples @param {1 | 2} count @returns {Point[]} */
const rates = (samples, count) =>
  samples.slice(1).flatMap((sample, index) => {
    const [ms, added] = [sample[0] - samples[index][0], sample[count] - samples[index][count]];
    return ms > 0 && ms <= GAP_MS && added >= 0 ? [{ at: sample[0], value: (1000 * added) / ms }] : [];
  });

/** @param {Sample[]} samples @param {[string, string, string]} names Of the two counts, and of the depth. */
export function historyCharts(samples, [incoming, outgoing, depth]) {
  const to = samples.at(-1)?.[0] ?? Date.now();
  const from = samples[0]?.[0] ?? to;
  /** @param {string} title @param {Record<string, Point[]>} series @param {(value: number) => string} format */
  const chart = (title, series, format) => section(title, lines({ title, series, format, from, to }));
  return [
    chart("Messages a second", { [incoming]: rates(samples, 1), [outgoing]: rates(samples, 2) }, rate),
    chart("Depth", { [depth]: samples.map(([at, , , value]) => ({ at, value })) }, number),
  ];
}

/** Adds a sample if one is due. @param {Queue} queue @param {Sample[] | null} known What the last call returned. */
export function sampleQueue({ name, counts, ready, in_flight }, known) {
  const now = Date.now();
  /** @param {Sample[]} samples */
  const isDue = (samples) => Math.abs(now - (samples.at(-1)?.[0] ?? 0)) >= SAMPLE_EVERY_MS;
  if (known && !isDue(known)) return known;
  /** @type {[string, Sample[]][]} */
  const queues = load("samples") ?? [];
  const samples = (known ?? queues.find(([each]) => each === name)?.[1] ?? []).filter(([at]) => at <= now && now - at < MOST_SAMPLES * SAMPLE_EVERY_MS);
  if (isDue(samples)) samples.push([now, counts.enqueued, counts.accepted, ready + in_flight]);
  store("samples", [...queues.filter(([each]) => each !== name), [name, samples]].slice(-MOST_QUEUES));
  return samples;
}
