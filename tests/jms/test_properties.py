"""JMS has no annotations, so what the broker says of a message comes as properties."""

import pytest
from harness import Amqp

from .driver import fill, url

SEQ, EPOCH, REASON, SOURCE = (f"JMS_lanemq_{name}" for name in ("seq", "epoch", "dead_reason", "dead_source"))


def stamps(message):
    """The Java type and the value of each."""
    names = [name for name in message.properties if name.startswith("JMS_lanemq_")]
    return {name: (message.types[name], message.properties[name]) for name in names}


def peek(broker, name):
    """The next message as Proton sees it."""
    receiver = Amqp(broker).receiver(name)
    received = receiver.one().release()
    receiver.close()
    return received


def test_the_sequence_number_is_a_property_for_jms_alone(jms, broker):
    fill(broker, "q", "ab")
    consumer = jms.connect(url(broker))
    for body in "ab":
        plain = peek(broker, "q")
        assert not plain.message.properties
        message = consumer.consume("q").receive()
        consumer.do("close-consumer")
        assert (message.body, stamps(message)) == (body, {SEQ: ("Long", plain.annotation("x-opt-seq"))})


def test_the_epoch_rises_with_a_new_leader(jms, cluster):
    def epoch_at(node):
        fill(node, node.name, ["a"])
        epoch = peek(node, node.name).annotation("x-opt-epoch")
        assert stamps(jms.connect(url(node)).consume(node.name).receive()).get(EPOCH) == ("Long", epoch)
        return epoch

    leader, *followers = cluster.roles()
    before = epoch_at(leader)
    leader.kill()
    assert epoch_at(cluster.until_led(*followers)) > before


def test_a_dead_letter_says_why_and_from_where(jms, broker):
    Amqp(broker).send("q", "a", properties={REASON: "forged", SOURCE: "forged"})
    receiver = Amqp(broker).receiver("q")
    receiver.one().reject()
    receiver.close()
    found = stamps(jms.connect(url(broker)).consume("q.dlq").receive())
    assert (found.get(REASON), found.get(SOURCE)) == (("String", "rejected"), ("String", "q"))


@pytest.mark.parametrize("sender", ["jms", "proton"])
def test_a_sender_cannot_forge_them(jms, broker, sender):
    forged = dict.fromkeys([SEQ, EPOCH, REASON, SOURCE], "forged") | {"own": "kept"}
    if sender == "jms":
        jms.connect(url(broker)).send("q", "a", **forged)
    else:
        Amqp(broker).send("q", "a", properties=forged)
    message = jms.connect(url(broker)).consume("q").receive()
    assert {name: kind for name, (kind, _) in stamps(message).items()} == {SEQ: "Long"}
    assert message.properties["own"] == "kept"
