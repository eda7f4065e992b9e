// Users and roles.

import { ask, path } from "./api.js";
import { action, badge, field, form, h, link, note, removal, section, show, tabs } from "./dom.js";
import { number } from "./format.js";
import { paged } from "./list.js";

const LISTS = /** @type {const} */ (["roles", "send", "receive", "declare", "deny", "groups"]);
const FLAGS = /** @type {const} */ (["admin", "monitor", "speaks_for_others", "disabled"]);
const QUOTAS = /** @type {const} */ (["max_connections", "max_rate", "max_byte_rate", "max_retained"]);
const PAGES = { Users: "#/users/users", Roles: "#/users/roles" };

/** @param {string} list @param {Account} account */
function switchOff(list, { name, disabled }) {
  const route = `${list}/${encodeURIComponent(name)}`;
  const turn = async () => {
    await ask(route, "PUT", { ...(await ask(route)), disabled: !disabled });
    return `${disabled ? "Enabled" : "Disabled"} ${name}.`;
  };
  return disabled ? action("Enable", turn) : action("Disable", turn, `Disable ${name}? Clients that depend on it are disconnected.`);
}

/** @param {string} list */
const accountList = (list) => paged({
  route: list,
  key: (/** @type {Account} */ { name }) => name,
  empty: list === "users" ? "There is no user. The first needs a password and admin, because it shuts out everybody else." : "There is no role.",
  columns: [
    { title: "Name", cell: ({ name }) => link(path`#/users/${list}/${name}`, name) },
    { title: "State", cell: (account) => [account.disabled && badge("disabled", "bad"), account.namespace !== undefined && badge(`in ${account.namespace}`), account.admin === true && badge("admin", "warn"), account.monitor === true && badge("monitor"), account.declared_by === "file" && badge("file")] },
    list === "users"
      ? { title: "Roles", kind: "prose", cell: ({ roles }) => roles?.join(", ") || "–" }
      : { title: "Sends to", kind: "prose", cell: ({ send }) => send?.join(", ") || "–" },
    list === "users"
      ? { title: "Connections", kind: "number", cell: ({ connections }) => number(connections) }
      : { title: "Receives from", kind: "prose", cell: ({ receive }) => receive?.join(", ") || "–" },
    { title: "Actions", kind: "actions", cell: (account) => account.declared_by === "api" && [
      switchOff(list, account),
      removal("Delete", path`${list}/${account.name}`, `Delete ${account.name}${list === "users" ? ", and end its MQTT sessions" : ""}?`),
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

/** @param {string} list @param {Partial<Account>} account */
function editor(list, account) {
  const isUser = list === "users";
  const keysNow = async (/** @type {string} */ route) => JSON.stringify({ ...(await ask(route)), connections: 0 });
  let keysShown = JSON.stringify({ ...account, connections: 0 });
  const save = async (/** @type {Record<string, string>} */ fields) => {
    const name = account.name ?? fields.name.trim();
    const route = path`${list}/${name}`;
    if (!account.name && (await ask(route).then(() => true, () => false))) throw new Error(`${name} exists already`);
    if (account.name && (await keysNow(route)) !== keysShown) throw new Error(`${name} has been changed elsewhere. Load the page again`);
    // An empty list of groups puts every group out of reach, and an empty field cannot say that.
    await ask(route, "PUT", { ...(account.groups?.length === 0 && { groups: [] }), ...keysOf(fields) });
    keysShown = await keysNow(route).catch(() => keysShown);
    return `Saved ${name}.`;
  };
  return form("stack", account.name ? "Save" : "Add", save,
    h("div", { className: "row" },
      !account.name && field("Name", { name: "name", required: true }),
      isUser && field(account.has_password ? "New password" : "Password", { name: "password", type: "password", autocomplete: "new-password" }),
      field("namespace", { name: "namespace", value: account.namespace ?? "" }),
      field("client_id", { name: "client_id", value: account.client_id ?? "" })),
    h("div", { className: "row" }, LISTS.filter((key) => isUser || key !== "roles").map((key) =>
      h("label", {}, `${key}, one to a line`, h("textarea", { name: key, rows: 2, value: account[key]?.join("\n") ?? "" })))),
    h("div", { className: "row" }, QUOTAS.map((key) => field(key, { name: key, value: String(account[key] ?? "") }))),
    h("div", { className: "row" }, FLAGS.map((key) => field(key, { name: key, type: "checkbox", checked: account[key] === true }))));
}

/** It is read once, so that a refresh does not undo what is being typed. @param {string} list @param {string} name @returns {View} */
function one(list, name) {
  const parts = h("div", { className: "stack" });
  async function refresh() {
    if (parts.firstChild) return;
    /** @type {Account} */
    const account = await ask(path`${list}/${name}`);
    const isFixed = account.declared_by === "file";
    show(parts, isFixed && note("The configuration file declares it, so it can be changed only there."),
      section("Keys", h("fieldset", { disabled: isFixed }, editor(list, account))));
  }
  return { nodes: [h("h1", {}, link(`#/users/${list}`, list === "users" ? "Users" : "Roles"), ` / ${name}`), parts], refresh };
}

/** @param {string[]} names @returns {View} */
export function users([tab, name]) {
  const [list, title] = tab === "roles" ? ["roles", "Roles"] : ["users", "Users"];
  if (name) return one(list, name);
  const listed = accountList(list);
  return {
    nodes: [h("h1", {}, "Users and roles"), h("nav", { ariaLabel: "Users and roles" }, tabs(PAGES, `#/users/${list}`)),
      section(title, listed.node), section(`A new ${list.slice(0, -1)}`, editor(list, {}))],
    refresh: listed.refresh,
  };
}
