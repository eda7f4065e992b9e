// The log-in page, and the name of who has passed it.

import { causeOf, hasStatus } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { field, form } from "./forms.js";
import { attempt } from "./outcome.js";
import { logIn, logOut, session } from "./session.js";
import { badge, note } from "./widgets.js";

/** @param {unknown} error */
const explain = (error) => (hasStatus(error, 401) ? "The user or the password is wrong." : `Not logged in: ${causeOf(error)}.`);

/** @returns {View} */
export const login = () => ({
  title: "Log in",
  render: () => h("div", { class: "card login" },
    h("h1", {}, "Log in"),
    session.cause && note(sentence(session.cause)),
    form({ name: "login", submit: "Log in", work: ({ user, password }) => logIn(user, password), explain },
      field("User", { name: "user", autocomplete: "username", autofocus: true, hint: "An admin or a monitor. Leave it empty to log in with a token." }),
      field("Password", { name: "password", type: "password", autocomplete: "current-password", required: true }))),
});

export function account() {
  /** @param {{currentTarget: Element}} event */
  const onclick = ({ currentTarget }) => attempt(currentTarget, logOut);
  return session.user !== null && h("div", { class: "account" },
    h("span", {}, !session.isAdmin && badge("read-only"), session.user), h("button", { type: "button", onclick }, "Log out"));
}
