"""Bridges to Mosquitto, to rumqttd, and to brokers that misbehave."""

import contextlib
import random
import re
import socket
import threading

import pytest
from harness import Mqtt, Tcp, preloading, until
from harness.bridges import bridge, listeners_at, status, until_error, until_status
from harness.mqtt import user_properties
from harness.network import own_subnet

PEERS = pytest.mark.parametrize("kind", ["mosquitto", "rumqttd"])
VERSIONS = pytest.mark.parametrize("version", ["3.1.1", "5"])
BODIES = [str(n) for n in range(500)]


@PEERS
@VERSIONS
def test_out(start, other, kind, version):
    remote = other(kind)
    listener = Mqtt(remote).subscribe("site/#")
    site = start(remote.bridge(version, "out", "topic://d/#", "site/d/#"))
    Tcp(site).send_all("topic://d/1", ({"body": body, "group": "g", "priority": 8} for body in BODIES))
    received = listener.take(len(BODIES))
    assert [(each.topic, each.payload.decode()) for each in received] == [("site/d/1", body) for body in BODIES]
    assert version != "5" or {("group-id", "g"), ("priority", "8")} <= set(user_properties(received[0]))
    until_status(site, forwarded=len(BODIES), in_flight=0)


@PEERS
@VERSIONS
def test_in_with_what_is_retained(start, other, kind, version):
    device = Mqtt(remote := other(kind))
    device.publish("d/state", "on", retain=True)
    site = start(
        'queues = [{ name = "all", topics = ["far/#"] }]\n' + remote.bridge(version, "in", "topic://far/#", "d/#")
    )
    consumer = Tcp(site).subscribe("all")
    assert consumer.take(1, ack=True)[0]["address"] == "topic://far/state"
    device.publish_all("d/1", BODIES)
    assert [each["body"] for each in consumer.take(len(BODIES), ack=True)] == BODIES
    site.configure("")
    assert Mqtt(site.crash_and_restart()).subscribe("far/state").one().retain


@VERSIONS
def test_mosquitto_keeps_messages_while_the_site_is_down(start, other, version):
    device = Mqtt(remote := other("mosquitto"))
    device.publish("d/0", "subscribed", retain=True)
    site = start(remote.bridge(version, "in", "all", "d/#"))
    site.until_queue("all", ready=1)
    site.kill()
    device.publish("d/1", "meanwhile")
    consumer = Tcp(site.start()).subscribe("all")
    until(lambda: consumer.one()["body"] == "meanwhile")


@VERSIONS
def test_both_ways_on_one_topic_is_no_loop(start, other, version):
    device = Mqtt(remote := other("mosquitto"))
    device.publish("t/0", "from afar", retain=True)
    site = start("".join(remote.bridge(version, way, "topic://t/#", "t/#", name=way) for way in ("in", "out")))
    until_status(site, "out", echoes=1)
    Tcp(site).send("topic://t/1", "from here")
    until_status(site, "in", forwarded=2)
    # MQTT 5 says where it has been. Without that it is stopped on its way out again.
    until_status(site, "out", forwarded=1, echoes=1 if version == "5" else 2)


def test_a_broker_that_hangs_up_on_one_message_gets_the_rest(start, other):
    remote = other("mosquitto", "max_packet_size 1000")
    listener = Mqtt(remote).subscribe("t")
    site = start(
        '[queue_defaults]\nmax_deliveries = 2\nretry_delay = "1ms"\n' + remote.bridge("3.1.1", "out", "q", "t")
    )
    Tcp(site).send_all("q", ({"body": body, "group": "g"} for body in ("x" * 2000, "next")))
    assert listener.one().payload == b"next" and len(Tcp(site).subscribe("q.dlq").one()["body"]) == 2000


def test_a_name_that_does_not_resolve_is_tried_again(start, tmp_path):
    centre = start(listeners_at(host := f"{own_subnet()}.1"))
    site = start(bridge("amqp://centre.invalid", "out", "q", "q"), env=preloading("names", tmp_path))
    Tcp(site).send("q", "x")
    until_error(site, "lookup address")
    (tmp_path / "centre.invalid").symlink_to(host)
    centre.until_queue("q", ready=1)


def garble(source, sink, choices, honest_bytes):
    """Passes on the first bytes as they are, and then with damage."""
    with contextlib.suppress(OSError):
        while data := bytearray(source.recv(1 << 16)):
            for _ in range(3 * (honest_bytes < len(data))):
                data[choices.randrange(max(0, honest_bytes), len(data))] = choices.randrange(256)
            honest_bytes -= len(data)
            sink.sendall(data)
            if honest_bytes < 0:
                break
    for side in (source, sink):
        with contextlib.suppress(OSError):
            side.shutdown(socket.SHUT_RDWR)


@pytest.mark.parametrize("protocol", ["amqp", "mqtt"])
def test_nonsense_harms_nothing_and_is_shown_and_the_bridge_recovers(start, protocol):
    centre, choices, is_honest = start(), random.Random(protocol), threading.Event()
    Tcp(centre).send_all("far", ({"body": "x" * 20} for _ in range(2000)))
    deep = b"\0" * 60_000
    canned = [
        b"HTTP/1.1 400 No\r\n\r\n",
        b"\xff" * 64,
        b"AMQP\3\1\0\0" + (8 + len(deep)).to_bytes(4) + b"\2\1\0\0" + deep,
    ]

    def answer(server):
        with contextlib.suppress(OSError):
            while near := server.accept()[0]:
                if canned:
                    with near:
                        near.sendall(canned.pop())
                    continue
                far = socket.create_connection(("127.0.0.1", centre.port(protocol)))
                limit = 1 << 60 if is_honest.is_set() else choices.randrange(choices.choice([20, 400, 2000]))
                for ends in [(near, far, choices, 1 << 60), (far, near, choices, limit)]:
                    threading.Thread(target=garble, args=ends, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, args=[server], daemon=True).start()
        url = f"{protocol}://127.0.0.1:{server.getsockname()[1]}"
        ways = [(f"{way}-{n}", way) for way in ("in", "out") for n in range(20)]
        site = start("".join(bridge(url, way, f"queue://{name}", "queue://far", name) for name, way in ways))
        for name, _ in ways[20:]:
            Tcp(site).send_all(name, ({"body": "y"} for _ in range(500)))
        until(lambda: sum(each["failures"] for each in site.api("bridges")["items"]) >= 120)
        # A bridge may be done before the nonsense begins.
        hit = next(name for name, _ in ways[20:] if status(site, name)["failures"])
        is_honest.set()
        Tcp(site).send(hit, "last")
        until(lambda: site.queue(hit)["ready"] + site.queue(hit)["in_flight"] == 0)
        assert status(site, hit)["last_error"]
        server.shutdown(socket.SHUT_RDWR)


def test_mosquitto_does_not_delete_what_cannot_be_taken(start, other):
    device = Mqtt(remote := other("mosquitto"))
    site = start('[limits]\nmessage_size = "1KiB"\n' + remote.bridge("5", "in", "q", "d/#"))
    device.publish("d/0", "subscribed", retain=True)
    site.until_queue("q", ready=1)
    device.publish_all("d/1", ["x" * 200_000, "x" * (33 << 20), "fine"])
    until_status(site, forwarded=2, set_aside=1, refused=2)
    assert len(Tcp(site).subscribe("link.dlq").one()["body"]) == 200_000
    assert "stays unacknowledged" in status(site)["last_error"]

    site.configure('[limits]\nmessage_size = "40MiB"\n' + remote.bridge("5", "in", "q", "d/#"))
    site.crash_and_restart()
    until(lambda: site.queue("q")["bytes"] > 33 << 20, "the message that Mosquitto has kept")


def test_a_queues_message_stays_until_there_is_a_subscriber_and_a_topics_does_not(start, other):
    remote = other("mosquitto")
    links = remote.bridge("5", "out", "q", "t") + remote.bridge("5", "out", "topic://d/#", "d/#", name="mirror")
    site = start("[queue_defaults]\nmax_deliveries = 1\n" + links)
    Tcp(site).send("topic://d/1", "for nobody")
    Tcp(site).send_all("q", ({"body": body, "group": "g"} for body in "abc"))
    until_status(site, "mirror", forwarded=1)
    until_error(site, "no subscriber")
    assert status(site)["forwarded"] == 0 and status(site)["warning"] is None
    assert [each.payload for each in Mqtt(remote).subscribe("t").take(3)] == [b"a", b"b", b"c"]


@VERSIONS
def test_what_mosquittos_acl_denies_is_a_dead_letter_or_said_to_be_unconfirmed(start, other, tmp_path, version):
    (acl := tmp_path / "acl").write_text("topic readwrite allowed\n")
    remote = other("mosquitto", f"acl_file {acl}")
    site = start("[queue_defaults]\nmax_deliveries = 1\n" + remote.bridge(version, "out", "q", "denied"))
    Tcp(site).send("q", "x")
    if version == "5":
        site.until_queue("q.dlq", ready=1)
    else:
        until_status(site, forwarded=1)
        assert "nobody confirms" in status(site)["warning"]


@VERSIONS
def test_a_session_that_mosquitto_has_forgotten_is_reported_also_after_a_restart(start, other, version):
    remote = other("mosquitto")
    site = start(remote.bridge(version, "in", "q", "d/#"))
    Mqtt(remote).publish("d/0", "subscribed", retain=True)
    site.until_queue("q", ready=1)
    site.stop()
    until_status(site.start(), state="connected")
    site.stop()
    assert "session" not in site.log

    Mqtt(remote, re.search(r"lanemq-br\w+", remote.log)[0], clean=True).close()
    until_status(site.start(), sessions_lost=1)
    site.until_logged("has forgotten the bridge's session")
    assert "forgotten" in status(site)["last_error"]
    assert 'lanemq_bridge_sessions_lost_total{bridge="link"} 1' in site.http("/metrics")[1]


def test_a_session_that_is_shortened_is_reported(start):
    centre = start('[subscriptions]\nsession_expiry = "1h"')
    site = start(bridge(centre.url("mqtt"), "in", "q", "d/#"))
    until_status(site, sessions_shortened=1, sessions_lost=0)
    site.until_logged("for only 1h")
    assert "for only 1h" in status(site)["last_error"]


@VERSIONS
def test_what_was_retained_before_the_bridge_crosses_once(start, other, version):
    remote, site, topics = other("mosquitto"), start(), [f"d/{number}" for number in range(600)]
    device = Mqtt(site)
    for topic in topics:
        device.offer(topic, "on", qos=0, retain=True)
    device.publish("elsewhere", "on", retain=True)
    site.configure(remote.bridge(version, "out", "topic://d/#", "d/#"))
    until_status(site.crash_and_restart(), forwarded=len(topics), in_flight=0)
    received = Mqtt(remote).subscribe("#").take(len(topics))
    assert sorted(each.topic for each in received if each.retain) == sorted(topics)

    site.stop()
    Tcp(site.start()).send("topic://d/later", "x")
    until_status(site, forwarded=1, in_flight=0)


@pytest.mark.parametrize("direction", ["out", "in"])
def test_a_retained_message_and_its_clearing_cross_over_amqp(start, direction):
    near, far = start(), start()
    Mqtt(near).publish("d/before", "1", retain=True)
    runner, peer = (near, far) if direction == "out" else (far, near)
    runner.configure(bridge(peer.url("amqp"), direction, *["topic://d/#"] * 2))
    runner.crash_and_restart()

    def retained():
        return {each["id"]: each["body"] for each in far.items("retained")}

    until(lambda: retained() == {"d/before": "1"}, "what was retained before")
    device = Mqtt(near)
    device.publish("d/after", "2", retain=True)
    device.publish("d/before", "", retain=True)
    until(lambda: retained() == {"d/after": "2"}, "the later changes")


@pytest.mark.parametrize("login", ["", "remote_username site\nremote_password secret"])
def test_a_mosquitto_bridges_here_with_its_defaults(start, other, login):
    users = '[[users]]\nname = "site"\npassword = "secret"\nsend = ["topic://d/#"]\n'
    users += '[[users]]\nname = "admin"\npassword = "secret"\nadmin = true'
    centre = start(users if login else "")
    listener = Mqtt(centre, login=login and ("admin", "secret")).subscribe("d/#").subscribe("$SYS/broker/connection/#")
    remote = other(
        "mosquitto", after=f"connection up\naddress 127.0.0.1:{centre.port('mqtt')}\ntopic d/# out 1\n{login}"
    )
    state = listener.one()
    assert state.topic.endswith(".up/state") and state.payload == b"1"
    Mqtt(remote).publish("d/1", "x")
    assert listener.one().topic == "d/1"
    remote.close()
    assert listener.one().payload == b"0"

    impostor = Mqtt(centre, login=login and ("site", "secret"))
    assert impostor.answer(impostor.offer(state.topic, "1")).is_failure
