// Finding messages in a queue, among those that wait or those that are delayed.

import { parameter, path, setParameters } from "./address.js";
import { causeOf, hasStatus } from "./api.js";
import { h } from "./dom.js";
import { clock, marked, number, sentence, some } from "./format.js";
import { field, valuesOf } from "./forms.js";
import { moveMany, replayAll } from "./message-actions.js";
import { messageColumns } from "./message-columns.js";
import { cursorIn, pager } from "./pager.js";
import { redraw } from "./screen.js";
import { Search } from "./search.js";
import { session } from "./session.js";
import { empty, table } from "./table.js";
import { button, problem, row, section } from "./widgets.js";

const FILTERS = [
  { name: "selector", label: "Selector", placeholder: "order_id = 4711 AND region = 'eu'", isForAdmins: true },
  { name: "text", label: "Text in the body", isForAdmins: true },
  { name: "id", label: "Message id", isForAdmins: true },
  { name: "group", label: "Group" },
];
const KEPT_MS = 60_000;

/** It outlives the page for a while, so that the way back from a message does not search the queue again. @type {Search | null} */
let search = null;
let leftAt = 0;

addEventListener("gone", (event) => {
  /** @type {string[] | null} */
  const ids = /** @type {CustomEvent} */ (event).detail;
  if (search && ids) search.found = search.found.filter(({ id }) => !ids.includes(id));
  else forget();
});
addEventListener("session", forget);

function forget() {
  search?.stop();
  search = null;
}

/** @returns {Record<string, string>} */
const givenFilter = () => Object.fromEntries(FILTERS.map(({ name }) => [name, parameter(name)]).filter(([, value]) => value));

/** Such a search reads the messages, which is too much work to repeat each second. @param {Record<string, string>} filter */
const readsMessages = ({ selector, text, id }) => Boolean(selector || text || id);

function searchForm() {
  /** @param {Record<string, string | null>} values */
  function start(values) {
    forget();
    setParameters({ ...values, cursor: null }, "pushState");
  }
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function onsubmit(event) {
    event.preventDefault();
    start(valuesOf(event.currentTarget));
  }
  const fields = FILTERS.filter(({ isForAdmins }) => session.isAdmin || !isForAdmins)
    .map(({ name, label, placeholder }) => field(label, { name, placeholder, type: "search", value: parameter(name) }));
  return h("form", { class: "row filters find", role: "search", onsubmit }, fields, row(
    h("button", { class: "main" }, "Search"),
    Object.keys(givenFilter()).length > 0 && button("Clear", () => start(Object.fromEntries(FILTERS.map(({ name }) => [name, null]))))));
}

/** @param {Search} shown @param {number} total */
function progress(shown, total) {
  const { isRunning, isComplete, examined, found, endedAt } = shown;
  const figures = `Looked at ${number(examined)} of ${some(Math.max(total, examined), "message")} and found ${number(found.length)}`;
  function goOn() {
    shown.run();
    redraw();
  }
  return h("div", { class: "row progress" },
    h("span", { "aria-live": isRunning ? "off" : "polite" }, isRunning ? `Searching. ${figures}.` : isComplete ? `${figures}, at ${clock(endedAt)}.` : `Stopped. ${figures}.`),
    !isComplete && [
      h("progress", { "aria-label": "Search", max: Math.max(1, total), value: examined }),
      isRunning ? button("Stop", () => shown.stop()) : button("Go on", goOn),
    ]);
}

/** @param {string} name @param {boolean} delayed @returns {QueueTab} */
export function messages(name, delayed) {
  const route = path`queues/${name}/messages`;
  const kind = delayed ? "delayed" : "waiting";
  /** @type {Set<string>} */
  let ticked = new Set();
  let hasLeft = false;
  if (Date.now() - leftAt > KEPT_MS || !search?.isComplete) forget();

  const wanted = () => new Search(route, { ...givenFilter(), delayed: delayed ? "true" : "" }, cursorIn("cursor"));

  async function refresh() {
    if (hasLeft) return;
    const fresh = wanted();
    if (fresh.key !== search?.key) ticked = new Set();
    if (readsMessages(fresh.filter)) {
      if (fresh.key === search?.key) return;
      forget();
      search = fresh;
      fresh.run();
    } else {
      search?.stop();
      await fresh.run();
      if (fresh.error && !hasStatus(fresh.error, 400)) throw fresh.error;
      if (!hasLeft) search = fresh;
    }
  }

  /** @param {Message[]} found @returns {Column<Message>} */
  function tickColumn(found) {
    /** @param {string} label @param {string[]} ids */
    function box(label, ids) {
      const checked = ids.length > 0 && ids.every((id) => ticked.has(id));
      function onchange() {
        ids.forEach((id) => (checked ? ticked.delete(id) : ticked.add(id)));
        redraw();
      }
      return h("label", { class: "tick" }, h("input", { type: "checkbox", checked, disabled: !ids.length, onchange }), h("span", { class: "unseen" }, label));
    }
    const head = box("Tick all on this page", found.filter(({ in_flight }) => !in_flight).map(({ id }) => id));
    return { title: "Tick", kind: "tick", head, cell: ({ id, in_flight }) => !in_flight && box(`Tick message ${id}`, [id]) };
  }

  /** They act on the search whose results are shown, and not on what has been typed since. @param {Queue} queue @param {Search} shown */
  function bulkActions(queue, shown) {
    const filter = Object.fromEntries(Object.entries(shown.filter).filter(([key]) => key !== "delayed"));
    const ids = shown.found.map(({ id }) => id).filter((id) => ticked.has(id));
    const terms = FILTERS.filter(({ name }) => filter[name]).map(({ name, label }) => `${label.toLowerCase()} "${filter[name]}"`).join(" and ");
    const all = `Every ${kind} message of ${marked(name)} ${terms && `with ${terms} `}moves, on this page or not.`;
    return session.isAdmin && h("div", { class: "row bulk" },
      ids.length ? moveMany(`Move ${number(ids.length)} ticked`, name, `${some(ids.length, "ticked message")} will leave ${marked(name)}.`, { ids }) : button("Move ticked", () => {}, false),
      moveMany(terms ? "Move all that match" : "Move all", name, all, { ...filter, delayed }),
      queue.takes_dead_letters && !delayed && !readsMessages(filter) && replayAll(name, filter.group ?? ""));
  }

  /** @param {Queue} queue */
  function results(queue) {
    const shown = search?.key === wanted().key ? search : null;
    const isNarrowed = Object.keys(givenFilter()).length > 0 || cursorIn("cursor") !== "";
    const none = isNarrowed ? "Nothing matches." : delayed ? "No message is delayed." : "No message waits here.";
    return [
      !shown && empty("Loading…"),
      shown && [
        Boolean(shown.error) && problem(sentence(causeOf(shown.error))),
        readsMessages(shown.filter) && !hasStatus(shown.error, 400, 403) && progress(shown, delayed ? queue.delayed : queue.ready + queue.in_flight),
        shown.found.length
          ? [bulkActions(queue, shown), table("messages", [tickColumn(shown.found), ...messageColumns(() => name)], shown.found, ({ id }) => id)]
          : shown.isComplete && empty(none),
      ],
      pager("cursor", shown?.isComplete ? shown.next : null),
    ];
  }

  function leave() {
    [hasLeft, leftAt] = [true, Date.now()];
    search?.stop();
  }
  return { render: (queue) => section(delayed ? "Delayed messages" : "Messages", searchForm(), results(queue)), refresh, leave };
}
