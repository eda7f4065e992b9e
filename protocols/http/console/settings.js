// A queue's settings. Only the fields that were changed are saved, and only if nobody else has saved meanwhile.

import { path } from "./address.js";
import { hasStatus, request } from "./api.js";
import { h } from "./dom.js";
import { forgetRefusal, form } from "./forms.js";
import { attempt } from "./outcome.js";
import { redraw } from "./screen.js";
import { session } from "./session.js";
import { SETTINGS, settingField, textOf, valueOf } from "./setting-fields.js";
import { note, quiet, section } from "./widgets.js";

const SAVE_TIMEOUT_MS = 600_000;

/** @param {string} name @returns {QueueTab} */
export function settings(name) {
  /** What the form was opened with. @type {{answer: Record<string, unknown>, etag: string}} */
  let opened = { answer: {}, etag: "" };
  let latest = opened;
  /** Rises with each save, so that an answer from before it is not taken for somebody else's change. */
  let saves = 0;

  async function refresh() {
    const savesBefore = saves;
    const read = await request(path`queues/${name}/settings`);
    if (saves !== savesBefore) return;
    latest = read;
    if (!opened.etag) opened = read;
  }

  /** @param {Record<string, string>} values @param {HTMLFormElement} element */
  async function save(values, element) {
    const changed = Object.entries(values).filter(([key, text]) => text !== textOf(opened.answer[key]));
    if (!changed.length) return "Nothing has been changed.";
    const body = Object.fromEntries(changed.map(([key, text]) => [key, valueOf(key, text)]));
    const options = { method: "PATCH", body, headers: { "If-Match": opened.etag }, timeout: SAVE_TIMEOUT_MS };
    opened = latest = await request(path`queues/${name}`, options).catch((error) => {
      throw hasStatus(error, 412) ? new Error("somebody else has changed these settings since this form was opened. Load their changes, and save again") : error;
    });
    saves++;
    await redraw();
    element.reset();
    return `Saved ${Object.keys(body).join(", ")}.`;
  }

  /** What has been typed stays, unless the other change is to the same key. */
  async function loadChanges() {
    await refresh();
    opened = latest;
    forgetRefusal("settings");
  }

  function otherChanges() {
    const keys = Object.keys(latest.answer).filter((key) => textOf(latest.answer[key]) !== textOf(opened.answer[key]));
    const changes = keys.map((key) => `${key} is now ${textOf(latest.answer[key]) || "not set"}`).join("; ");
    return note(`These settings have been changed elsewhere${changes && `: ${changes}`}. `,
      h("button", { type: "button", onclick: ({ currentTarget }) => attempt(currentTarget, loadChanges) }, "Load their changes"));
  }

  /** @param {Queue} queue */
  function render({ declared_by, kind }) {
    const fixedBy = declared_by === "file" ? "These come from the configuration file, and are changed there."
      : kind === "temporary" ? "A temporary queue's settings cannot be changed."
      : !session.isAdmin && "Only an admin may change them.";
    const { answer } = fixedBy ? latest : opened;
    const groups = Object.entries(SETTINGS).map(([title, keys]) =>
      h("fieldset", { class: "grid", disabled: Boolean(fixedBy) }, h("legend", {}, title),
        Object.keys(keys).filter((key) => key !== "topics" || kind === "queue").map((key) => settingField(key, answer[key]))));
    if (fixedBy) return section("Settings", note(fixedBy), groups);
    return section("Settings",
      h("p", {}, quiet("These are the values in force. Empty a field to go back to the default of the configuration file.")),
      form({ name: "settings", submit: "Save", work: save }, groups, latest.etag !== opened.etag && otherChanges()));
  }
  return { render, refresh };
}
