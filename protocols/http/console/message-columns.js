// A message as a row of a table.

import { path } from "./address.js";
import { bytes, marked, time } from "./format.js";
import { messageActions } from "./message-actions.js";
import { badge, link } from "./widgets.js";

const EXCERPT_LENGTH = 120;
const DESCRIPTION_LENGTH = 200;

/** The start of the body, on one line. @param {Message} message */
export function excerpt({ body, body_base64, body_bytes }) {
  const line = body?.slice(0, 10 * EXCERPT_LENGTH).replace(/[ \t\r\n]+/g, " ").trim();
  if (line) return line.length > EXCERPT_LENGTH ? `${line.slice(0, EXCERPT_LENGTH)}…` : line;
  return body_bytes ? `(${bytes(body_bytes)}, ${body ? "blank" : body_base64 ? "binary" : "hidden"})` : "(empty)";
}

/** @param {Message} message */
function state({ in_flight, due_in_ms, dead_reason, dead_source, dead_description }) {
  if (typeof due_in_ms === "number") return `due in ${time(due_in_ms)}`;
  const death = dead_reason && [badge(dead_reason, "bad"), `from ${dead_source}`, dead_description && `: ${dead_description.slice(0, DESCRIPTION_LENGTH)}`];
  return [in_flight && badge("in flight"), death || (!in_flight && "waiting")];
}

/** @template {Message} T @param {(message: T) => string} queueOf @returns {Column<T>[]} */
export const messageColumns = (queueOf) => [
  { title: "Body", kind: "name", cell: (message) => link(path`#/messages/${queueOf(message)}/${message.id}`, excerpt(message)) },
  { title: "Group", cell: ({ group }) => marked(group ?? "–") },
  { title: "State", cell: state },
  { title: "Priority", kind: "number", cell: ({ priority }) => String(priority) },
  { title: "Age", kind: "number", cell: ({ age_ms }) => time(age_ms) },
  { title: "Actions", kind: "actions", cell: (message) => messageActions(queueOf(message), message, excerpt(message)) },
];
