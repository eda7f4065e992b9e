// Says that the figures are old. It stays in view however far the page is scrolled.

import { causeOf, hasStatus } from "./api.js";
import { h } from "./dom.js";
import { clock, sentence, time } from "./format.js";

/** The broker has answered, and has said no. @param {unknown} error */
export const isRefusal = (error) => hasStatus(error, 400, 401, 403, 404);

/** @param {import("./poll.js").Poll[]} polls The first is that of the page. */
export function banner(polls) {
  const troubled = polls.find(({ error, isLate }) => isLate || (error && !isRefusal(error)));
  if (!troubled) return null;
  const cause = sentence(troubled.error && !isRefusal(troubled.error) ? causeOf(troubled.error) : "the broker does not answer");
  const freshAt = polls[0].freshAt && Math.min(...polls.map((poll) => poll.freshAt ?? Infinity));
  if (!freshAt) return h("p", { class: "banner", role: "alert" }, h("b", {}, "This page cannot be loaded. "), cause);
  return h("p", { class: "banner", role: "alert" },
    h("b", {}, "These figures are old. "), `They are from ${clock(freshAt)}`,
    // A screen reader would repeat the alert each second.
    h("span", { "aria-hidden": "true" }, `, ${time(1000 * Math.round((Date.now() - freshAt) / 1000))} ago`), `. ${cause}`);
}
