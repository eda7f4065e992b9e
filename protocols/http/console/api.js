// The one way to ask the broker.

import { namespace } from "./address.js";
import { parse, stringify } from "./json.js";

const READ_TIMEOUT_MS = 15_000;
/** A send may wait twenty seconds for room. */
const CHANGE_TIMEOUT_MS = 30_000;
/** A job answers only at its end. */
const JOB_TIMEOUT_MS = 3_600_000;
const ABOUT_THE_BROKER = /^(users|roles|cluster|namespaces|login)\b/;

export class ApiError extends Error {
  /** @param {string} message @param {number} status It is 0 if the broker itself has not answered. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {unknown} error @param {number[]} statuses @returns {error is ApiError} */
export const hasStatus = (error, ...statuses) => error instanceof ApiError && statuses.includes(error.status);

/** @param {unknown} error */
export const causeOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {string} route
 * @param {{method?: string, body?: unknown, headers?: Record<string, string>, timeout?: number, signal?: AbortSignal}} options
 * @returns {Promise<{answer: any, etag: string}>} */
export async function request(route, { method = "GET", body, headers, timeout, signal } = {}) {
  // From the origin, because fetch refuses a page's address if that holds a password.
  const url = new URL(`api/v1/${route}`, location.origin + location.pathname);
  if (namespace && !ABOUT_THE_BROKER.test(route)) url.searchParams.set("namespace", namespace);
  const deadline = AbortSignal.timeout(timeout ?? (method === "GET" ? READ_TIMEOUT_MS : CHANGE_TIMEOUT_MS));
  const options = {
    method,
    body: stringify(body),
    // This header keeps the browser's own password dialog away.
    headers: { "X-Requested-With": "console", ...headers },
    signal: signal ? AbortSignal.any([signal, deadline]) : deadline,
  };
  let response, answer;
  try {
    response = await fetch(url, options);
    answer = parse(await response.text());
  } catch (error) {
    const isForeign = response && error instanceof SyntaxError;
    if (!isForeign) throw new ApiError("the broker does not answer", 0);
  }
  // A proxy that compresses marks the tag as weak, and If-Match takes no such tag.
  if (response?.ok && answer) return { answer, etag: response.headers.get("ETag")?.replace(/^W\//, "") ?? "" };
  if (!response || typeof answer?.error !== "string") {
    throw new ApiError(`a proxy or another server answers in place of the broker, with status ${response?.status}`, 0);
  }
  if (response.status === 401 && route !== "login") dispatchEvent(new Event("loggedout"));
  throw new ApiError(answer.error, response.status);
}

/** @param {string} route @param {string} [method] @param {unknown} [body] @returns {Promise<any>} */
export const ask = async (route, method = "GET", body = undefined) => (await request(route, { method, body })).answer;

/** A change that may take long. `jobs.js` shows its progress.
 * @param {string} route @param {string} [method] @param {unknown} [body] @returns {Promise<any>} */
export const runJob = async (route, method = "POST", body = undefined) => (await request(route, { method, body, timeout: JOB_TIMEOUT_MS })).answer;

/** The answer, or null if there is no such thing. @param {string} route */
export const askIfThere = (route) => ask(route).catch((error) => (hasStatus(error, 404) ? null : Promise.reject(error)));
