"""What one user may take. A rate is checked only from below: a slow machine can only be slower."""

import time

import pytest
from harness import Amqp, Mqtt, Tcp, until
from harness.amqp091 import Pika
from harness.stomp import Stomp, stomp_listener
from harness.users import ADMIN, ROOT, put_user, role, user
from pika.exceptions import AMQPConnectionError
from proton import ConnectionException, Message

ANN = ("ann", "pw")
ALL = {"send": ["topic://#", "queue://*"], "receive": ["topic://#", "queue://*"]}


def test_max_connections_counts_all_protocols_and_lets_a_device_take_over_from_itself(start):
    roles = role("few", max_connections=1, **ALL) + role("more", max_connections=2)
    broker = start(stomp_listener() + roles + user("ann", roles=["few", "more"]) + user("bob", roles=["few"]))
    old, app = Mqtt(broker, "d", login=ANN), Tcp(broker, ANN)
    refused = Mqtt(broker, "other", login=ANN, refused=True)
    assert refused.code.value == 0x97 and "max_connections is 2" in refused.told.ReasonString
    assert "max_connections" in Stomp(broker, login=ANN, refused=True).error()
    with pytest.raises(AMQPConnectionError, match="max_connections"):
        Pika(broker, ANN)
    with pytest.raises(ConnectionException):
        Amqp(broker, login=ANN)
    Mqtt(broker, login=("bob", "pw"))
    assert broker.http("/api/v1/messages", "POST", ANN, body={"to": "q"})[0] == 200

    Mqtt(broker, "d", login=ANN)
    assert old.until_disconnected().value == 0x8E
    app.close()
    until(lambda: (client := Tcp(broker)).answer(client.offer("auth", user="ann", password="pw"))["op"] == "ok")


def test_a_lower_max_connections_ends_only_those_beyond_it(start):
    broker = start(ADMIN)
    put_user(broker, "ann")
    clients = [Mqtt(broker, login=ANN) for _ in range(5)]
    assert put_user(broker, "ann", max_connections=2)["connections"] == 2
    until(lambda: sum(not client.ending for client in clients) == 2)


def mqtt_without_acks(broker, bodies):
    client = Mqtt(broker, login=ANN, keep_alive=1)
    for body in bodies:
        client.offer("$queue/q", body, qos=0)
    until(lambda: not client.paho.want_write())
    client.close()


def amqp(broker, bodies):
    client = Amqp(broker, login=ANN)
    deliveries = client.offer("q", [Message(body) for body in bodies])
    client.wait(lambda: all(delivery.settled for delivery in deliveries))


def transactions(broker, bodies):
    client = Pika(broker, ANN)
    client.tx_select()
    for number, body in enumerate(bodies, 1):
        client.publish("q", body)
        if number % 5 == 0:
            client.tx_commit()


def a_connection_each(broker, bodies):
    for body in bodies:
        client = Tcp(broker, ANN)
        client.send("q", body)
        client.close()


def http(broker, bodies):
    for body in bodies:
        broker.api("messages", "POST", {"to": "q", "body": body}, login=ANN)


@pytest.mark.parametrize("send", [mqtt_without_acks, amqp, transactions, a_connection_each, http])
@pytest.mark.parametrize("quota", [{"max_rate": 20}, {"max_byte_rate": "20KB"}], ids=str)
def test_a_rate_slows_a_sender_down_and_drops_nothing(start, send, quota):
    broker = start('[[queues]]\nname = "q"\n' + user("ann", **ALL, **quota) + ADMIN)
    bodies, began = [f"{number:01000}" for number in range(70)], time.monotonic()
    send(broker, bodies)
    assert [message["body"] for message in Tcp(broker, ROOT).subscribe("q").take(70, ack=True)] == bodies
    assert time.monotonic() - began > 2


def test_a_users_connections_share_its_rate_and_a_higher_one_holds_at_once(start):
    broker = start(ADMIN)
    put_user(broker, "ann", **ALL, max_byte_rate=1000)
    first, second = Mqtt(broker, login=ANN), Mqtt(broker, login=ANN)
    first.publish("$queue/q", bytes(1_000_000))
    waiting = [(client, client.offer("$queue/q")) for client in (first, second) for _ in range(3)]
    Mqtt(broker, login=ROOT).publish_all("$queue/other", [b""] * 100)
    assert broker.queue("q", ROOT)["ready"] <= 2
    assert "max_byte_rate" in broker.http("/api/v1/messages", "POST", ANN, body={"to": "q"})[1]["error"]
    put_user(broker, "ann", **ALL)
    assert not any(client.answer(packet_id).is_failure for client, packet_id in waiting)


def test_a_sender_that_is_held_back_keeps_its_connection_and_loses_nothing_by_connecting_again(start):
    broker = start(user("ann", **ALL, max_rate=20) + ADMIN)
    watcher, bodies = Mqtt(broker, login=ROOT).subscribe("t"), [b"%d" % number for number in range(160)]
    device = Mqtt(broker, "d", login=ANN, keep_alive=1, will={"topic": "t", "payload": b"will"})
    for body in bodies:
        device.offer("t", body, qos=0)
    received = watcher.take(120)
    assert not device.ending
    device.close()
    Mqtt(broker, "d", login=ANN).publish("t", b"back")
    assert [message.payload for message in received + watcher.take(41)] == [*bodies, b"back"]


def test_one_that_would_wait_too_long_to_take_over_from_itself_is_told_why(start):
    broker = start('limits.handshake_timeout = "2s"\n' + user("ann", **ALL, max_byte_rate=1))
    Mqtt(broker, "d", login=ANN).publish("t", bytes(1000))
    assert "max_byte_rate" in Mqtt(broker, "d", login=ANN, refused=True).told.ReasonString


def test_max_retained_counts_a_users_own_topics_also_after_a_crash(start):
    broker = start(user("ann", **ALL, max_retained=2) + ADMIN)

    def codes(*messages):
        ann = Mqtt(broker, login=ANN)
        return [ann.answer(ann.offer(topic, body, retain=True)).value for topic, body in messages]

    Mqtt(broker, login=ROOT).publish("of-root", b"x", retain=True)
    assert codes(("a", b"1"), ("b", b"1"), ("c", b"1"), ("a", b"2"), ("of-root", b"1")) == [0, 0, 0x97, 0, 0x97]
    broker.crash_and_restart()
    status, answer = broker.http("/api/v1/messages", "POST", ANN, body={"to": "topic://c", "body": "1", "retain": True})
    assert status == 429 and "max_retained is 2" in answer["error"]
    Mqtt(broker, login=ANN, will={"topic": "c", "payload": b"1", "retain": True}, refused=True)
    assert codes(("a", b""), ("c", b"1")) == [0, 0]
