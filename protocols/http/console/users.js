// Users and roles.

import { action, removal } from "./actions.js";
import { path } from "./address.js";
import { ask, askIfThere } from "./api.js";
import { h } from "./dom.js";
import { marked, number } from "./format.js";
import { field, form, textField, tick } from "./forms.js";
import { stringify } from "./json.js";
import { list, pagesOf } from "./list.js";
import { session } from "./session.js";
import { badge, heading, link, note, row, section, tabs } from "./widgets.js";

const LISTS = /** @type {const} */ (["roles", "send", "receive", "declare", "deny", "groups"]);
const FLAGS = /** @type {const} */ (["admin", "monitor", "speaks_for_others", "disabled"]);
const QUOTAS = /** @type {const} */ (["max_connections", "max_rate", "max_byte_rate", "max_retained"]);
const WHOLE_NUMBER = { pattern: " *[0-9]+ *", inputmode: "numeric", title: "A whole number" };
const PAGES = { Users: "#/users/users", Roles: "#/users/roles" };

/** @param {string} kind @param {Account} account */
function switchOff(kind, { name, disabled }) {
  const route = path`${kind}/${name}`;
  const turn = async () => {
    await ask(route, "PUT", { ...(await ask(route)), disabled: !disabled });
    return `${disabled ? "Enabled" : "Disabled"} ${name}.`;
  };
  return disabled ? action("Enable", turn) : action("Disable", turn, `Disable ${name}? Clients that depend on it are disconnected.`);
}

/** @param {string} kind */
const accountList = (kind) => list({
  label: kind,
  load: pagesOf(kind),
  key: (/** @type {Account} */ { name }) => name,
  ifEmpty: kind === "users" ? "There is no user. The first needs a password and admin, because it shuts out everybody else." : "There is no role.",
  columns: [
    { title: "Name", kind: "name", cell: ({ name }) => link(path`#/users/${kind}/${name}`, marked(name)) },
    { title: "State", cell: (account) => [account.disabled && badge("disabled", "bad"), account.namespace !== undefined && badge(`in ${account.namespace}`), account.admin === true && badge("admin", "warn"), account.monitor === true && badge("monitor"), account.declared_by === "file" && badge("file")] },
    kind === "users"
      ? { title: "Roles", kind: "prose", cell: ({ roles }) => roles?.join(", ") || "–" }
      : { title: "Sends to", kind: "prose", cell: ({ send }) => send?.join(", ") || "–" },
    kind === "users"
      ? { title: "Connections", kind: "number", cell: ({ connections }) => number(connections) }
      : { title: "Receives from", kind: "prose", cell: ({ receive }) => receive?.join(", ") || "–" },
    { title: "Actions", kind: "actions", cell: (account) => account.declared_by === "api" && [
      switchOff(kind, account),
      removal("Delete", path`${kind}/${account.name}`, `Delete ${account.name}${kind === "users" ? ", and end its MQTT sessions" : ""}?`, `Deleted ${account.name}.`),
    ] },
  ],
});

/** @param {Record<string, string>} fields */
function keysOf(fields) {
  const lines = (/** @type {string | undefined} */ text) => text?.split("\n").map((line) => line.trim()).filter(Boolean) ?? [];
  return Object.fromEntries([
    ...LISTS.map((key) => [key, lines(fields[key])]).filter(([, entries]) => entries.length),
    ...FLAGS.filter((key) => fields[key]).map((key) => [key, true]),
    ...QUOTAS.filter((key) => fields[key]).map((key) => [key, /^\d+$/.test(fields[key]) ? Number(fields[key]) : fields[key]]),
    ...["client_id", "namespace", "password"].filter((key) => fields[key]).map((key) => [key, fields[key]]),
  ]);
}

/** @param {string} kind @param {Partial<Account>} account */
const accountFields = (kind, account) => [
  row(
    !account.name && field("Name", { name: "name", required: true }),
    kind === "users" && field(account.has_password ? "New password" : "Password", { name: "password", type: "password", autocomplete: "new-password" }),
    field("namespace", { name: "namespace", value: account.namespace ?? "" }),
    field("client_id", { name: "client_id", value: account.client_id ?? "" })),
  row(LISTS.filter((key) => kind === "users" || key !== "roles").map((key) =>
    textField(`${key}, one to a line`, { name: key, rows: 2, value: account[key]?.join("\n") ?? "" }))),
  row(QUOTAS.map((key) => field(key, { name: key, value: String(account[key] ?? ""), ...(key !== "max_byte_rate" && WHOLE_NUMBER) }))),
  row(FLAGS.map((key) => tick(key, { name: key, checked: account[key] === true }))),
];

/** @param {Account} account */
const withoutFigures = (account) => stringify({ ...account, connections: 0 });

/** It is read once, so that a refresh does not undo what is being typed. @param {string} kind @param {string} name @returns {View} */
function one(kind, name) {
  const route = path`${kind}/${name}`;
  /** @type {Account | null} */
  let opened = null;

  /** @param {Account} account @param {Record<string, string>} fields */
  async function save(account, fields) {
    if (withoutFigures(await ask(route)) !== withoutFigures(account)) throw new Error(`${name} has been changed elsewhere. Load the page again`);
    // An empty list of groups puts every group out of reach, and an empty field cannot say that.
    opened = await ask(route, "PUT", { ...(account.groups?.length === 0 && { groups: [] }), ...keysOf(fields) });
    return `Saved ${name}.`;
  }

  /** @param {Account} account */
  const editor = (account) => [
    account.declared_by === "file" && note("The configuration file declares it, so it can be changed only there."),
    section("Keys", account.declared_by === "file" || !session.isAdmin
      ? h("fieldset", { class: "stack", disabled: true }, accountFields(kind, account))
      : form({ name: "account", submit: "Save", work: (fields) => save(account, fields) }, accountFields(kind, account))),
  ];
  return {
    title: marked(name),
    render: () => [heading([link(`#/users/${kind}`, kind === "users" ? "Users" : "Roles"), ` / ${marked(name)}`]), opened && editor(opened)],
    refresh: async () => (opened ??= await ask(route)),
  };
}

/** @param {string[]} names @returns {View} */
export function users([tab, name]) {
  const [kind, title] = tab === "roles" ? ["roles", "Roles"] : ["users", "Users"];
  if (name) return one(kind, name);
  const listed = accountList(kind);

  /** @param {Record<string, string>} fields @param {HTMLFormElement} element */
  async function add(fields, element) {
    const route = path`${kind}/${fields.name}`;
    if (await askIfThere(route)) throw new Error(`name: ${fields.name} exists already`);
    await ask(route, "PUT", keysOf(fields));
    element.reset();
    return `Saved ${fields.name}.`;
  }
  const render = () => [
    heading("Users and roles"),
    tabs("Users and roles", PAGES, title),
    section(title, listed.render()),
    session.isAdmin && section(`A new ${kind.slice(0, -1)}`, form({ name: "account", submit: "Add", work: add }, accountFields(kind, {}))),
  ];
  return { title, render, refresh: listed.refresh };
}
