// What is done to messages: replaying, moving and deleting.

import { action } from "./actions.js";
import { path, query } from "./address.js";
import { ask, askIfThere, runJob } from "./api.js";
import { askOperator } from "./dialog.js";
import { h } from "./dom.js";
import { marked, number, some } from "./format.js";
import { field, tick } from "./forms.js";
import { redraw } from "./screen.js";

const MOST_SUGGESTED = "20";

/** Tells the pages that hold messages which have gone. Without ids, nobody knows which. @param {string[] | null} ids */
const announceGone = (ids) => dispatchEvent(new CustomEvent("gone", { detail: ids }));

/** @param {Moved} answer */
const leftBehind = ({ skipped, cause }) => (skipped ? ` and left ${number(skipped)}: ${cause}.` : ".");

/** Asks for a queue that exists. @param {string} from @param {Child} what @param {Child} [more] Further fields. */
function askTarget(from, what, more) {
  /** @type {string[]} */
  let suggested = [];
  let typed = "";
  /** @param {string} search */
  async function suggest(search) {
    typed = search;
    /** @type {Page<Queue>} */
    const { items } = await ask(`queues${query({ search, limit: MOST_SUGGESTED })}`).catch(() => ({ items: [] }));
    if (search !== typed) return;
    suggested = items.filter(({ name, kind }) => kind === "queue" && name !== from).map(({ name }) => name);
    redraw();
  }
  /** @param {Record<string, string>} values */
  async function check({ to }) {
    if (to === from) throw new Error("to: that is this queue");
    if (!to || !(await askIfThere(path`queues/${to}`))) throw new Error(`to: there is no queue "${to}". Create it on the overview first`);
  }
  const body = () => [
    h("p", {}, what),
    field("To the queue", { name: "to", required: true, list: "queues", oninput: ({ currentTarget }) => suggest(currentTarget.value), hint: "Each message joins the tail of its lane there." }),
    h("datalist", { id: "queues" }, suggested.map((name) => h("option", { key: name, value: name }))),
    more,
  ];
  suggest("");
  return askOperator({ title: "Move to another queue", submit: "Move", body, check });
}

/** @param {string} queue @param {string} to @param {{ids?: string[]} & Record<string, unknown>} filter */
async function moveMatching(queue, to, filter) {
  /** @type {Moved} */
  const answer = await runJob(path`queues/${queue}/move`, "POST", { to, ...filter }).catch((error) => {
    // Some may have moved before the target refused the next.
    announceGone(null);
    throw error;
  });
  announceGone(answer.skipped ? null : (filter.ids ?? null));
  return `Moved ${some(answer.count, "message")} to ${to}${leftBehind(answer)}`;
}

/** @param {string} label @param {string} queue @param {string} what @param {{ids?: string[]} & Record<string, unknown>} filter */
export const moveMany = (label, queue, what, filter) =>
  action(label, async () => {
    const values = await askTarget(queue, what);
    return values ? moveMatching(queue, values.to, filter) : "";
  });

/** @param {string} queue @param {Message} message @param {string} shown */
async function moveOne(queue, { id, group, due_in_ms }, shown) {
  const delayed = typeof due_in_ms === "number";
  const scopes = group !== undefined && h("fieldset", {}, h("legend", {}, "What moves"),
    tick("Only this message", { type: "radio", name: "scope", value: "message", checked: true }),
    tick(`All ${delayed ? "delayed" : "waiting"} messages of the group ${marked(group)}`, { type: "radio", name: "scope", value: "group" }));
  const values = await askTarget(queue, ["The message ", h("code", {}, shown), ` leaves ${marked(queue)}.`], scopes);
  if (!values) return "";
  if (values.scope === "group") return moveMatching(queue, values.to, { group, delayed });
  await ask(path`queues/${queue}/messages/${id}/move`, "POST", { to: values.to });
  announceGone([id]);
  return `Moved 1 message to ${values.to}.`;
}

/** A message in flight belongs to its consumer, and has none. @param {string} queue @param {Message} message @param {string} shown */
export function messageActions(queue, message, shown) {
  const { id, in_flight, dead_source } = message;
  const route = path`queues/${queue}/messages/${id}`;
  async function replay() {
    const { count } = await ask(`${route}/replay`, "POST");
    announceGone(count === 1 ? [id] : null);
    return `Replayed ${some(count, "dead letter")} to ${dead_source}.`;
  }
  async function remove() {
    await ask(route, "DELETE");
    announceGone([id]);
    return "Deleted 1 message.";
  }
  return !in_flight && [
    dead_source !== undefined && action("Replay", replay),
    action("Move", () => moveOne(queue, message, shown)),
    action("Delete", remove, `Delete the message "${shown}" from ${marked(queue)} for good?`),
  ];
}

/** @param {string} queue @param {string} group If it is empty, all groups. */
export function replayAll(queue, group) {
  async function replay() {
    const answer = await runJob(path`queues/${queue}/replay` + query({ group }));
    announceGone(null);
    return `Replayed ${some(answer.count, "dead letter")}${leftBehind(answer)}`;
  }
  return action(group ? "Replay group" : "Replay all", replay, `Return every dead letter ${group && `of the group ${marked(group)} `}in ${marked(queue)} to its queue?`);
}
