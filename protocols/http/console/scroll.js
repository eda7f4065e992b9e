// Keeps the scroll position in the address. The browser cannot restore it, because a page's rows come later.

import { addressWith, parameter } from "./address.js";

const SAVE_AFTER_MS = 150;
const RESTORE_FOR_MS = 20_000;

/** @type {number | null} */
let wanted = null;
let wantedAt = 0;
let timer = 0;

function save() {
  clearTimeout(timer);
  const scroll = scrollY >= 1 ? String(Math.round(scrollY)) : "";
  if (wanted === null && scroll !== parameter("scroll")) history.replaceState(null, "", new URL(addressWith({ scroll }), location.href));
}

export function watchScroll() {
  history.scrollRestoration = "manual";
  addEventListener("scroll", () => {
    clearTimeout(timer);
    timer = setTimeout(save, SAVE_AFTER_MS);
  });
  // A link may be followed before the timer is due.
  addEventListener("click", save, { capture: true });
  for (const type of ["wheel", "keydown", "pointerdown"]) addEventListener(type, () => (wanted = null), { passive: true });
}

/** Takes the position from an address that has just been opened. */
export function expectScroll() {
  clearTimeout(timer);
  wanted = Number(parameter("scroll")) || 0;
  wantedAt = performance.now();
}

/** It tries again after each drawing, until the page is long enough or the operator takes over. */
export function restoreScroll() {
  if (wanted === null) return;
  scrollTo(0, wanted);
  if (Math.abs(scrollY - wanted) < 1 || performance.now() - wantedAt > RESTORE_FOR_MS) wanted = null;
}
