// Fills one page with the messages that match. The broker searches for about a second a request, so this may take many.

import { query } from "./address.js";
import { request } from "./api.js";
import { PAGE_SIZE } from "./pager.js";
import { redrawWhenStill } from "./screen.js";

export class Search {
  /** @type {Message[]} */
  found = [];
  examined = 0;
  /** Where to go on, or null at the end of the queue. @type {string | null} */
  next;
  /** @type {unknown} */
  error = null;
  endedAt = 0;
  /** @type {AbortController | null} */
  #running = null;

  /** @param {string} route @param {Record<string, string>} filter @param {string} cursor */
  constructor(route, filter, cursor) {
    this.route = route;
    this.filter = filter;
    this.next = cursor;
    this.key = route + query({ ...filter, cursor });
  }

  get isRunning() {
    return this.#running !== null;
  }

  /** The page is full, or the queue has ended. */
  get isComplete() {
    return this.next === null || this.#hasFilledPage;
  }

  #hasFilledPage = false;

  /** Starts, or goes on where it was stopped. */
  async run() {
    if (this.#running) return;
    const { signal } = (this.#running = new AbortController());
    this.error = null;
    try {
      while (!this.isComplete) {
        const limit = String(PAGE_SIZE - this.found.length);
        const { answer } = await request(this.route + query({ ...this.filter, limit, cursor: this.next }), { signal });
        this.found.push(...answer.items);
        this.examined += answer.examined;
        this.next = answer.next;
        this.#hasFilledPage = this.found.length >= PAGE_SIZE;
        if (!this.isComplete) redrawWhenStill();
      }
    } catch (error) {
      if (!signal.aborted) this.error = error;
    }
    [this.#running, this.endedAt] = [null, Date.now()];
    redrawWhenStill();
  }

  stop() {
    this.#running?.abort();
  }
}
