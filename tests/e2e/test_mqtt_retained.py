"""Retained messages."""

import pytest
from harness import Mqtt


def until_mark(client):
    """All that comes before a message that is published now."""
    client.subscribe("mark").publish("mark")
    messages = []
    while (message := client.one()).topic != "mark":
        messages.append(message)
    return messages


def retained(broker, topic):
    messages = until_mark(Mqtt(broker).subscribe(topic))
    assert all(message.retain for message in messages)
    return {message.topic: message.payload for message in messages}


def test_the_last_message_and_its_clearing_survive_a_kill(broker):
    publisher = Mqtt(broker, version=3)
    for topic, body in [("s/a", "a"), ("s/b", "old"), ("s/b", "b"), ("s/b/c", "c"), ("s/a", "")]:
        publisher.publish(topic, body, retain=True)
    publisher.publish("s/b", "not retained")
    broker.crash_and_restart()
    assert retained(broker, "s/+") == {"s/b": b"b"}
    assert retained(broker, "s/#") == {"s/b": b"b", "s/b/c": b"c"}


def test_a_retained_message_expires_across_a_kill(broker):
    publisher = Mqtt(broker)
    publisher.publish("s/lasting", "x", retain=True, MessageExpiryInterval=60)
    publisher.publish("s/fleeting", "x", retain=True, MessageExpiryInterval=1)
    publisher.publish("$queue/clock", MessageExpiryInterval=1)
    broker.crash_and_restart().until_queue("clock", ready=0)
    [message] = until_mark(Mqtt(broker).subscribe("s/#"))
    assert message.topic == "s/lasting" and message.properties.MessageExpiryInterval < 60


@pytest.mark.parametrize(("handling", "counts"), [(0, [1, 1]), (1, [1, 0]), (2, [0, 0])])
def test_retain_handling_decides_when_they_are_sent(broker, handling, counts):
    client = Mqtt(broker)
    client.publish("t", "x", retain=True)
    assert [len(until_mark(client.subscribe("t", retainHandling=handling))) for _ in counts] == counts


@pytest.mark.parametrize("topic", ["t", "$share/g/t"])
def test_the_flag_is_forwarded_only_on_request(broker, topic):
    client = Mqtt(broker)
    for is_asked in (True, False):
        client.subscribe(topic, retainAsPublished=is_asked, retainHandling=2)
        client.publish("t", "x", retain=True)
        client.publish("t", "y")
        assert [message.retain for message in client.take(2)] == [is_asked, False]


def test_a_share_gets_no_retained_messages(broker):
    client = Mqtt(broker)
    client.publish("t", "before", retain=True)
    client.subscribe("$share/g/t").publish("t", "after")
    assert client.one().payload == b"after"
