"""Each kind of body, between AMQP clients and to other protocols."""

import base64
import json

from harness import Mqtt, Tcp
from harness.amqp_frames import Frames, section
from proton import byte, int32, symbol

SERIALIZED = b"\xac\xed\x00\x05t\x00\x02hi"
# The body's sections, and what other protocols get: text, bytes, or a value as JSON.
BODIES = {
    "text": (section(0x77, "köp ✓"), "köp ✓"),
    "bytes": (section(0x75, b"\x00\xff"), b"\x00\xff"),
    "bytes in two sections": (section(0x75, b"\xfe") + section(0x75, b"\xff"), b"\xfe\xff"),
    "binary value": (section(0x77, b"\xff"), b"\xff"),
    "object": (section(0x75, SERIALIZED), SERIALIZED),
    "map": (section(0x77, {"n": int32(-1), "b": b"\xff", "l": [1.5, None]}), {"n": -1, "b": "/w==", "l": [1.5, None]}),
    "list": (section(0x77, ["a", True]), ["a", True]),
    "stream": (section(0x76, ["a", 2]) + section(0x76, [False]), ["a", 2, False]),
    "number": (section(0x77, 7), 7),
}


def test_the_bare_message_and_its_footer_pass_untouched_even_from_disk(broker):
    annotations = section(0x72, {symbol("x-opt-jms-msg-type"): byte(5)})
    start = section(0x73, ["ID:1", b"user", "q", "kind"]) + section(0x74, {"small": byte(-1), "int": int32(1)})
    messages = [start + body for body, _ in BODIES.values()]
    messages.append(section(0x74, {"JMSXGroupID": "g"}) + section(0x77, "x") + section(0x78, {symbol("sum"): b"1"}))
    client = Frames(broker)
    sender = client.sender("q")
    for message in messages:
        assert client.outcome(client.transfer(sender, section(0x70, [True]) + annotations + message)).descriptor == 0x24
    client = Frames(broker.crash_and_restart())
    client.flow(handle=client.receiver("q"), count=0, credit=100)
    payloads = [client.expect("transfer").payload for _ in messages]
    assert [message for message in messages if not any(each.endswith(message) for each in payloads)] == []
    assert all(b"x-opt-jms-msg-type\x51\x05" in each for each in payloads)


def test_other_protocols_get_text_bytes_or_json(broker):
    mqtt, tcp, client = Mqtt(broker).subscribe("t"), Tcp(broker).subscribe("topic://t"), Frames(broker)
    sender = client.sender("topic://t")
    for kind, (body, expected) in BODIES.items():
        client.transfer(sender, body)
        published, line = mqtt.one(), tcp.one()
        if isinstance(expected, bytes):
            assert published.payload == base64.b64decode(line["body_base64"]) == expected, kind
        elif isinstance(expected, str):
            assert published.payload.decode() == line["body"] == expected, kind
        else:
            assert json.loads(published.payload) == json.loads(line["body"]) == expected, kind
            assert published.properties.ContentType == line["content_type"] == "application/json", kind


def test_a_body_that_json_cannot_hold_stays_amqp(broker):
    mqtt, client, deep = Mqtt(broker).subscribe("t"), Frames(broker), []
    for _ in range(70):
        deep = [deep]
    client.transfer(client.sender("topic://t"), section(0x77, deep))
    published = mqtt.one()
    assert (published.payload, published.properties.ContentType) == (section(0x77, deep), "application/x-amqp")
