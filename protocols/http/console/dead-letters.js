// Every dead-letter queue that holds something, and the first dead letters of each.

import { parameter, path, query } from "./address.js";
import { ask, askIfThere } from "./api.js";
import { h } from "./dom.js";
import { number, time } from "./format.js";
import { list } from "./list.js";
import { replayAll } from "./message-actions.js";
import { messageColumns } from "./message-columns.js";
import { PAGE_SIZE } from "./pager.js";
import { table } from "./table.js";
import { heading, queueLink, quiet, section } from "./widgets.js";

const LETTERS_A_QUEUE = 5;
/** Many dead-letter queues are empty, so one page here may take several of the broker's. */
const MOST_REQUESTS = 20;

/** @typedef {Message & {queue: string}} Letter */
/** @typedef {{state: string, readAt: number, letters: Letter[], hasMore: boolean}} FirstLetters */
/** @typedef {Queue & FirstLetters & {group: string}} Holder */

/** @type {Column<Holder>[]} */
const QUEUE_COLUMNS = [
  { title: "Queue", kind: "name", cell: ({ name, group }) => queueLink(name, `/messages${query({ group })}`) },
  { title: "Dead letters", kind: "number", cell: ({ group, letters, hasMore, ready, in_flight }) => `${group && `${letters.length}${hasMore ? " or more" : ""} of `}${number(ready + in_flight)}` },
  { title: "Oldest", kind: "number", cell: ({ oldest_age_ms }) => time(oldest_age_ms) },
  { title: "Actions", kind: "actions", cell: ({ name, group }) => replayAll(name, group) },
];

const LETTER_COLUMNS = messageColumns((/** @type {Letter} */ { queue }) => queue);

/** @returns {View} */
export function deadLetters() {
  /** @type {Map<string, FirstLetters>} */
  let known = new Map();

  /** A queue is read again only when its figures have changed. @param {Queue} queue @param {string} group @returns {Promise<FirstLetters>} */
  async function firstLetters({ name, ready, in_flight, counts }, group) {
    const state = JSON.stringify([group, ready, in_flight, counts.enqueued]);
    const before = known.get(name);
    if (before?.state === state) return before;
    /** @type {Page<Message> | null} */
    const page = await askIfThere(path`queues/${name}/messages` + query({ group, limit: String(LETTERS_A_QUEUE) }));
    return { state, readAt: Date.now(), letters: page?.items.map((letter) => ({ ...letter, queue: name })) ?? [], hasMore: Boolean(page?.next) };
  }

  /** @param {Record<string, string>} given @returns {Promise<Page<Holder>>} */
  async function load({ search, group: typed, cursor }) {
    const [group, read, items] = [typed.trim(), new Map(), /** @type {Holder[]} */ ([])];
    let next = /** @type {string | null} */ (cursor);
    for (let requests = 0; next !== null && items.length < PAGE_SIZE && requests < MOST_REQUESTS; requests++) {
      /** @type {Page<Queue>} */
      const page = await ask(`queues${query({ dead_letters: "true", search, cursor: next, limit: String(PAGE_SIZE) })}`);
      for (const queue of page.items.filter(({ ready, in_flight }) => ready + in_flight > 0)) {
        const first = await firstLetters(queue, group);
        read.set(queue.name, first);
        if (first.letters.length || first.hasMore) items.push({ ...queue, ...first, group });
      }
      next = page.next;
    }
    known = read;
    return { items, next };
  }

  const queues = list({
    label: "dead-letter queues",
    load,
    columns: QUEUE_COLUMNS,
    key: ({ name }) => name,
    ifEmpty: "There are no dead letters. A message comes here when a consumer rejects it, or after max_deliveries failed attempts.",
    filters: [{ name: "search", label: "Queue" }, { name: "group", label: "Group" }],
  });

  function render() {
    const letters = queues.items().flatMap(({ letters, readAt }) => letters.map((letter) => ({ ...letter, age_ms: letter.age_ms + Date.now() - readAt })));
    return [
      heading("Dead letters"),
      section("Queues that hold some", queues.render()),
      letters.length > 0 && section("The first of each queue",
        h("p", {}, quiet(`Up to ${LETTERS_A_QUEUE} of each are shown${parameter("group").trim() && " for this group"}. Open a queue to search all of them.`)),
        table("dead letters", LETTER_COLUMNS, letters, ({ queue, id }) => `${id} ${queue}`)),
    ];
  }
  return { title: "Dead letters", render, refresh: queues.refresh };
}
