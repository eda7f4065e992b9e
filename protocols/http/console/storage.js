// What outlives a reload of this browser tab. A browser may refuse to keep it, and the console works without.

import { namespace } from "./address.js";

/** @param {string} name */
const keyOf = (name) => `lanemq ${location.pathname} ${namespace ?? ""} ${name}`;

/** @param {string} name @returns {any} */
export function load(name) {
  try {
    return JSON.parse(sessionStorage.getItem(keyOf(name)) ?? "null");
  } catch {
    return null;
  }
}

/** Tells whether it was kept. @param {string} name @param {unknown} value */
export function store(name, value) {
  try {
    sessionStorage.removeItem(keyOf(name));
    sessionStorage.setItem(keyOf(name), JSON.stringify(value));
    return true;
  } catch {
    return false;
  }
}

export function forgetAll() {
  try {
    for (const key of Object.keys(sessionStorage)) if (key.startsWith("lanemq ")) sessionStorage.removeItem(key);
  } catch {
    // Then nothing was kept.
  }
}
