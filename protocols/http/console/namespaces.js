// The switch between namespaces. A broker that has only the default one shows none.

import { ask, namespace, query } from "./api.js";
import { find, h } from "./dom.js";

export async function showSwitch() {
  /** @type {{ name: string, home: boolean }[]} */
  const all = (await ask("namespaces")).items;
  if (all.every(({ name }) => name === "default")) return;
  const options = all.map(({ name, home }) => h("option", { value: name, selected: namespace ? name === namespace : home }, name));
  const select = h("select", {}, options);
  // A queue or a message of one namespace means nothing in another.
  const page = () => (/^#\/(queues|messages)\b/.test(location.hash) ? "" : location.hash.match(/^#\/[\w-]*/)?.[0] ?? "");
  select.onchange = () => location.assign(`?${query({ namespace: select.value })}${page()}`);
  find("header").append(h("label", { className: "namespace" }, "Namespace ", select));
}
