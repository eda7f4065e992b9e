"""Each protocol sends to each, and the envelope arrives whole."""

import itertools
import json
import subprocess
import time

import pytest
from harness import PATIENCE, Amqp, Mqtt, Tcp
from harness.amqp091 import Pika
from harness.openwire import openwire_listener, receiving, run_java, url_of
from harness.stomp import Stomp, stomp_listener

BODY, GROUP, PROPERTIES = "köp 5 ✓", "IBM é", {"desk": "eu", "note": "a b"}


def send_amqp(broker):
    fields = {"group_id": GROUP, "priority": 7, "ttl": 600, "reply_to": "answers", "correlation_id": "c-1"}
    Amqp(broker).send("orders", BODY, properties=PROPERTIES, content_type="text/plain", **fields)


def send_amqp091(broker):
    fields = {"priority": 7, "expiration": "600000", "reply_to": "answers", "correlation_id": "c-1", "delivery_mode": 2}
    client = Pika(broker).declare("orders").confirming()
    client.publish("orders", BODY, headers={"group-id": GROUP, **PROPERTIES}, content_type="text/plain", **fields)


def receive_amqp091(broker):
    message = Pika(broker).consume("orders").one()
    told, headers = message.properties, message.headers
    assert (message.method.routing_key, headers.pop("group-seq"), headers.pop("group-first")) == ("orders", 1, True)
    assert (told.reply_to, told.correlation_id, told.content_type) == ("answers", "c-1", "text/plain")
    return message.body.decode(), headers.pop("group-id"), told.priority, int(told.expiration) / 1000, headers


def send_mqtt(broker):
    user = [("group-id", GROUP), ("priority", "7"), *PROPERTIES.items()]
    fields = {"ResponseTopic": "$queue/answers", "CorrelationData": b"c-1", "ContentType": "text/plain"}
    Mqtt(broker).publish(
        "$queue/orders", BODY, UserProperty=user, MessageExpiryInterval=600, PayloadFormatIndicator=1, **fields
    )


def send_tcp(broker):
    fields = {"group": GROUP, "priority": 7, "ttl_ms": 600_000, "reply_to": "answers", "correlation_id": "c-1"}
    request = {"to": "orders", "body": BODY, "properties": PROPERTIES, "content_type": "text/plain", **fields}
    if broker.tls:
        return Tcp(broker).do("send", **request)
    command = ["nc", "-N", "127.0.0.1", str(broker.port("tcp"))]
    line = json.dumps({"op": "send", "id": 1, **request})
    answer = subprocess.run(command, input=line, capture_output=True, text=True, timeout=PATIENCE).stdout
    assert json.loads(answer) == {"op": "ok", "id": 1}


def send_stomp(broker):
    now = int(time.time() * 1000)
    fields = {"JMSXGroupID": GROUP, "priority": 7, "expires": now + 599_000, "persistent": "true"}
    replies = {"reply-to": "/queue/answers", "correlation-id": "c-1", "content-type": "text/plain"}
    Stomp(broker).send("/queue/orders", BODY, {**fields, **replies, **PROPERTIES})


def send_openwire(broker):
    run_java(broker, "send", url_of(broker), "text")


def receive_openwire(broker):
    with receiving(broker, "orders", 1) as messages:
        [told] = messages
    assert (told["JMSDestination"], told["JMSXGroupSeq"]) == ("queue://orders", "1")
    replies = told["JMSReplyTo"], told["JMSCorrelationID"], told["content-type"]
    assert replies == ("queue://answers", "c-1", "text/plain")
    seconds_left, properties = (
        int(told["JMSExpiration"]) / 1000 - time.time(),
        {name: told[name] for name in PROPERTIES},
    )
    return told["text"], told["JMSXGroupID"], int(told["JMSPriority"]), seconds_left, properties


def receive_stomp(broker):
    message = Stomp(broker).subscribe("/queue/orders").one()
    told = message.headers
    assert (told["destination"], told["JMSXGroupSeq"], "content-length" in told) == ("/queue/orders", "1", False)
    assert (told["reply-to"], told["correlation-id"], told["content-type"]) == ("/queue/answers", "c-1", "text/plain")
    seconds_left, properties = int(told["expires"]) / 1000 - time.time(), {name: told[name] for name in PROPERTIES}
    return message.body.decode(), told["JMSXGroupID"], int(told["priority"]), seconds_left, properties


def receive_amqp(broker):
    received = Amqp(broker).receiver("orders").one()
    message = received.message
    assert message.properties.pop("JMSXGroupFirstForConsumer") is received.annotation("x-opt-group-first") is True
    assert received.annotation("x-opt-group-seq") == message.group_sequence == 1
    assert (message.reply_to, message.correlation_id, message.content_type) == ("answers", "c-1", "text/plain")
    return message.body, message.group_id, message.priority, message.ttl, message.properties


def receive_mqtt(broker):
    message = Mqtt(broker).subscribe("$queue/orders").one()
    told, user = message.properties, dict(message.properties.UserProperty)
    assert (message.topic, user.pop("source"), user.pop("group-seq")) == ("$queue/orders", "orders", "1")
    assert (told.ResponseTopic, told.CorrelationData, told.ContentType) == ("$queue/answers", b"c-1", "text/plain")
    assert told.PayloadFormatIndicator == 1
    return message.payload.decode(), user.pop("group-id"), int(user.pop("priority")), told.MessageExpiryInterval, user


def receive_tcp(broker):
    message = Tcp(broker).subscribe("orders").one()
    assert (message["address"], message["group_seq"], message["delivery_count"]) == ("orders", 1, 0)
    assert (message["reply_to"], message["correlation_id"], message["content_type"]) == ("answers", "c-1", "text/plain")
    return message["body"], message["group"], message["priority"], message["ttl_ms"] / 1000, message["properties"]


SENDERS = [send_amqp, send_amqp091, send_mqtt, send_stomp, send_tcp]
RECEIVERS = [receive_amqp, receive_amqp091, receive_mqtt, receive_stomp, receive_tcp]


@pytest.mark.parametrize(("send", "receive"), itertools.product(SENDERS, RECEIVERS))
@pytest.mark.parametrize("restart", [False, True], ids=["from-memory", "from-disk"])
def test_the_envelope_crosses_protocols(start, tls, send, receive, restart):
    broker = start(stomp_listener(tls), tls=tls)
    send(broker)
    if restart:
        broker.crash_and_restart()
    body, group, priority, seconds_left, properties = receive(broker)
    assert (body, group, priority, properties) == (BODY, GROUP, 7, PROPERTIES)
    assert 400 < seconds_left <= 600


@pytest.mark.parametrize(
    ("send", "receive"),
    [
        *itertools.product([send_openwire], [*RECEIVERS, receive_openwire]),
        *itertools.product(SENDERS, [receive_openwire]),
    ],
)
def test_the_envelope_crosses_to_and_from_openwire(start, send, receive):
    """Java starts slowly, so this runs only from the disk and without TLS."""
    broker = start(stomp_listener() + openwire_listener())
    send(broker)
    body, group, priority, seconds_left, properties = receive(broker.crash_and_restart())
    assert (body, group, priority, properties) == (BODY, GROUP, 7, PROPERTIES)
    assert 400 < seconds_left <= 600


def test_bytes_stay_bytes(broker):
    body = bytes(range(256))
    amqp, tcp = Amqp(broker).receiver("topic://raw/+"), Tcp(broker).subscribe("topic://raw/#")
    mqtt = Mqtt(broker, version=3).subscribe("raw/a.b")
    mqtt.publish("raw/a.b", body)
    assert amqp.one().body == mqtt.one().payload == body
    Tcp(broker).do("send", to="topic://raw/a.b", body_base64=tcp.one()["body_base64"])
    assert amqp.one().body == mqtt.one().payload == body


def test_a_sender_cannot_forge_what_the_broker_sets(broker):
    forged = {"x-opt-seq": -1, "x-opt-user": "root", "x-opt-dead-reason": "expired", "x-opt-own": "kept"}
    Amqp(broker).send("a", "", annotations=forged)
    annotations = Amqp(broker).receiver("a").one().message.annotations
    assert annotations.pop("x-opt-seq") > 0 and annotations == {"x-opt-own": "kept"}

    Mqtt(broker).publish("$queue/b", UserProperty=[("group-seq", "9"), ("dead-reason", "expired"), ("source", "x")])
    assert Mqtt(broker).subscribe("$queue/b").one().properties.UserProperty == [("source", "b")]

    Tcp(broker).send("c", "", seq=0, group_seq=9, delivery_count=9, address="x")
    message = Tcp(broker).subscribe("c").one()
    assert (message["address"], message["delivery_count"], "group_seq" in message) == ("c", 0, False)
