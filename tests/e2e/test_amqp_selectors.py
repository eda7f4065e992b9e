"""Selectors, no-local and browsing."""

import pytest
from harness import Amqp, Mqtt, Tcp
from harness.amqp_jms import NoLocal, bodies
from proton import Message, float32, int32
from proton.reactor import Copy, Selector
from proton.utils import LinkDetached

SELECTED = {
    "colour = 'red'": "a",
    "colour <> 'red'": "b",
    "colour IS NULL": "c",
    "NOT (colour = 'red')": "b",
    "colour IN ('red', 'blue_1') AND size * 2 BETWEEN 5 AND 20": "b",
    "colour LIKE '%e!__' ESCAPE '!' OR urgent": "bc",
    "weight = 1.1f": "a",
    "JMSPriority > 4": "a",
    "JMSType = 'order' AND JMSCorrelationID = 'c-1' AND JMSMessageID = 'ID:1' AND JMSTimestamp = 5000": "a",
    "JMSDeliveryMode = 'NON_PERSISTENT'": "bc",
    "JMSXGroupID = 'g' AND JMSXGroupSeq = 3": "b",
    "size = 'text'": "",
}


@pytest.mark.parametrize("address", ["q", "topic://t"])
def test_a_selector_sees_properties_and_jms_headers(broker, address):
    client = Amqp(broker)
    options = [Copy()] if address == "q" else []
    receivers = {each: client.receiver(address, options=[Selector(each), *options]) for each in SELECTED}
    headers = {"priority": 9, "subject": "order", "correlation_id": "c-1", "id": "ID:1", "creation_time": 5}
    client.send(address, "a", properties={"colour": "red", "size": int32(1), "weight": float32(1.1)}, **headers)
    client.send(address, "b", properties={"colour": "blue_1", "size": 7}, group_id="g", group_sequence=3, durable=False)
    client.send(address, "c", properties={"urgent": True}, durable=False)
    assert {each: "".join(bodies(receiver.drain())) for each, receiver in receivers.items()} == SELECTED


def test_what_a_selector_passes_over_stays_for_others_and_no_lane_is_reordered(broker):
    client = Amqp(broker)
    for body, group, wanted in [("no", None, False), ("yes", None, True), ("g1", "g", False), ("g2", "g", True)]:
        client.send("q", body, group_id=group, properties={"wanted": wanted})
    picky = client.receiver("q", options=Selector("wanted"))
    assert bodies(picky.drain()) == ["yes"]
    assert [body for body in bodies(client.receiver("q").accept(3)) if body != "no"] == ["g1", "g2"]


def test_a_selector_sees_messages_from_other_protocols_and_from_disk(broker):
    for desk in ["eu", "us"]:
        Mqtt(broker).publish("$queue/q", f"mqtt {desk}", UserProperty=[("desk", desk)])
        Tcp(broker).send("q", f"tcp {desk}", properties={"desk": desk})
    receiver = Amqp(broker.crash_and_restart()).receiver("q", options=Selector("desk = 'us'"))
    assert bodies(receiver.drain()) == [b"mqtt us", "tcp us"]


@pytest.mark.parametrize("selector", ["a = ", "(" * 65 + "a" + ")" * 65, "a OR " * 4000 + "a"], ids=len)
def test_a_bad_selector_refuses_only_the_link(broker, selector):
    client = Amqp(broker)
    client.send("q", "kept")
    with pytest.raises(LinkDetached, match="amqp:invalid-field.*bad selector"):
        client.receiver("q", options=Selector(selector))
    assert client.receiver("q").one().body == "kept"


def test_a_selector_that_would_read_too_much_of_a_message_does_not_select_it(broker):
    client = Amqp(broker)
    receiver = client.receiver("topic://t", options=Selector("note = 'x' OR " * 1000 + "note IS NOT NULL"))
    client.send("topic://t", "huge", properties={"note": "n" * 1_000_000})
    client.send("topic://t", "small", properties={"note": "n" * 1000})
    assert bodies(receiver.drain()) == ["small"]


def test_no_local_leaves_out_the_connections_own_messages(broker):
    client = Amqp(broker)
    receiver, ordinary = client.receiver("topic://t", options=NoLocal()), client.receiver("topic://t")
    client.send("topic://t", "own")
    Amqp(broker).send("topic://t", "foreign")
    assert (bodies(receiver.drain()), bodies(ordinary.drain())) == (["foreign"], ["own", "foreign"])


def test_only_the_filters_that_apply_are_echoed(broker):
    client = Amqp(broker)
    filters = [client.receiver(address, options=NoLocal()).link.remote_source.filter for address in ["topic://t", "q"]]
    assert [b"no-local" in each.format() for each in filters] == [True, False]


def test_a_browser_takes_nothing_and_owns_nothing(broker):
    client = Amqp(broker)
    client.send_all("q", [Message(number, durable=True, group_id="g") for number in range(30)])
    client = Amqp(broker.crash_and_restart())
    browser = client.receiver("q", options=Copy())
    assert bodies(browser.take(10) + browser.drain()) == list(range(30))
    taken = client.receiver("q").accept(30)
    assert [(each.body, each.message.delivery_count) for each in taken] == [(number, 0) for number in range(30)]
