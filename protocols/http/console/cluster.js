// The members of a cluster, as the node that serves this page sees them.

import { action } from "./actions.js";
import { path } from "./address.js";
import { ask } from "./api.js";
import { number } from "./format.js";
import { field, form } from "./forms.js";
import { session } from "./session.js";
import { empty, table } from "./table.js";
import { badge, heading, note, section, tiles } from "./widgets.js";

/** @param {Member} member */
const states = (member) => [
  member.reachable ? badge("in reach", "good") : badge("out of reach", "bad"),
  member.reachable && !member.serves && badge("cannot serve", "bad"),
  member.disk_low && badge("disk low", "bad"),
  member.config_differs && badge("other users, rules or queues", "warn"),
  member.error,
];

/** @param {Member} member */
const actions = ({ name, role, reachable }) => [
  role === "follower" && reachable && action("Make leader", () => ask("cluster/handover", "POST", { to: name }).then(() => `${name} takes over.`), `Make ${name} the leader? Clients see a short pause.`),
  role !== "leader" && action("Remove", () => ask(path`cluster/members/${name}`, "DELETE").then(() => `Removed ${name}.`), `Remove ${name} from the cluster?`),
];

/** @type {Column<Member>[]} */
const COLUMNS = [
  { title: "Member", kind: "name", cell: ({ name }) => name },
  { title: "Role", cell: ({ role }) => (role === "learner" ? badge("catching up", "warn") : role) },
  { title: "State", kind: "prose", cell: states },
  { title: "Address", cell: ({ address }) => address },
  { title: "Batches behind", kind: "number", cell: ({ lag }) => (lag === null ? "–" : number(lag)) },
  { title: "Version", cell: ({ version }) => version ?? "–" },
  { title: "Actions", kind: "actions", cell: actions },
];

/** @type {Column<Gateway>[]} */
const GATEWAY_COLUMNS = [
  { title: "Gateway", kind: "name", cell: ({ name }) => name },
  { title: "Address", cell: ({ address }) => address },
  { title: "Version", cell: ({ version }) => version },
];

/** @type {Column<Places>[]} */
const NAMESPACE_COLUMNS = [
  { title: "Namespace", kind: "name", cell: ({ name }) => name },
  { title: "Leader", cell: ({ leader }) => leader ?? badge("none", "bad") },
  { title: "Replicas", kind: "prose", cell: ({ replicas, learners }) => [replicas.join(", "), learners.map((name) => badge(`${name} is catching up`, "warn"))] },
  { title: "Problem", kind: "prose", cell: ({ problem }) => problem ?? "–" },
];

/** @param {Record<string, string>} values */
async function add({ name, address }) {
  await ask(path`cluster/members/${name}`, "PUT", { address });
  return `${name} is catching up.`;
}

/** @param {Cluster} cluster */
const parts = ({ node, leader, epoch, problem, members, namespaces, gateways }) => [
  problem !== null && note(`This node cannot serve: ${problem}.`),
  node !== null && tiles({ "This node": node, Leader: leader ?? "none", Epoch: String(epoch ?? "–") }),
  section("Members", members.length
    ? table("members", COLUMNS, members, ({ name }) => name)
    : empty("This broker runs alone. A [cluster] table in its configuration makes it one of several.")),
  namespaces.length > 1 && section("Namespaces", table("namespaces", NAMESPACE_COLUMNS, namespaces, ({ name }) => name)),
  gateways.length > 0 && section("Gateways", table("gateways", GATEWAY_COLUMNS, gateways, ({ name, address }) => `${name} ${address}`)),
  node !== null && session.isAdmin && section("New member", form({ name: "member", layout: "row", submit: "Add", work: add },
    field("Name", { name: "name", required: true }), field("Address", { name: "address", required: true, placeholder: "host:port" }))),
];

/** @returns {View} */
export function cluster() {
  /** @type {Cluster | null} */
  let known = null;
  const refresh = async () => (known = await ask("cluster"));
  return { title: "Cluster", render: () => [heading("Cluster"), known && parts(known)], refresh, worksWithoutLeader: true };
}
