"""The configuration's reference has every key that the broker has, with its true default."""

import json
import re

from harness import lanemq
from harness.manual import text_of

PAIR = {"cert": "certs/server.crt", "key": "certs/server.key"}
# The least that takes the check into each table.
LEAST = {
    "listeners": [{"protocol": "mqtt", "bind": "127.0.0.1:1", "tls": PAIR}],
    "namespaces": [{"name": "n"}],
    "topics": [{"match": "t"}],
    "queues": [{"name": "q"}],
    "exchanges": [{"name": "e"}],
    "bindings": [{"exchange": "e", "queue": "q"}],
    "users": [{"name": "u"}],
    "roles": [{"name": "r"}],
    "bridges": [{"name": "b", "url": "amqps://localhost", "direction": "out", "local": "q", "remote": "q"}],
    "cluster": {"node": "a", "members": [{"name": "a", "address": "127.0.0.1:2"}], "tls": PAIR | {"ca": PAIR["cert"]}},
}
SEVERAL_TOPICS = {"bridges": [{"name": "b", "url": "mqtt://localhost", "topics": [{}]}]}


def toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def replaced(table, path, value):
    if isinstance(table, list):
        return [replaced(table[0], path, value)]
    return table | {path[0]: replaced(table.get(path[0], {}), path[1:], value)} if path else value


def keys_under(path, directory):
    """The broker lists a table's keys when it meets one that is like none of them."""
    config = replaced(LEAST | SEVERAL_TOPICS if path[:2] == ["bridges", "topics"] else LEAST, path, {"zzzz": 1})
    (directory / "probe.toml").write_text("".join(f"{key} = {toml(value)}\n" for key, value in config.items()))
    error = lanemq("check", "--config", directory / "probe.toml", check=False).stderr
    assert "must be a list: start each entry" not in error, f"{path} needs an entry in LEAST"
    listed = re.search(r"the keys here are (.*)", error)
    # A namespace's limits have the keys of [limits].
    if not listed or path == ["namespaces", "limits"]:
        return {".".join(path)}
    return {key for name in listed[1].split(", ") for key in keys_under([*path, name], directory)}


def documented():
    """The text in the column of defaults, by each key's whole name."""
    found = {}
    for heading, rows in re.findall(r"(?m)^\| Key (.*?)\|.*\n.*\n((?:\|.*\n)+)", text_of("docs/configuration.md")):
        for table in re.findall(r"\[(\w+)\]", heading) or [""]:
            for keys, default in re.findall(r"(?m)^\|(.*?)\|(.*?)\|", rows):
                keys, values = re.findall("`(.*?)`", keys), re.findall("`(.*?)`", default)
                values = values or [None] * len(keys)
                found |= {f"{table}.{key}".lstrip("."): value for key, value in zip(keys, values, strict=True)}
    return found


def test_it_has_every_key_and_no_other(tmp_path):
    lanemq("certs", cwd=tmp_path)
    assert keys_under([], tmp_path) == set(documented())


def test_writing_its_defaults_out_changes_nothing(broker):
    defaults = {
        key: value
        for key, value in documented().items()
        if value and not key.startswith(("queues.", "topics.", "exchanges.", "bindings.", "cluster."))
    }
    assert len(defaults) > 30
    for changes, expected in [({}, []), ({"limits.links": 1}, ["changed limits.links"])]:
        broker.configure("".join(f"{key} = {value}\n" for key, value in (defaults | changes).items()))
        assert broker.api("reload", "POST") == {"changed": expected, "pending": [], "disconnected": 0}
