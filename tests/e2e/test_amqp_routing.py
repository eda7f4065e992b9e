"""Temporary nodes, the anonymous relay, delay, groups, and request and reply."""

import time

import pytest
from harness import Amqp, Mqtt, Tcp
from harness.amqp_jms import Node, bodies
from proton import Message, byte, symbol, timestamp
from proton.utils import LinkDetached


@pytest.mark.parametrize("kind", ["temporary-queue", "temporary-topic"])
def test_a_temporary_node_ends_with_the_link_that_made_it(broker, kind):
    owner, other = Amqp(broker), Amqp(broker)
    maker = owner.sender(None, options=Node(kind, dynamic=True))
    address = maker.remote_target.address
    receiver = owner.receiver(address, options=Node(kind))
    other.send(address, "answer")
    assert receiver.one().accept().body == "answer"
    receiver.close()
    maker.close()
    assert other.refusal(address, "late").name == "amqp:not-found"
    for attach in [other.sender, other.receiver]:
        with pytest.raises(LinkDetached, match="amqp:not-found"):
            attach(address, options=Node(kind))


def test_a_dynamic_source_ends_with_its_connection(broker):
    owner, other = Amqp(broker), Amqp(broker)
    receiver = owner.receiver(None, dynamic=True)
    address = receiver.link.remote_source.address
    other.send(None, "answer", address=address)
    assert receiver.one().body == "answer"
    owner.close()
    assert other.refusal(None, "late", address=address).name == "amqp:not-found"


def test_an_unknown_node_refuses_only_the_link_and_creates_nothing(broker):
    client = Amqp(broker)
    client.send("q", "kept")
    with pytest.raises(LinkDetached, match="amqp:not-found"):
        client.sender("from-another-broker", options=Node("temporary-queue"))
    with pytest.raises(LinkDetached, match="amqp:invalid-field"):
        client.sender("topic://a/#")
    assert broker.queue("from-another-broker") is None
    assert client.receiver("q").one().body == "kept"


def test_the_anonymous_relay_routes_by_to_and_the_jms_kind(broker):
    client = Amqp(broker)
    queue, topic = client.receiver("x", options=Node("queue")), client.receiver("x", options=Node("topic"))
    for kind in (0, 1):
        client.send(None, kind, address="x", annotations={symbol("x-opt-jms-dest"): byte(kind)})
    for address in ["queue://x", "/queues/x", "$queue/x", "topic://x"]:
        client.send(None, address, address=address)
    assert client.refusal(None, "nowhere").name == "amqp:precondition-failed"
    assert bodies(queue.drain()) == [0, "queue://x", "/queues/x", "$queue/x"]
    assert bodies(topic.drain()) == [1, "topic://x"]


@pytest.mark.parametrize("spelling", ["long", "timestamp", "delay"])
def test_a_delayed_message_joins_its_lane_when_it_is_due(broker, spelling):
    client = Amqp(broker)
    client.send_all("q", [])
    receiver, due = client.receiver("q"), int(time.time() * 1000) + 700
    key, value = {"long": ("time", due), "timestamp": ("time", timestamp(due)), "delay": ("delay", 700)}[spelling]
    later = Message("later", group_id="g", annotations={symbol(f"x-opt-delivery-{key}"): value})
    client.send_all("q", [later, Message("now", group_id="g")])
    assert bodies(receiver.accept(2)) == ["now", "later"]
    assert time.time() * 1000 >= due


def test_closing_a_group_frees_it_and_the_next_owner_sees_the_flag(broker):
    def seen(received):
        return [(each.body, (each.message.properties or {}).get("JMSXGroupFirstForConsumer")) for each in received]

    client = Amqp(broker)
    first, second = client.receiver("q"), client.receiver("q")
    client.send("q", "opens", group_id="g")
    assert seen([first.one().accept()]) == [("opens", True)]
    client.send("q", "closes", group_id="g", group_sequence=0xFFFFFFFF)
    assert second.drain() == []
    assert seen([first.one().accept()]) == [("closes", None)]
    client.send("q", "anew", group_id="g")
    assert seen(second.drain()) == [("anew", True)]


def test_an_mqtt_device_asks_and_an_amqp_service_answers(start):
    rights = 'password = "p"\nsend = ["topic://#"]\nreceive = ["topic://#"]\n'
    broker = start(f'[[users]]\nname = "u7"\n{rights}[[users]]\nname = "service"\n{rights}')
    service, device = Amqp(broker, login=("service", "p")), Mqtt(broker, "d7", login=("u7", "p"))
    tcp = Tcp(broker, ("service", "p")).subscribe("topic://ask/+")
    requests, correlation = service.receiver("topic://ask/+"), b"\xff\x00\xfe"
    device.subscribe("answers/d7").publish("ask/time", "?", ResponseTopic="answers/d7", CorrelationData=correlation)
    request = requests.one()
    assert (request.annotation("x-opt-mqtt-client-id"), request.annotation("x-opt-user")) == ("d7", "u7")
    assert request.message.address == "topic://ask/time"
    service.send(None, "noon", address=request.message.reply_to, correlation_id=bytes(request.message.correlation_id))
    asked = tcp.one()
    assert (asked["mqtt_client_id"], asked["user"], asked["address"]) == ("d7", "u7", "topic://ask/time")
    reply = {"to": asked["reply_to"], "body": "noon", "correlation_id_base64": asked["correlation_id_base64"]}
    tcp.do("send", **reply)
    broker.api("messages", "POST", reply, login=("service", "p"))
    for answer in device.take(3):
        assert (answer.payload, answer.properties.CorrelationData) == (b"noon", correlation)


@pytest.mark.parametrize("kind", ["temporary-queue", "temporary-topic"])
@pytest.mark.parametrize("field", ["correlation_id", "id"])
def test_an_amqp_client_asks_and_an_mqtt_device_answers(broker, kind, field):
    client, device = Amqp(broker), Mqtt(broker).subscribe("commands/d7")
    answers = client.receiver(None, options=Node(kind), dynamic=True)
    client.send("topic://commands/d7", "reboot", reply_to=answers.link.remote_source.address, **{field: "c-1"})
    told = device.one().properties
    device.publish(told.ResponseTopic, "done", CorrelationData=told.CorrelationData, PayloadFormatIndicator=1)
    answer = answers.one().message
    assert (answer.body, answer.correlation_id) == ("done", "c-1")
