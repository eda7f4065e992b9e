"""Nodes that only have clients, and the link over which every node reaches the leader."""

import json
import time

import pytest
from harness import Amqp, Mqtt, Tcp, lanemq, until
from harness.amqp091 import Pika
from harness.cluster import SECRET, freeze, thaw
from harness.network import own_subnet
from harness.openwire import openwire_listener, run_java, url_of
from harness.stomp import Stomp, stomp_listener
from harness.users import ADMIN, ROOT, metrics, put_user, user

ANN = ("ann", "pw")
PUBLIC = (
    '[[listeners]]\nprotocol = "mqtt"\nbind = "127.0.0.1:0"\nproxy_protocol = true\ntrusted_proxies = ["10.0.0.1"]\n'
)


def names_of_gateways(cluster, node):
    return sorted(gateway["name"] for gateway in cluster.view(node)["gateways"])


def test_every_protocol_works_through_a_gateway_that_has_no_data(plan):
    cluster = plan('[queue_defaults]\ndead_letter = "ActiveMQ.DLQ"').form()
    gateway = cluster.gateway("g", stomp_listener() + openwire_listener())
    worker = Amqp(cluster.gateway("h")).receiver("q")
    Amqp(gateway).send("q", "amqp", durable=True)
    Mqtt(gateway).publish("$queue/q", "mqtt", qos=2, PayloadFormatIndicator=1)
    Pika(gateway).confirming().publish("q", "0-9-1", content_type="text/plain")
    Stomp(gateway).send("/queue/q", "stomp")
    Tcp(gateway).send("q", "tcp")
    gateway.post("messages", to="q", body="http")
    bodies = [each.body if isinstance(each.body, str) else each.body.decode() for each in worker.accept(6)]
    assert bodies == ["amqp", "mqtt", "0-9-1", "stomp", "tcp", "http"]
    run_java(gateway, "common", url_of(gateway))
    assert not (gateway.directory / "lanemq-data").exists()


def test_gateways_come_and_go_unlisted_and_every_node_shows_them(cluster):
    leader, follower, _ = cluster.roles()
    first, second = cluster.gateway("g"), cluster.gateway("h")
    until(lambda: all(names_of_gateways(cluster, node) == ["g", "h"] for node in (leader, follower, first)))
    rows = [line.split() for line in lanemq("cluster", "--api", first.api_url).stdout.splitlines()[1:]]
    assert [row[0] for row in rows if "gateway" in row] == ["g", "h"] and len(rows) == 5

    watcher = Mqtt(leader).subscribe("wills").subscribe("$events/clients/+/disconnected")
    Mqtt(second, "lost", will={"topic": "wills", "payload": b"will"})
    second.kill()
    event, will = watcher.take(2)
    assert (json.loads(event.payload)["reason"], will.payload) == ("lost", b"will")
    first.stop()
    until(lambda: names_of_gateways(cluster, follower) == [])


def test_a_gateway_follows_the_leader_and_says_when_there_is_none(cluster):
    gateway = cluster.gateway("g")
    Tcp(gateway).send("q", "first")
    leader, *others = cluster.roles()
    leader.kill()
    second = cluster.until_led(*others)
    until(lambda: cluster.view(gateway)["problem"] is None and cluster.view(gateway)["leader"] == second.name)
    assert Tcp(gateway).subscribe("q").one()["body"] == "first"
    second.kill()
    until(lambda: "no member that is in reach leads" in (cluster.view(gateway)["problem"] or ""))
    assert Mqtt(gateway, refused=True).code == "Server unavailable" and gateway.http("/readyz")[0] == 503


def test_a_gateway_that_stops_answers_all_that_it_has_taken(cluster):
    gateway = cluster.gateway("g")
    sender = Tcp(gateway)
    sender.send("q", "first")
    for number in range(2000):
        sender.offer("send", to="q", body=str(number))
    gateway.stop()
    sender.error()
    assert cluster.until_led().queue("q")["ready"] == 1 + len(sender.answers)


def test_the_lanes_of_a_frozen_gateways_client_move_on_and_its_late_ack_counts_for_nothing(cluster):
    gateway, leader = cluster.gateway("g"), cluster.until_led()
    Tcp(leader).send("q", "x", group="g")
    stale = Tcp(gateway).subscribe("q")
    held = stale.one()
    freeze(gateway)
    stale.offer("ack", tag=held["tag"])
    assert Tcp(leader).subscribe("q").one()["delivery_count"] == 1
    thaw(gateway)
    until(lambda: names_of_gateways(cluster, leader) == ["g"] and gateway.http("/readyz")[0] == 200)
    Tcp(gateway).send("other", "x")
    assert leader.queue("q")["in_flight"] == 1


def test_a_gateway_has_the_leaders_users_and_stays_closed_without_it(plan):
    cluster = plan(ADMIN, login=ROOT).form()
    gateway = cluster.gateway("g")
    put_user(gateway, "ann", send=["topic://t"])
    device = Mqtt(gateway, login=ANN)
    assert [device.answer(device.offer(topic)).value for topic in "tu"] == [0, 0x87]
    assert [Mqtt(gateway, login=login, refused=True).code.value for login in (None, ("ann", "?"))] == [0x87, 0x86]
    assert [gateway.http("/metrics", login=login)[0] for login in (None, ANN, ROOT)] == [401, 403, 200]
    put_user(gateway, "ann", disabled=True)
    device.until_disconnected()
    for node in cluster.nodes.values():
        node.kill()
    until(lambda: gateway.http("/readyz")[0] == 503)
    assert gateway.http("/api/v1/reload", "POST")[0] == 503


def test_a_gateway_that_others_can_reach_is_not_open_because_its_cluster_is(cluster):
    gateway = cluster.gateway("g", PUBLIC)
    assert "leader has no users" in Mqtt(gateway, refused=True).told.ReasonString
    assert gateway.http("/api/v1/queues")[0] == 503
    Mqtt(cluster.gateway("h", PUBLIC + "[auth]\nanonymous = true\n")).publish("t")


def test_a_gateway_has_the_leaders_limits(plan):
    gateway = plan("limits.message_size = 10").form().gateway("g")
    assert "limits.message_size is 10" in Tcp(gateway).refusal("send", to="q", body="x" * 11)


def test_a_gateway_that_has_never_had_a_leader_lets_nobody_in(start):
    members = f'members = [{{ name = "a", address = "{own_subnet()}.1:7700" }}]'
    gateway = start(f'[cluster]\nrole = "gateway"\n{SECRET}\n{members}')
    assert gateway.http("/api/v1/reload", "POST")[0] == 503
    assert Mqtt(gateway, login=ANN, refused=True).code == "Server unavailable"
    sender = Tcp(gateway)
    sender.offer("send", to="q", body="")
    assert "not in touch with a majority" in sender.error()


def test_a_message_for_many_clients_of_a_node_crosses_once(cluster):
    gateway, leader = cluster.gateway("g"), cluster.until_led()
    subscribers = [Mqtt(gateway).subscribe("t", 0) for _ in range(20)]
    before, body = cluster.network.carried[leader.name, "g"], bytes(range(256)) * 4096
    Mqtt(leader).publish("t", body, qos=0)
    assert all(subscriber.one().payload == body for subscriber in subscribers)
    assert len(body) < cluster.network.carried[leader.name, "g"] - before < 2 * len(body)
    until(lambda: metrics(leader, None)["lanemq_sent_bytes_total"] > 20 * len(body), "the gateway's figures")


def test_acknowledgements_reach_the_leader_whatever_the_window_of_their_client(cluster):
    gateway, leader = cluster.gateway("g"), cluster.until_led()
    devices = [Mqtt(gateway, ReceiveMaximum=window).subscribe("t") for window in (1, 16, 100, 10_000)]
    bodies, sender = [b"%d" % number for number in range(300)], Mqtt(leader)
    sender.publish_all("t", bodies)
    assert all([message.payload for message in device.take(300)] == bodies for device in devices)
    until(lambda: metrics(leader, None)["lanemq_messages"] == 0)

    sender.publish("t", "last")
    assert all(device.one().payload == b"last" for device in devices)
    until(lambda: metrics(leader, None)["lanemq_messages"] == 0, "acknowledgements that nothing follows")


def test_a_client_that_does_not_read_holds_up_no_other_on_its_link(cluster):
    gateway, leader = cluster.gateway("g"), cluster.until_led()
    Tcp(gateway).subscribe("stuck", credit=10_000)
    Tcp(gateway).send_all("stuck", ({"body": "x" * 100_000, "durable": False} for _ in range(300)))
    other = Tcp(gateway).subscribe("q")
    other.send("q", "passes")
    assert other.one()["body"] == "passes" and leader.queue("stuck")["ready"] > 100


def test_a_users_rate_holds_over_all_nodes(plan):
    cluster = plan(user("ann", send=["q"], max_rate=30) + ADMIN, login=ROOT).form()
    senders, began = [Tcp(node, ANN) for node in cluster.nodes.values()], time.monotonic()
    for _ in range(40):
        for sender in senders:
            sender.send("q", "")
    assert time.monotonic() - began > 2.5


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("", "list the members"),
        ('node = "a"\nmembers = [{ name = "a", address = "localhost:1" }]', "not listed among them"),
        ('bind = "127.0.0.1:1"\nmembers = [{ name = "a", address = "localhost:1" }]', "no node calls a gateway"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, cause):
    (tmp_path / "bad.toml").write_text(f'[cluster]\nrole = "Gateway"\n{SECRET}\n{keys}')
    assert cause in lanemq("check", "--config", tmp_path / "bad.toml", check=False).stderr
