// Which page an address names.

import { bridges } from "./bridges.js";
import { clients } from "./clients.js";
import { cluster } from "./cluster.js";
import { deadLetters } from "./dead-letters.js";
import { exchanges } from "./exchanges.js";
import { message, retainedMessage } from "./message.js";
import { overview } from "./overview.js";
import { queue } from "./queue.js";
import { send } from "./send.js";
import { trace } from "./trace.js";
import { users } from "./users.js";
import { heading, link, note } from "./widgets.js";

/** Those with a title are in the menu. @type {Record<string, {title?: string, isForAdmins?: boolean, make: (names: string[]) => View}>} */
export const PAGES = {
  "": { title: "Overview", make: overview },
  "dead-letters": { title: "Dead letters", make: deadLetters },
  exchanges: { title: "Exchanges", make: exchanges },
  clients: { title: "Clients", make: clients },
  users: { title: "Users", make: users },
  send: { title: "Send", make: send, isForAdmins: true },
  trace: { title: "Trace", make: trace, isForAdmins: true },
  bridges: { title: "Bridges", make: bridges },
  cluster: { title: "Cluster", make: cluster },
  queues: { make: queue },
  messages: { make: message },
  retained: { make: retainedMessage },
};

/** @param {string[]} segments @returns {View} */
export function viewOf([page = "", ...names]) {
  if (Object.hasOwn(PAGES, page) && (PAGES[page].title || names[0])) return PAGES[page].make(names);
  return { title: "No such page", render: () => [heading("There is no such page"), note(link("#/", "Go to the overview"))] };
}
