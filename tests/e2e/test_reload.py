"""Changes to the file, put into force while clients are connected."""

import contextlib
import socket

from harness import Mqtt, Tcp, lanemq, until
from harness.amqp091 import Pika
from harness.bridges import bridge, status, until_status
from harness.ports import ReservedPorts, is_listening
from harness.users import ADMIN, ROOT, api_as_root, user


def reload(broker, config, login=None):
    broker.configure(config)
    return broker.api("reload", "POST", login=login)


def listener(port, protocol="mqtt", host="127.0.0.1"):
    return f'[[listeners]]\nprotocol = "{protocol}"\nbind = "{host}:{port}"\n'


def test_queues_follow_the_file_and_keep_their_messages(start):
    broker = start('[[queues]]\nname = "old"\ntopics = ["t"]\n[[queues]]\nname = "kept"\ntopics = ["t"]')
    client = Tcp(broker)
    broker.api("queues/by-api", "PUT", {"max_deliveries": 3})
    broker.api("queues/taken", "PUT", {"max_deliveries": 3, "topics": ["t"]})
    Pika(broker).declare("by-client", max_length=9)
    client.send("topic://t", "before")
    queues = '[[queues]]\nname = "kept"\ntopics = ["u"]\n[[queues]]\nname = "new"\ntopics = ["t"]\n'
    queues += '[[queues]]\nname = "taken"\n'
    report = reload(broker, 'queue_defaults.ttl = "1h"\n' + queues)
    lines = [
        'removed queue "old"',
        'changed queue "kept"',
        'added queue "new"',
        'added queue "taken"',
        "changed queue_defaults.ttl",
    ]
    assert report == {"changed": lines, "pending": [], "disconnected": 0}
    for topic in "tu":
        client.send(f"topic://{topic}", "after")
    for _ in range(2):
        assert {name: broker.queue(name)["ready"] for name in ("old", "kept", "new", "taken")} == {
            "old": 1,
            "kept": 2,
            "new": 1,
            "taken": 1,
        }
        settings = {name: broker.api(f"queues/{name}/settings") for name in ("old", "by-api", "by-client", "taken")}
        assert {each["ttl"] for each in settings.values()} == {"1h"}
        assert (
            settings["by-api"]["max_deliveries"],
            settings["taken"]["max_deliveries"],
            settings["by-client"]["max_length"],
        ) == (3, 10, 9)
        broker.crash_and_restart()
    assert reload(broker, 'queue_defaults.ttl = "1h"\n' + queues)["changed"] == []


def test_a_wider_window_moves_a_lane_that_was_waiting(broker):
    Tcp(broker).send_all("q", [{"body": str(number), "group": "g"} for number in range(3)])
    worker = Tcp(broker).subscribe("q")
    worker.one()
    reload(broker, 'queue_defaults.group_in_flight = "credit"')
    assert [message["body"] for message in worker.take(2)] == ["1", "2"]


def test_exchanges_and_bindings_follow_the_file(start):
    fixed = '[[queues]]\nname = "a"\n[[queues]]\nname = "b"\n[[exchanges]]\nname = "e"\ntype = "fanout"\n'
    broker = start(fixed + '[[bindings]]\nexchange = "e"\nqueue = "a"')
    client = Pika(broker).confirming()
    reload(broker, fixed + '[[bindings]]\nexchange = "e"\nqueue = "b"')
    client.publish("", exchange="e")
    assert [client.count(name) for name in "ab"] == [0, 1]
    assert broker.http("/api/v1/exchanges/e", "DELETE")[0] == 409
    reload(broker, "")
    broker.api("exchanges/e", "DELETE")


def test_limits_follow_the_file(start):
    broker = start('limits.disk_free = "1000PB"')
    client = Tcp(broker)
    waiting = client.offer("send", to="q", body="x")
    Mqtt(broker, "d", SessionExpiryInterval=9999).close()
    report = reload(
        broker,
        'limits = { message_size = 10, queues = 1, memory = "32MiB", connections = 5 }\n'
        'subscriptions.session_expiry = "1ms"',
    )
    assert "changed limits.memory" in report["changed"] and client.answer(waiting)["op"] == "ok"
    assert "limits.queues is 1" in client.refusal("send", to="second", body="x")
    assert "limits.message_size is 10" in Tcp(broker).refusal("send", to="q", body="x" * 11)
    assert broker.api("overview")["memory_limit_bytes"] == 32 << 20
    until(lambda: not broker.items("sessions"), "the session's end")
    for _ in range(5):
        broker.connect("tcp")
    broker.until_logged("limits.connections is 5")


def test_listeners_come_and_go_and_the_others_keep_their_clients(start):
    with contextlib.closing(ReservedPorts(2)) as reserved:
        first, second = reserved.numbers
        broker = start(listener(first))
        staying, leaving = Mqtt(broker), Mqtt(broker, port=first)
        report = reload(broker, listener(second) + listener(first, "stomp"))
        names = [
            f"removed listener mqtt://127.0.0.1:{first}",
            f"added listener mqtt://127.0.0.1:{second}",
            f"added listener stomp://127.0.0.1:{first}",
        ]
        assert (report["changed"], report["disconnected"]) == (names, 1)
        leaving.until_disconnected()
        moved = Mqtt(broker, port=second)
        reload(broker, listener(second) + 'origins = ["https://app.example"]')
        assert not is_listening(first)
        for client in (staying, moved):
            client.publish("t")


def test_a_port_that_is_taken_or_a_bad_file_changes_nothing(start):
    with contextlib.closing(ReservedPorts(1)) as reserved, socket.create_server(("127.0.0.1", 0)) as taken:
        [port] = reserved.numbers
        broker = start(listener(port))
        client = Mqtt(broker, port=port)
        for config, cause in [
            (listener(taken.getsockname()[1]) + ADMIN, "cannot listen for mqtt"),
            ("[[userz]]", "did you mean users?"),
        ]:
            broker.configure(config)
            code, answer = broker.http("/api/v1/reload", "POST")
            assert code == 400 and cause in answer["error"]
            client.publish("t")
            Mqtt(broker, port=port)


def test_bridges_come_and_go_and_one_that_is_the_same_is_left_alone(start):
    centre = start()
    first, second = (
        bridge(centre.url("amqp"), "out", local, "q", name) for name, local in [("first", "a"), ("second", "topic://b")]
    )
    site = start(first)
    Tcp(site).send("a", "1")
    until_status(site, "first", forwarded=1)
    assert reload(site, first + second)["changed"] == ['added bridge "second"']
    until_status(site, "second", state="connected")
    Tcp(site).send("topic://b", "2")
    centre.until_queue("q", ready=2)
    assert (status(site, "first")["forwarded"], status(site, "first")["failures"]) == (1, 0)
    [left] = reload(site, "")["pending"]
    assert "$subscription/$bridge/second" in left and not site.items("bridges")
    until(lambda: not centre.items("connections"), "the bridges' end")


def test_the_signal_and_the_command_say_what_has_changed_and_no_secret(start):
    broker = start(ADMIN + user("ann") + user("bob"))
    ann = Mqtt(broker, login=("ann", "pw"))
    broker.configure("threads = 3\n" + ADMIN + user("ann", password="hunter2") + user("eve"))
    assert lanemq("reload", *api_as_root(broker)).stdout.splitlines() == [
        'removed user "bob"',
        'changed user "ann"',
        'added user "eve"',
        "Note: the change to threads takes effect at the next start.",
        "Clients that were disconnected: 1",
    ]
    ann.until_disconnected()
    broker.reload(ADMIN)
    assert 'the reload has removed user "eve"' in broker.log and "hunter2" not in broker.log
    assert lanemq("reload", *api_as_root(broker)).stdout == "Nothing has changed.\n"


def test_in_a_cluster_each_node_reloads_its_own_file(plan):
    cluster = plan(ADMIN, login=ROOT).form()
    leader, follower, _ = cluster.roles()
    queue = '\n[[queues]]\nname = "q"\n'
    assert reload(follower, cluster.config_of(follower.name) + queue, ROOT)["changed"] == ['added queue "q"']
    assert not leader.queue("q", ROOT)
    lanemq("cluster", "handover", follower.name, *api_as_root(leader))
    until(lambda: follower.queue("q", ROOT), "the new leader's queue")
