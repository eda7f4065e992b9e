"""Sending, receiving under a lease, and settling, over HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Amqp, Mqtt, Tcp, until
from proton import symbol

TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def receive(broker, queue="q", **request):
    return broker.post(f"queues/{queue}/receive", **request)["messages"]


def bodies(messages):
    return [message["body"] for message in messages]


def tags(messages):
    return [message["tag"] for message in messages]


def test_a_message_is_safe_once_answered_and_keeps_its_fields(broker):
    fields = {"body": "é", "group": "IBM", "priority": 9, "properties": {"n": 1}, "correlation_id": "c"}
    broker.post("messages", to="q", **fields)
    [message] = receive(broker.crash_and_restart(), max=10)
    assert fields.items() <= message.items() and message["group_seq"] == 1
    broker.post("queues/q/ack", tags=[message["tag"]])
    assert receive(broker.crash_and_restart()) == []


def test_a_lane_is_held_until_its_messages_are_settled(broker):
    Tcp(broker).send_all("q", ({"body": body, "group": body[0]} for body in ["a1", "a2", "b1"]))
    first = receive(broker)
    assert bodies(first) == ["a1"] and bodies(receive(broker, max=10)) == ["b1"]
    assert broker.api("queues/q/groups/a")["owner"].startswith("http 127.0.0.1")
    broker.post("queues/q/ack", tags=tags(first))
    assert bodies(receive(broker, max=10)) == ["a2"]


def test_when_a_lease_ends_its_messages_come_again_and_its_tags_are_stale(broker):
    broker.post("messages", to="q", body="a1", group="a")
    first = receive(broker, lease_ms=50)
    [again] = receive(broker, wait_ms=20_000)
    assert (again["body"], again["delivery_count"]) == ("a1", 1)
    status, answer = broker.http("/api/v1/queues/q/ack", "POST", body={"tags": tags(first)})
    assert status == 409 and "lease" in answer["error"] and broker.queue("q")["in_flight"] == 1
    assert broker.http("/api/v1/queues/other/ack", "POST", body={"tags": [again["tag"]]})[0] == 409


@pytest.mark.parametrize(("verb", "queue", "count"), [("release", "q", 0), ("retry", "q", 1), ("reject", "q.dlq", 0)])
def test_each_outcome(broker, verb, queue, count):
    broker.post("messages", to="q", body="m", group="a")
    broker.post(f"queues/q/{verb}", tags=tags(receive(broker)))
    [message] = receive(broker, queue, wait_ms=20_000)
    assert message["delivery_count"] == count and ("dead_reason" in message) == (verb == "reject")


def test_a_waiting_receiver_gets_what_comes_and_no_more_than_it_asked(broker):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(receive, broker, max=2, wait_ms=20_000)
        broker.until_queue("q", consumers=1)
        Tcp(broker).send_all("q", ({"body": str(number)} for number in range(5)))
        assert bodies(waiting.result()) in (["0"], ["0", "1"])
    assert receive(broker, "empty", wait_ms=1) == []


def test_a_receiver_that_hangs_up_takes_nothing(broker):
    connection = broker.connect("http")
    connection.sendall(b'POST /api/v1/queues/q/receive HTTP/1.1\r\nContent-Length: 18\r\n\r\n{"wait_ms":300000}')
    broker.until_queue("q", consumers=1)
    connection.close()
    broker.until_queue("q", consumers=0)


def test_a_large_answer_is_cut_and_the_rest_stays(broker):
    Tcp(broker).send_all("q", ({"body": "x" * (1 << 20)} for _ in range(7)))
    assert [len(receive(broker, max=100)) for _ in range(3)] == [4, 3, 0]


def test_a_selector_chooses(broker):
    Tcp(broker).send_all("q", ({"body": str(n), "properties": {"n": n}} for n in range(3)))
    assert bodies(receive(broker, max=10, selector="n = 1")) == ["1"]


@pytest.mark.parametrize("when_full", ["reject", "block"])
def test_a_full_queue_refuses_and_stores_nothing(start, when_full):
    broker = start(f'[queue_defaults]\nmax_messages = 1\nwhen_full = "{when_full}"')
    broker.post("messages", to="q", body="1")
    status, answer = broker.http("/api/v1/messages", "POST", body={"to": "q", "body": "2"})
    assert status == 429 and "full" in answer["error"]
    broker.post("queues/q/ack", tags=tags(receive(broker)))
    assert receive(broker) == []


@pytest.mark.parametrize(
    ("route", "body", "status", "cause"),
    [
        ("messages", b"{", 400, "EOF"),
        ("messages", b'["q"]', 400, "not a JSON object"),
        ("messages", b'{"body": "x"}', 400, "`to` is missing"),
        ("messages", b'{"to": "q", "grup": "x"}', 400, "grup"),
        ("messages", b'{"to": "topic://a/#"}', 400, "+ or #"),
        ("messages", b'{"to": "q", "body": "\xff"}', 400, "unicode"),
        ("messages", b'{"to": "q", "body": "%s"}' % (b"x" * 2000), 400, "limits.message_size"),
        ("messages", b'{"to": "q", "body": "%s"}' % (b"x" * 70_000), 413, "limits.message_size"),
        ("queues/q/receive", b'{"max": 0}', 400, "`max` must be from 1"),
        ("queues/q/receive", b'{"selector": "a ="}', 400, "bad selector"),
        ("queues/%ff/receive", b"", 400, "UTF-8"),
        ("queues/q/ack", b"{}", 400, "tags"),
        ("queues/q/ack", b'{"tags": [7]}', 409, "unknown"),
        ("queues", b"", 405, "method"),
        ("nothing", b"", 404, "no such route"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_told_its_cause(start, route, body, status, cause):
    answer = start('[limits]\nmessage_size = "1KiB"').http(f"/api/v1/{route}", "POST", body=body)
    assert answer[0] == status and cause in answer[1]["error"]


def test_a_body_as_an_editor_saves_it(broker):
    assert broker.http("/api/v1/messages", "POST", body='\ufeff{"to": "q",\r\n"body": "é"}\r\n'.encode())[0] == 200
    assert bodies(receive(broker)) == ["é"]


def test_traceparent_crosses_protocols(broker):
    device, worker = Mqtt(broker).subscribe("t"), Amqp(broker).receiver("topic://t")
    broker.http("/api/v1/messages", "POST", headers={"traceparent": TRACEPARENT}, body={"to": "topic://t"})
    Mqtt(broker).publish("t", UserProperty=("traceparent", TRACEPARENT))
    assert [received.message.properties["traceparent"] for received in worker.take(2)] == [TRACEPARENT] * 2
    Amqp(broker).send("topic://t", "", properties={"traceparent": TRACEPARENT})
    Amqp(broker).send("topic://t", "", annotations={symbol("traceparent"): TRACEPARENT})
    assert [dict(message.properties.UserProperty)["traceparent"] for message in device.take(4)] == [TRACEPARENT] * 4
    Mqtt(broker).publish("$queue/q", UserProperty=("traceparent", TRACEPARENT))
    assert until(lambda: receive(broker))[0]["properties"] == {"traceparent": TRACEPARENT}


def test_a_queue_may_have_a_wildcard_in_its_name(broker):
    broker.post("messages", to="c++", body="x")
    assert [message["body"] for message in broker.post("queues/c%2B%2B/receive")["messages"]] == ["x"]
