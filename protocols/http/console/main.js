// Shows the page that the address names, and keeps it up to date.

import { bridges } from "./bridges.js";
import { clients } from "./clients.js";
import { cluster } from "./cluster.js";
import { deadLetters } from "./dead-letters.js";
import { find, h, nodes, show, tabs } from "./dom.js";
import { exchanges } from "./exchanges.js";
import { message } from "./messages.js";
import { showSwitch } from "./namespaces.js";
import { overview } from "./overview.js";
import { queue } from "./queue.js";
import { send } from "./send.js";
import { trace } from "./trace.js";
import { users } from "./users.js";

const REFRESH_MS = 1000;

/** @type {Record<string, [title: string, (names: string[], given: URLSearchParams) => View]>} */
const PAGES = {
  "": ["Overview", overview],
  "dead-letters": ["Dead letters", deadLetters],
  exchanges: ["Exchanges", exchanges],
  clients: ["Clients", clients],
  users: ["Users", users],
  send: ["Send", send],
  trace: ["Trace", trace],
  bridges: ["Bridges", bridges],
  cluster: ["Cluster", cluster],
  queues: ["", queue],
  messages: ["", message],
};

/** @type {View} */
let view = { nodes: [] };
let timer = 0;

async function refresh() {
  const [shown, started] = [view, performance.now()];
  const trouble = document.hidden ? "" : await shown.refresh?.().then(() => "", (error) => `This page is not up to date: ${error.message}.`);
  if (shown !== view) return;
  show(find("#trouble"), trouble ?? "");
  find("#trouble").hidden = !trouble;
  clearTimeout(timer);
  // A page that costs the broker much is asked for less often.
  timer = setTimeout(refresh, Math.max(REFRESH_MS, 10 * Math.min(1000, performance.now() - started)));
}

function open() {
  const { pathname, searchParams } = new URL(location.hash.slice(1), location.origin);
  const [, page, ...names] = pathname.split("/").map(decodeURIComponent);
  const [title, make] = Object.hasOwn(PAGES, page) ? PAGES[page] : ["", () => ({ nodes: [h("h1", {}, "There is no such page")] })];
  const listed = Object.entries(PAGES).filter(([, [title]]) => title).map(([page, [title]]) => [title, `#/${page}`]);
  view.leave?.();
  view = make(names, searchParams);
  document.title = `${title || names[0]} · lanemq`;
  show(find("header nav"), tabs(Object.fromEntries(listed), `#/${page}`));
  find("main").replaceChildren(...nodes(view.nodes));
  refresh();
}

addEventListener("hashchange", () => {
  open();
  find("main").focus();
});
addEventListener("changed", refresh);
addEventListener("pagehide", () => view.leave?.());
open();
showSwitch().catch(() => "The page itself says what is wrong.");
