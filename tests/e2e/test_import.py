"""`lanemq import rabbitmq`, whose output must run and must suit the programs that ran before."""

import json
import tomllib

import pytest
from harness import lanemq
from harness.amqp091 import Pika

HERE = {"vhost": "/", "durable": True, "auto_delete": False}
ORDERS = {"x-queue-type": "classic", "x-max-priority": 10, "x-max-length": 2}
ODD = 'a "b"\n\x1b\x9b'
DEFINITIONS = {
    "rabbit_version": "4.2.5",
    "vhosts": [{"name": "/"}, {"name": "staging"}, {"name": "no good"}],
    "users": [
        {"name": "app", "password": "app", "tags": []},
        {"name": "ops", "password_hash": "c2VjcmV0", "tags": "administrator"},
    ],
    "permissions": [
        {"user": "app", "vhost": "/", "configure": "^orders.*", "write": r"^(shop|amq\.default)$", "read": r"^orders"},
        {"user": "app", "vhost": "staging", "configure": "", "write": "", "read": "^trial$"},
        {"user": "ops", "vhost": "/", "configure": "^[a-z]+$", "write": "", "read": ""},
    ],
    "parameters": [{"vhost": "/", "component": "shovel", "name": "away", "value": {"dest-uri": "amqp://u:secret@h"}}],
    "policies": [
        {
            "vhost": "/",
            "name": "dead",
            "pattern": "^orders$",
            "definition": {"dead-letter-exchange": "dead", "ha-mode": "all"},
        },
        {
            "vhost": "/",
            "name": "rest",
            "pattern": "^shop$",
            "apply-to": "exchanges",
            "definition": {"alternate-exchange": "dead"},
        },
    ],
    "queues": [
        {**HERE, "name": "orders", "arguments": ORDERS},
        {**HERE, "name": "orders.dlq", "arguments": {"x-queue-type": "quorum"}},
        {**HERE, "name": ODD, "arguments": {}},
        {**HERE, "name": "log", "arguments": {"x-queue-type": "stream"}},
        {**HERE, "name": "trial", "vhost": "staging", "arguments": {}},
    ],
    "exchanges": [
        {**HERE, "name": "shop", "type": "headers", "internal": False, "arguments": {}},
        {**HERE, "name": "dead", "type": "fanout", "internal": True, "arguments": {}},
        {**HERE, "name": "later", "type": "x-delayed-message", "arguments": {}},
    ],
    "bindings": [
        {
            "vhost": "/",
            "source": source,
            "destination": queue,
            "destination_type": "queue",
            "routing_key": "",
            "arguments": arguments,
        }
        for source, queue, arguments in [
            ("shop", "orders", {"x-match": "all", "kind": 1}),
            ("dead", "orders.dlq", {}),
            ("later", "orders", {}),
        ]
    ],
}


@pytest.fixture
def imported(tmp_path):
    (tmp_path / "definitions.json").write_text(json.dumps(DEFINITIONS, indent=1), encoding="utf-8-sig", newline="\r\n")
    return lanemq("import", "rabbitmq", tmp_path / "definitions.json")


def test_a_program_runs_on_the_imported_configuration(start, imported):
    client = Pika(start(imported.stdout), ("app", "app"))
    client.queue_declare("orders", durable=True, arguments=ORDERS)
    client.exchange_declare("shop", "headers", durable=True)
    for body, kind, priority in [("unmatched", 2, 0), ("pushed out", 1, 0), ("low", 1, 0), ("high", 1, 9)]:
        client.publish("", body, "shop", headers={"kind": kind}, priority=priority)
    assert [each.body for each in client.consume("orders.dlq").take(2)] == [b"unmatched", b"pushed out"]
    assert client.drain("orders") == ["high", "low"]
    assert client.refusal(lambda: client.declare("other"))[0] == 403


def test_the_administrator_of_one_virtual_host_gets_no_other(start, tmp_path):
    owner = {"name": "owner", "password": "owner", "tags": ["administrator"]}
    granted = {"user": "owner", "vhost": "shop", "configure": ".*", "write": ".*", "read": ".*"}
    definitions = {"vhosts": [{"name": "shop"}, {"name": "plant"}], "users": [owner], "permissions": [granted]}
    (tmp_path / "two.json").write_text(json.dumps(definitions))
    imported = lanemq("import", "rabbitmq", tmp_path / "two.json")
    assert 'user "owner" to manage the whole broker' in imported.stderr
    broker = start(imported.stdout)
    statuses = [
        broker.http(f"/api/v1/queues?namespace={name}", login=("owner", "owner"))[0] for name in ("shop", "plant")
    ]
    assert statuses == [200, 403]


def test_a_user_without_permissions_cannot_log_in(start, tmp_path):
    users = [{"name": name, "password": name, "tags": []} for name in ("app", "former")]
    granted = {"user": "app", "vhost": "/", "configure": "", "write": "", "read": ""}
    (tmp_path / "two.json").write_text(json.dumps({"users": users, "permissions": [granted]}))
    imported = lanemq("import", "rabbitmq", tmp_path / "two.json")
    assert 'login of user "former"' in imported.stderr and '"app"' not in imported.stderr
    broker = start(imported.stdout)
    assert [broker.http("/api/v1/login", login=(name, name))[0] == 401 for name in ("app", "former")] == [False, True]


def test_what_has_no_counterpart_is_listed_without_secrets(imported):
    for name in [
        '"no good"',
        'queue "log"',
        "x-delayed-message",
        'from "later"',
        "ha-mode",
        'shovel "away"',
        "^[a-z]+$",
        'password of user "ops"',
    ]:
        assert name in imported.stderr and name in imported.stdout
    assert not any(text in imported.stdout + imported.stderr for text in ["secret", "c2VjcmV0", "\x1b", "\x9b"])
    assert [each["name"] for each in tomllib.loads(imported.stdout)["queues"]] == ["orders", "orders.dlq", ODD, "trial"]


def test_a_virtual_host_becomes_a_namespace_with_only_the_rights_that_were_given_there(start, imported):
    broker = start(imported.stdout)
    staging, home = Pika(broker, ("app", "app"), virtual_host="staging"), Pika(broker, ("app", "app"))
    assert staging.drain("trial") == []
    assert staging.refusal(lambda: staging.declare("orders.new"))[0] == 403
    assert home.declare("orders.new").refusal(lambda: home.drain("trial"))[0] in (403, 404)


@pytest.mark.parametrize(
    ("text", "cause"), [("{", "line 1"), ('{"a": 1}', "no queues"), ('{"queues": [{}]}', "`name`")]
)
def test_another_file_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "other.json").write_text(text)
    result = lanemq("import", "rabbitmq", tmp_path / "other.json", check=False)
    assert (result.returncode, result.stdout) == (1, "") and cause in result.stderr
