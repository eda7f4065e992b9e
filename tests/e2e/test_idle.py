"""A quiet connection gives up its task. No client may notice that."""

import contextlib
import re
import socket
import struct
import time
from pathlib import Path

from harness import Amqp, Mqtt, until
from harness.amqp_frames import Frames
from harness.cluster import freeze, thaw
from harness.mqtt import Bare, field
from harness.ports import ReservedPorts

EPOLLOUT = 4


def idle_count(broker):
    """Idle sockets are in an epoll set of their own, which is the only one that never waits to write."""
    counts = []
    for path in Path(f"/proc/{broker.process.pid}/fdinfo").iterdir():
        with contextlib.suppress(FileNotFoundError):
            masks = [int(mask, 16) for mask in re.findall(r"tfd:\s+\d+ events:\s+(\w+)", path.read_text())]
            counts.append(0 if any(mask & EPOLLOUT for mask in masks) else len(masks))
    return max(counts)


def until_idle(broker, count):
    until(lambda: idle_count(broker) == count, f"{count} idle connections")


def test_an_idle_client_sends_receives_and_pings(broker):
    sender, receiver = Bare(broker, "sender"), Bare(broker, "receiver").subscribe("t", 1)
    pinger = Bare(broker, "pinger")
    until_idle(broker, 3)
    sender.publish("t", b"hello", 1, 9)
    sender.expect(Bare.PUBACK, 9)
    assert receiver.one().payload == b"hello"
    pinger.send(0xC0)
    assert pinger.read() == (0xD0, b"")


def test_more_idle_clients_than_one_batch_all_get_a_message_and_are_all_heard(broker):
    devices = [Bare(broker, f"device-{number}").subscribe("all", 0) for number in range(300)]
    others = [Bare(broker, f"other-{number}") for number in range(300)]
    until_idle(broker, 600)
    for other in others:
        other.send(0xC0)
    assert all(other.read() == (0xD0, b"") for other in others)
    Mqtt(broker).publish("all", "news")
    assert all(device.one().payload == b"news" for device in devices)


def test_a_reconnect_does_not_overtake_the_last_packets_of_an_idle_connection(broker):
    crowd = [Bare(broker, f"crowd-{number}") for number in range(700)]
    device, receiver = Bare(broker, "device"), Bare(broker, "receiver").subscribe("t", 0)
    until_idle(broker, 702)
    freeze(broker)
    for other in crowd:
        other.send(0xC0)
    device.send(0x30, field("t") + b"\x00last words")
    broker.connect("mqtt").sendall(b"\x10\x13" + field("MQTT") + b"\x05\x00\x00\x00\x00" + field("device"))
    thaw(broker)
    assert receiver.one().payload == b"last words"


def test_an_idle_connection_gets_its_heartbeats(broker):
    client = Frames(broker, idle_timeout=2000)
    until_idle(broker, 1)
    for _ in range(2):
        client.expect("heartbeat")


def test_aliases_and_unacknowledged_messages_outlast_the_quiet(broker):
    receiver = Bare(broker, "receiver", TopicAliasMaximum=1, SessionExpiryInterval=60).subscribe("long/a", 1)
    sender = Mqtt(broker)
    sender.publish("long/a", "1", TopicAlias=1)
    first = receiver.one()
    until_idle(broker, 2)
    sender.publish("", "2", TopicAlias=1)
    second = receiver.one()
    assert (second.topic, second.properties.TopicAlias, second.payload) == ("", 1, b"2")
    receiver.ack(Bare.PUBACK, first.mid)
    receiver.expect_nothing()
    assert Bare(broker, "receiver").one().payload == b"2"


def test_half_a_packet_is_not_forgotten(broker):
    slow, receiver = Bare(broker, "slow"), Bare(broker, "receiver")
    slow.socket.sendall(b"\x30\x08" + field("t") + b"\x00ha")
    receiver.subscribe("t", 0)
    until_idle(broker, 1)
    slow.socket.sendall(b"lf")
    assert receiver.one().payload == b"half"


def test_an_idle_client_that_vanishes_leaves_its_will(broker):
    watcher, device = Mqtt(broker).subscribe("gone"), Mqtt(broker, will={"topic": "gone", "payload": "device"})
    until_idle(broker, 2)
    device.vanish()
    assert watcher.one().payload == b"device"


def test_the_log_says_why_an_idle_connection_was_lost(broker):
    device = Bare(broker, "device")
    until_idle(broker, 1)
    device.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    socket.close(device.socket.detach())
    broker.until_logged("Connection reset by peer")


def test_its_keep_alive_runs_from_its_last_packet(broker):
    first, device = Bare(broker, "first", keep_alive=1), Bare(broker, "device", keep_alive=2)
    assert first.read()[1][0] == 0x8D
    until_idle(broker, 1)
    started = time.monotonic()
    device.send(0xC0)
    assert device.read() == (0xD0, b"")
    kind, body = device.read()
    assert (kind, body[0]) == (0xE0, 0x8D)
    assert time.monotonic() - started > 2.9


def test_it_is_told_of_a_takeover_and_of_a_stop(broker):
    taken, other = Bare(broker, "taken"), Bare(broker, "other")
    until_idle(broker, 2)
    Bare(broker, "taken")
    assert taken.read()[1][0] == 0x8E
    broker.stop()
    assert other.read()[1][0] == 0x8B


def test_it_ends_with_its_listener_and_no_other_does(start):
    with contextlib.closing(ReservedPorts(1)) as reserved:
        [port] = reserved.numbers
        broker = start(f'[[listeners]]\nprotocol = "mqtt"\nbind = "127.0.0.1:{port}"\n')
        staying = Mqtt(broker).subscribe("gone")
        leaving = Mqtt(broker, port=port, will={"topic": "gone", "payload": "leaving"})
        until_idle(broker, 2)
        broker.configure("")
        assert broker.post("reload")["disconnected"] == 1
        leaving.until_disconnected()
        assert staying.one().payload == b"leaving"


def test_an_idle_worker_keeps_its_message_and_its_lane(broker):
    receiver, sender = Amqp(broker).receiver("q"), Mqtt(broker)
    for body in "12":
        sender.publish("$queue/q", body, UserProperty=[("group-id", "g")])
    first = receiver.one()
    until_idle(broker, 2)
    first.accept()
    assert bytes(receiver.one().message.body) == b"2"


def test_idle_clients_go_on_with_the_next_leader(cluster):
    leader, follower, _ = cluster.roles()
    sender, receiver = Bare(follower, "sender"), Bare(follower, "receiver").subscribe("t", 1)
    until_idle(follower, 2)
    leader.kill()
    cluster.until_led(*cluster.others(leader))
    sender.publish("t", b"after", 1, 1)
    assert receiver.one().payload == b"after"
