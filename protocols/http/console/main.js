// Shows the page that the address names, and keeps it up to date.

import { currentPath, segments } from "./address.js";
import { causeOf } from "./api.js";
import { banner, isRefusal } from "./banner.js";
import { closeDialog, dialog } from "./dialog.js";
import { h, render } from "./dom.js";
import { sentence, visible } from "./format.js";
import { forgetRefusal } from "./forms.js";
import { jobs, refreshJobs } from "./jobs.js";
import { account, login } from "./login.js";
import { findNamespaces, forgetNamespaces, namespaceSwitch } from "./namespaces.js";
import { ignoreRepeats, outcome } from "./outcome.js";
import { PAGES, viewOf } from "./pages.js";
import { Poll } from "./poll.js";
import { recording, resumeRecording } from "./recording.js";
import { drawWith, redraw, redrawWhenStill } from "./screen.js";
import { expectScroll, restoreScroll, watchScroll } from "./scroll.js";
import { findSession, session } from "./session.js";
import { badge, heading, link, problem, tabs } from "./widgets.js";

const CLOCK_MS = 1000;

const root = /** @type {HTMLElement} */ (document.getElementById("console"));
const focusPage = () => document.querySelector("main")?.focus({ preventScroll: true });

/** @type {View} */
let view = { title: "Loading", render: () => heading("Loading…") };
let page = new Poll(findSession);
let shownPath = "";
/** It is cheap, so it also shows soon that the broker has gone, whatever the page asks for. */
const heartbeat = new Poll(async () => session.state === "in" && Promise.all([findNamespaces(), refreshJobs()]));

function header() {
  const listed = Object.entries(PAGES).filter(([, { title, isForAdmins }]) => title && (session.isAdmin || !isForAdmins));
  const menu = Object.fromEntries(listed.map(([name, { title }]) => [title, `#/${name}`]));
  return h("header", {},
    h("button", { type: "button", class: "skip", onclick: focusPage }, "Skip to the page"),
    h("a", { class: "brand", href: "#/" }, h("img", { src: "console/icon.svg", alt: "", width: 22, height: 22 }), "lanemq"),
    session.state === "in" && [
      tabs("Pages", menu, PAGES[segments()[0] ?? ""]?.title ?? ""),
      h("div", { class: "tools" }, recording.id !== null && link("#/trace", badge("tracing", "good")), namespaceSwitch(), account()),
    ]);
}

function draw() {
  // The address changes a moment before its event, and the old page must not be drawn with the new parameters.
  if (session.state === "in" && currentPath() !== shownPath) return;
  const content = isRefusal(page.error)
    ? [heading(view.title), problem(sentence(causeOf(page.error)), " ", link("#/", "Go to the overview"))]
    : view.render();
  render(root,
    banner(view.worksWithoutLeader || session.state !== "in" ? [page] : [page, heartbeat]),
    header(),
    h("main", { tabindex: -1 }, h("div", { key: `${session.state} ${shownPath}`, class: "page" }, content)),
    h("aside", { "aria-label": "Jobs and outcomes" }, session.state === "in" && jobs(), outcome()),
    dialog());
  if (page.freshAt && session.state === "in") restoreScroll();
}

function open() {
  view.leave?.();
  page.stop();
  closeDialog();
  forgetRefusal();
  shownPath = currentPath();
  view = session.state === "in" ? viewOf(segments()) : login();
  page = new Poll(view.refresh ?? (async () => {}));
  document.title = visible(`${view.title} · lanemq`);
  expectScroll();
  refresh();
}

function refresh() {
  page.now();
  heartbeat.now();
}

addEventListener("hashchange", () => {
  if (session.state !== "in") return;
  if (currentPath() === shownPath) {
    expectScroll();
    page.now();
    redraw();
  } else {
    open();
    redraw().then(focusPage);
  }
});
addEventListener("session", () => {
  forgetNamespaces();
  open();
  if (session.state === "in") resumeRecording();
  redraw();
});
addEventListener("parameters", () => {
  page.now();
  redraw();
});
addEventListener("refresh", refresh);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
setInterval(redrawWhenStill, CLOCK_MS);

drawWith(draw);
ignoreRepeats();
watchScroll();
page.now();
redraw();
