// Asks the broker again and again, and knows how old the last answer is.

import { redrawWhenStill } from "./screen.js";

const EVERY_MS = 1000;
const LONGEST_PAUSE_MS = 10_000;
const LATE_MS = 3000;

/** One round runs at a time, so an old answer never overwrites a newer one. */
export class Poll {
  /** When the last round succeeded. @type {number | null} */
  freshAt = null;
  /** Why the last round failed. @type {unknown} */
  error = null;
  /** @type {number | null} */
  #startedAt = null;
  #isWanted = false;
  #isStopped = false;
  #timer = 0;
  #lastTookMs = 0;
  #work;

  /** @param {() => Promise<unknown>} work */
  constructor(work) {
    this.#work = work;
  }

  get isLate() {
    return this.#startedAt !== null && performance.now() - this.#startedAt > LATE_MS;
  }

  async now() {
    this.#isWanted = this.#startedAt !== null;
    if (this.#isWanted || this.#isStopped) return;
    clearTimeout(this.#timer);
    const startedAt = (this.#startedAt = performance.now());
    try {
      await this.#work();
      [this.error, this.freshAt] = [null, Date.now()];
    } catch (error) {
      this.error = error;
    }
    this.#startedAt = null;
    redrawWhenStill();
    // A page that costs the broker much is asked for less often. One slow round may have been a stall, so it takes two.
    const tookMs = performance.now() - startedAt;
    const costMs = Math.min(tookMs, this.#lastTookMs);
    this.#lastTookMs = tookMs;
    const pause = this.error ? EVERY_MS : Math.min(LONGEST_PAUSE_MS, Math.max(EVERY_MS, 5 * costMs));
    this.#timer = setTimeout(() => document.hidden || this.now(), this.#isWanted ? 0 : pause);
  }

  stop() {
    this.#isStopped = true;
  }
}
