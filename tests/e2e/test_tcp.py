"""JSON lines and raw mode."""

import json
import socket
import subprocess

import pytest
from harness import PATIENCE, Tcp
from harness.broker import SERVER_TLS


def nc(port, data):
    command = ["nc", "-N", "127.0.0.1", str(port)]
    return subprocess.run(command, input=data, capture_output=True, timeout=PATIENCE).stdout


def test_a_file_as_people_save_it_is_sent_and_answered(broker):
    lines = '\ufeff{"op":"send","id":1,"to":"q","body":"é"}\r\n\r\n{"op":"send","id":"last","to":"q","body":"b"}'
    answers = nc(broker.port("tcp"), lines.encode()).splitlines()
    assert list(map(json.loads, answers)) == [{"op": "ok", "id": 1}, {"op": "ok", "id": "last"}]
    assert [message["body"] for message in Tcp(broker).subscribe("q").take(2)] == ["é", "b"]


@pytest.mark.parametrize(
    ("op", "fields", "cause"),
    [
        ("sned", {}, "`op` must be"),
        ("send", {"body": "x"}, "`to` is missing"),
        ("send", {"to": "q", "grop": "g"}, "unknown field `grop`"),
        ("send", {"to": "q", "priority": "high"}, "from 0 to 9"),
        ("send", {"to": "q", "group": 7}, "invalid type"),
        ("send", {"to": "q", "body": "x", "body_base64": "eA=="}, "not both"),
        ("send", {"to": "q", "properties": {"a": []}}, 'property "a"'),
        ("send", {"to": "topic://a/#"}, "+ or #"),
        ("subscribe", {"from": "q", "credit": 0}, "nonzero"),
        ("subscribe", {"from": "q", "selector": "a ="}, "bad selector"),
        ("unsubscribe", {"from": "q"}, "no such subscription"),
        ("ack", {"tag": 7}, "tag 7"),
    ],
)
def test_a_bad_request_is_answered_with_its_cause_and_the_connection_lives(broker, op, fields, cause):
    client = Tcp(broker)
    assert cause in client.refusal(op, **fields)
    client.write(op, **fields)
    assert cause in client.error()
    client.send("q", "fine")


def test_each_way_to_settle(start):
    broker = start('[queue_defaults]\nretry_delay = "1ms"')
    client = Tcp(broker).subscribe("q", credit=1)
    client.send_all("q", [{"body": "a", "group": "g"}, {"body": "b", "group": "g"}])
    seen = []
    for op in ["release", "retry", "reject", "ack"]:
        message = client.one()
        seen.append((message["body"], message["delivery_count"]))
        client.settle(message, op)
    assert seen == [("a", 0), ("a", 0), ("a", 1), ("b", 0)]
    client.do("unsubscribe", **{"from": "queue://q"})
    assert broker.queue("q")["consumers"] == 0
    assert client.subscribe("q.dlq").one()["dead_reason"] == "rejected"


def test_a_line_that_is_no_json_ends_the_connection_after_what_came_before(broker):
    answers = nc(broker.port("tcp"), b'{"op":"send","id":1,"to":"q"}\nGET /\n{"op":"send","id":2,"to":"q"}\n')
    first, last = map(json.loads, answers.splitlines())
    assert first == {"op": "ok", "id": 1} and "not a JSON object" in last["reason"]
    broker.until_logged("not a JSON object")
    assert broker.queue("q")["ready"] == 1


@pytest.mark.parametrize(
    ("framing", "data", "expected"),
    [
        ("lines", b"\xef\xbb\xbfone\r\n\ntwo\nthree", ["one", "two", "three"]),
        ("LENGTH", b"\0\0\0\3a\nb\0\0\0\0\0\0\0\1c", ["a\nb", "", "c"]),
    ],
)
def test_raw_mode_makes_each_piece_a_message(start, tls, framing, data, expected):
    raw = f'protocol = "tcp"\nbind = "127.0.0.1:0"\nto = "topic://raw"\nframing = "{framing}"\n{SERVER_TLS * tls}'
    broker = start(f"[[listeners]]\n{raw}", tls=tls)
    consumer, sender = Tcp(broker).subscribe("topic://raw"), broker.connect(4)
    for byte in data:
        sender.sendall(bytes([byte]))
    socket.socket.shutdown(sender, socket.SHUT_WR)
    assert [message["body"] for message in consumer.take(3)] == expected


def test_a_raw_sender_is_held_back_and_never_refused(start):
    raw = '[[listeners]]\nprotocol = "tcp"\nbind = "127.0.0.1:0"\nto = "q"'
    broker = start(f'{raw}\n[queue_defaults]\nmax_messages = 50\nauto_group = "producer"')
    source = broker.directory / "lines"
    source.write_text("".join(f"{number:10000}\n" for number in range(1000)))
    with open(source) as lines, subprocess.Popen(["nc", "-N", "127.0.0.1", str(broker.port(4))], stdin=lines):
        broker.until_queue("q", ready=50)
        assert [int(message["body"]) for message in Tcp(broker).subscribe("q").take(1000, ack=True)] == list(
            range(1000)
        )
