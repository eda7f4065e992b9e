// Who is logged in.

import { ask, hasStatus } from "./api.js";
import { forgetAll } from "./storage.js";

export const session = {
  /** @type {"unknown" | "out" | "in"} */
  state: "unknown",
  /** There is none on a broker without users. @type {string | null} */
  user: null,
  isAdmin: false,
  /** Why the log-in page is shown, if there is more to say than that nobody has logged in. */
  cause: "",
};

/** @param {Partial<typeof session>} changes */
function change(changes) {
  Object.assign(session, changes);
  dispatchEvent(new Event("session"));
}

/** @param {{user: string | null, admin: boolean}} login */
const enter = ({ user, admin }) => change({ state: "in", user, isAdmin: admin, cause: "" });

export async function findSession() {
  try {
    const login = await ask("login");
    if (login.admin || login.monitor) enter(login);
    else change({ state: "out", cause: "the console needs a user with admin = true or monitor = true" });
  } catch (error) {
    if (!hasStatus(error, 401, 403)) throw error;
    change({ state: "out", cause: error.status === 403 ? error.message : "" });
  }
}

/** @param {string} user @param {string} password */
export const logIn = async (user, password) => enter(await ask("login", "POST", { user, password }));

/** The reload drops all that the next user should not see. */
export async function logOut() {
  await ask("login", "DELETE");
  forgetAll();
  location.reload();
}

addEventListener("loggedout", () => {
  const cause = session.user === null ? "this broker now has users" : "your login has ended. Log in again to go on where you were";
  if (session.state === "in") change({ state: "out", cause });
});
