// The progress of long changes, whoever has started them.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { marked, number, time } from "./format.js";

/** @type {Record<string, string>} */
const TITLES = {
  purge: "Purging",
  delete: "Deleting",
  rebalance: "Rebalancing",
  replay: "Replaying from",
  move: "Moving from",
  "dead-letter": "Dead-lettering in",
  settings: "Applying the settings of",
};
const MOST_SHOWN = 5;

/** @type {Job[]} */
let running = [];

export async function refreshJobs() {
  try {
    running = (await ask("jobs")).items;
  } catch (error) {
    running = [];
    throw error;
  }
}

export const jobs = () => [
  running.slice(0, MOST_SHOWN).map(({ kind, queue, done, age_ms }) => {
    const title = `${TITLES[kind] ?? kind} ${marked(queue)}`;
    return h("p", { key: title, class: "job" }, `${title}: ${number(done)} done in ${time(age_ms)}`, h("progress", { "aria-label": title }));
  }),
  running.length > MOST_SHOWN && h("p", { class: "job" }, `${number(running.length - MOST_SHOWN)} more are under way.`),
];
