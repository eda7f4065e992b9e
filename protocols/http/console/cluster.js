// The members of a cluster, as the node that serves this page sees them.

import { ask, path } from "./api.js";
import { action, badge, field, form, h, note, section, show, terms } from "./dom.js";
import { number } from "./format.js";
import { table } from "./list.js";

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
  { title: "Member", cell: ({ name }) => name },
  { title: "Role", cell: ({ role }) => (role === "learner" ? badge("catching up", "warn") : role) },
  { title: "State", kind: "prose", cell: states },
  { title: "Address", cell: ({ address }) => address },
  { title: "Batches behind", kind: "number", cell: ({ lag }) => (lag === null ? "–" : number(lag)) },
  { title: "Version", cell: ({ version }) => version ?? "–" },
  { title: "Actions", kind: "actions", cell: actions },
];

/** @type {Column<Gateway>[]} */
const GATEWAY_COLUMNS = [
  { title: "Gateway", cell: ({ name }) => name },
  { title: "Address", cell: ({ address }) => address },
  { title: "Version", cell: ({ version }) => version },
];

/** @type {Column<Places>[]} */
const NAMESPACE_COLUMNS = [
  { title: "Namespace", cell: ({ name }) => name },
  { title: "Leader", cell: ({ leader }) => leader ?? badge("none", "bad") },
  { title: "Replicas", kind: "prose", cell: ({ replicas, learners }) => [replicas.join(", "), learners.map((name) => badge(`${name} is catching up`, "warn"))] },
  { title: "Problem", kind: "prose", cell: ({ problem }) => problem ?? "–" },
];

/** @returns {View} */
export function cluster() {
  const [notes, tiles] = [h("div", { className: "stack" }), h("dl", { className: "tiles" })];
  const members = table(COLUMNS, ({ name }) => name, "This broker runs alone. A [cluster] table in its configuration makes it one of several.");
  const gateways = table(GATEWAY_COLUMNS, ({ name, address }) => `${name} ${address}`, "There is none.");
  const gatewaySection = section("Gateways", gateways.node);
  const namespaces = table(NAMESPACE_COLUMNS, ({ name }) => name, "There is none.");
  const namespaceSection = section("Namespaces", namespaces.node);
  const add = section("New member", form("row", "Add", async ({ name, address }) => {
    await ask(path`cluster/members/${name}`, "PUT", { address });
    return `${name} is catching up.`;
  }, field("Name", { name: "name", required: true }), field("Address", { name: "address", required: true, placeholder: "host:port" })));
  add.hidden = gatewaySection.hidden = namespaceSection.hidden = true;

  async function refresh() {
    /** @type {Cluster} */
    const view = await ask("cluster");
    show(notes, view.problem !== null && note(`This node cannot serve: ${view.problem}.`));
    show(tiles, view.node !== null && terms({ "This node": view.node, Leader: view.leader ?? "none", Epoch: String(view.epoch ?? "–") }));
    members.update(view.members);
    gateways.update(view.gateways);
    namespaces.update(view.namespaces.length > 1 ? view.namespaces : []);
    namespaceSection.hidden = view.namespaces.length <= 1;
    gatewaySection.hidden = view.gateways.length === 0;
    add.hidden = view.node === null;
  }
  return { nodes: [h("h1", {}, "Cluster"), notes, tiles, section("Members", members.node), namespaceSection, gatewaySection, add], refresh };
}
