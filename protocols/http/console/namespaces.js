// The switch between namespaces. A broker that has only the default one shows none.

import { namespace, query, segments } from "./address.js";
import { ask } from "./api.js";
import { h } from "./dom.js";
import { choice } from "./forms.js";

/** @type {{name: string, home: boolean}[] | null} */
let known = null;

export const forgetNamespaces = () => (known = null);

export async function findNamespaces() {
  known ??= (await ask("namespaces")).items;
}

/** @param {{currentTarget: HTMLSelectElement}} event */
function onchange({ currentTarget }) {
  // A queue or a message of one namespace means nothing in another.
  const page = ["queues", "messages", "retained"].includes(segments()[0]) ? "" : segments()[0];
  location.assign(`${query({ namespace: currentTarget.value })}#/${encodeURIComponent(page ?? "")}`);
}

export function namespaceSwitch() {
  if (!known || known.every(({ name }) => name === "default")) return null;
  const value = namespace ?? known.find(({ home }) => home)?.name;
  return h("div", { class: "inline" }, choice("Namespace", { name: "switch", value, onchange }, known.map(({ name }) => [name])));
}
