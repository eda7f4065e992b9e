"""Writing users and roles, and changing the stored ones."""

import json
import urllib.parse

ROOT = ("root", "secret")


def table(kind, name, **keys):
    return f"[[{kind}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in {"name": name, **keys}.items())


def user(name, **keys):
    return table("users", name, **{"password": "pw", **keys})


def role(name, **keys):
    return table("roles", name, **keys)


ADMIN = user("root", password="secret", admin=True)
# Mosquitto's hash of "pw", which is quick to check.
HASH = (
    "$7$101$rNICMIh50O/TVezL$oJ9w2AXmrkzwlRd6NKSb9XbB5aE/8nvLBF44DhhkcBVf49I0IGnHZxvOpUek8xbLVebsFedJSC7HowZNHMVbPQ=="
)


def put(broker, route, **keys):
    return broker.api(route, "PUT", keys, login=ROOT)


def put_user(broker, name, **keys):
    return put(broker, f"users/{urllib.parse.quote(name, safe='')}", **{"password_hash": HASH, **keys})


def api_as_root(broker):
    return ["--api", broker.api_url.replace("//", "//root:secret@")]


def metrics(broker, login=ROOT):
    status, text = broker.http("/metrics", login=login)
    assert status == 200, text
    return {
        name: float(value) for name, _, value in (line.rpartition(" ") for line in text.splitlines() if line[0] != "#")
    }
