// The keys of a queue's settings: what each means, and what it takes.

import { choice, field, textField } from "./forms.js";
import { parse } from "./json.js";

/** @typedef {{options?: string[], pattern?: RegExp, expects?: string, isList?: boolean, isText?: boolean}} Kind */

/** @type {Kind} */
const TIME = { pattern: /^(never|(\d+(\.\d+)? *[a-zµ]+ *)+)$/i, expects: "a time such as 30s, 5m or 1h, or never", isText: true };
const BYTES = { pattern: /^\d+(\.\d+)? *([kmgt]i?b?|b)?$/i, expects: "a size such as 65536 or 1GiB" };
const FLAG = { options: ["false", "true"] };
const NAME = { isText: true };

/** @param {string[]} words */
const count = (...words) => ({ pattern: new RegExp(`^(${["\\d+", ...words].join("|")})$`), expects: ["a whole number", ...words].join(", or ") });

/** @param {string[]} options */
const oneOf = (...options) => ({ options });

/** @type {Record<string, Record<string, [Kind, hint: string]>>} */
export const SETTINGS = {
  "Groups and order": {
    affinity: [oneOf("sticky", "balanced"), "Whether a lane stays with its consumer."],
    auto_group: [oneOf("none", "producer", "routing-key", "queue"), "The group of a message that has none."],
    require_group: [FLAG, "Refuses a message that has no group."],
    group_in_flight: [count("auto", "credit"), "How many messages of a lane a consumer may hold: a number, auto or credit."],
    group_idle: [TIME, "When an empty lane is forgotten."],
    stamp_groups: [FLAG, "Puts the group where JMS code reads it."],
    single_active_consumer: [FLAG, "One consumer gets all messages."],
    max_wait: [TIME, "How long a low priority may be passed over, or never."],
    max_priority: [{ pattern: /^\d+$/, expects: "a whole number" }, "A higher priority counts as this one."],
  },
  "Retries and dead letters": {
    ack_timeout: [TIME, "How long a consumer may hold a message."],
    max_deliveries: [count("unlimited"), "Attempts before a message is a dead letter, or unlimited."],
    retry_delay: [TIME, "The wait before the second retry."],
    retry_max_delay: [TIME, "The longest wait between retries."],
    dead_letter: [NAME, "The queue for dead letters. Its name ends in .dlq."],
    on_dead_letter: [oneOf("continue", "park"), "Whether a dead letter stops its lane."],
    dead_letter_expired: [FLAG, "Keeps expired messages as dead letters."],
    dead_letter_exchange: [NAME, "An exchange, in place of dead_letter."],
    dead_letter_routing_key: [NAME, "The key for that exchange."],
  },
  Limits: {
    ttl: [TIME, "The longest that a message may wait, such as 1h."],
    max_messages: [count(), "The most messages in the queue."],
    max_bytes: [BYTES, "The most bytes in the queue, such as 1GiB."],
    max_length: [count(), "The most messages that wait."],
    max_length_bytes: [BYTES, "The most bytes in the bodies that wait."],
    when_full: [oneOf("block", "reject", "drop-oldest"), "What happens to a send at a limit."],
  },
  "What it keeps": {
    durable: [FLAG, "Also stores messages that are not marked durable."],
    last_value: [FLAG, "Keeps only the newest waiting message of each group."],
    dedup_window: [TIME, "How long a dedup id is remembered."],
    topics: [{ isList: true }, "The topic filters that feed it, one to a line."],
  },
};

const KEYS = Object.fromEntries(Object.values(SETTINGS).flatMap(Object.entries));

/** A setting as its field shows it. @param {unknown} value */
export const textOf = (value) => (Array.isArray(value) ? value.join("\n") : String(value ?? ""));

/** A field's text as the API takes it. An empty one goes back to the default. @param {string} key @param {string} text */
export function valueOf(key, text) {
  /** @type {[Kind]} */
  const [{ pattern, expects, isList, isText }] = KEYS[key];
  if (!text.trim()) return null;
  if (isList) return text.split("\n").map((line) => line.trim()).filter(Boolean);
  if (pattern && !pattern.test(text)) throw new Error(`${key}: must be ${expects}`);
  return !isText && /^(\d+|true|false)$/.test(text) ? parse(text.replace(/^0+\B/, "")) : text;
}

/** @param {string} key @param {unknown} setting */
export function settingField(key, setting) {
  /** @type {[Kind, string]} */
  const [{ options, isList }, hint] = KEYS[key];
  const attributes = { name: key, value: textOf(setting), hint };
  if (options) return choice(key, attributes, [...options.map((option) => [option]), ["", "back to the default"]]);
  return isList ? textField(key, { ...attributes, rows: 2 }) : field(key, { ...attributes, placeholder: "not set" });
}
