// One queue: its figures and actions, above its lanes, messages or settings.

import { ask, path } from "./api.js";
import { action, form, h, note, section, show, tabs, terms } from "./dom.js";
import { bytes, number, some, time } from "./format.js";
import { lanes } from "./lanes.js";
import { messages } from "./messages.js";

/** @param {Queue} queue */
function actions({ name, paused, kind, declared_by }) {
  const route = path`queues/${name}`;
  const remove = async () => {
    await ask(route, "DELETE");
    location.hash = "#/";
    return `${name} is deleted.`;
  };
  return [
    paused
      ? action("Resume queue", () => ask(`${route}/resume`, "POST").then(() => `${name} delivers again.`))
      : action("Pause queue", () => ask(`${route}/pause`, "POST").then(() => `${name} is paused.`)),
    action("Purge", () => ask(`${route}/purge`, "POST").then(({ count }) => `Dropped ${some(count, "message")}.`), `Drop all waiting messages of ${name} for good?`),
    declared_by !== "file" && ["queue", "subscription"].includes(kind) && action("Delete", remove, `Delete ${name} and its messages for good?`),
  ];
}

/** @param {string} name */
function settings(name) {
  const [text, holder] = [h("textarea", { name: "text", rows: 24, spellcheck: false }), h("div", {})];
  const editor = form("stack", "Save", () => ask(path`queues/${name}`, "PUT", JSON.parse(text.value)).then(() => "The settings are saved."),
    h("label", {}, "The keys of a [[queues]] entry, as JSON. One that is null or left out follows [queue_defaults].", text));

  /** @param {Queue} queue */
  async function refresh(queue) {
    text.value ||= JSON.stringify(await ask(path`queues/${name}/settings`), null, 2);
    const isFixed = queue.declared_by === "file" || queue.kind !== "queue";
    if (!holder.firstChild) show(holder, isFixed ? [h("p", {}, "These come from the configuration file, and are changed there."), h("pre", {}, text.value)] : editor);
  }
  return { nodes: [section("Settings", holder)], refresh };
}

/** @param {string[]} names @param {URLSearchParams} given @returns {View} */
export function queue([name, tab], given) {
  const [title, notes, tiles] = [h("div", { className: "row" }, h("h1", {}, name)), h("div", { className: "stack" }), h("dl", { className: "tiles" })];
  const here = path`#/queues/${name}`;
  const pages = { Lanes: here, Messages: `${here}/messages`, Settings: `${here}/settings`, Send: path`#/send?to=${name}`, Trace: path`#/trace?queue=${name}` };
  const part = tab === "messages" ? messages(name, given.get("group") ?? "") : tab === "settings" ? settings(name) : lanes(name);

  async function refresh() {
    /** @type {Queue} */
    const queue = await ask(path`queues/${name}`);
    show(title, h("h1", {}, name), actions(queue));
    show(notes, queue.paused && note("This queue is paused. It takes messages, and delivers none."));
    show(tiles, terms({
      Ready: number(queue.ready),
      "In flight": number(queue.in_flight),
      Delayed: number(queue.delayed),
      Lanes: number(queue.groups),
      Oldest: time(queue.oldest_age_ms),
      Size: bytes(queue.bytes),
    }));
    await part.refresh(queue);
  }
  return { nodes: [title, h("nav", { ariaLabel: "Queue" }, tabs(pages, tab ? `${here}/${tab}` : here)), notes, tiles, part.nodes], refresh };
}
