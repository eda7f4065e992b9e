"""A large PUBLISH is read into a buffer of its own."""

import random

import pytest
from harness import Mqtt
from harness.mqtt import Bare, field, user_properties


@pytest.mark.parametrize("version", [3, 5])
def test_large_messages_arrive_whole_between_small_ones(broker, version):
    receiver, sender = Mqtt(broker).subscribe("t"), Mqtt(broker, version=version)
    rng = random.Random(version)
    bodies = [rng.randbytes(size) for size in (1 << 20, 3, 200_000, 5_000_000, 0, 400_000, 400_001)]
    # The expiry and the alias are taken out from between the properties that stay.
    values = {"MessageExpiryInterval": 600, "ContentType": "x", "TopicAlias": 1, "UserProperty": [("a", "b")]}
    sender.publish_all("t", bodies, **values)
    got = receiver.take(len(bodies))
    assert [message.payload for message in got] == bodies
    assert all(user_properties(message) == [("a", "b")] * (version == 5) for message in got)


def test_a_packet_that_is_mostly_properties_arrives_whole_at_qos_2(broker):
    receiver, pairs = Mqtt(broker).subscribe("t", 2), [(str(number), "v" * 60_000) for number in range(8)]
    Mqtt(broker).publish("t", bytes(100_000), qos=2, UserProperty=pairs)
    message = receiver.one()
    assert (message.qos, message.payload, user_properties(message)) == (2, bytes(100_000), pairs)


def test_half_a_large_message_is_never_delivered(broker):
    receiver, sender = Mqtt(broker).subscribe("t"), Bare(broker, "sender")
    sender.socket.sendall(b"\x30\x80\x80\x40" + field("t") + bytes(500_000))
    sender.vanish()
    broker.until_logged("a connection was lost")
    Mqtt(broker).publish("t", "next")
    assert receiver.one().payload == b"next"


def test_a_large_message_just_past_the_limit_is_refused_by_name(start):
    broker = start('[limits]\nmessage_size = "1MiB"')
    sender = Bare(broker, "sender")
    sender.publish("t", bytes(1 << 20), 1, 1)
    assert sender.read()[0] == Bare.PUBACK
    sender.publish("t", bytes((1 << 20) + 1), 1, 2)
    kind, body = sender.read()
    assert (kind, body[0]) == (0xE0, 0x95) and b"message_size" in body
