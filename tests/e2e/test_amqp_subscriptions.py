"""Durable and shared subscriptions and client ids, as Qpid JMS spells them."""

import pytest
from harness import Amqp, Mqtt
from harness.amqp_frames import Frames
from harness.amqp_jms import Node, bodies, leave, named, unsubscribe
from proton import symbol
from proton.reactor import AtMostOnce, Selector
from proton.utils import LinkDetached

DURABLE = Node("topic", durable=True)
SHARED_DURABLE = Node("topic", "shared", durable=True)


def test_a_durable_subscription_gathers_while_away_and_across_a_crash(broker):
    leave(named(broker, "app").receiver("news", "S", [DURABLE, Selector("wanted")]))
    publisher = Amqp(broker.crash_and_restart())
    for wanted in [False, True]:
        publisher.send("topic://news", wanted, properties={"wanted": wanted})
    broker.crash_and_restart()
    assert named(broker, "other").receiver("news", "S", [DURABLE, Selector("wanted")]).drain() == []
    assert bodies(named(broker, "app").receiver("news", "S", [DURABLE, Selector("wanted")]).drain()) == [True]


@pytest.mark.parametrize("options", [[], [AtMostOnce()]], ids=["settled", "presettled"])
def test_closing_the_link_deletes_a_durable_subscription(broker, options):
    client = named(broker, "app")
    receiver = client.receiver("news", "S", [DURABLE, *options])
    receiver.close()
    assert receiver.link.remote_condition is None
    client.send("topic://news", "missed")
    client.close()
    assert named(broker, "app").receiver("news", "S", DURABLE).drain() == []


def test_unsubscribe_finds_the_stored_source_once(broker):
    leave(named(broker, "app").receiver("news", "S", DURABLE))
    assert unsubscribe(named(broker.crash_and_restart(), "app"), "S") == ("news", None)
    with pytest.raises(LinkDetached, match="amqp:not-found"):
        unsubscribe(named(broker.crash_and_restart(), "app"), "S")


def test_other_terms_replace_an_idle_subscription_but_not_an_active_one(broker):
    client = named(broker, "app")
    receiver = client.receiver("news", "S", SHARED_DURABLE)
    client.send("topic://news", "old")
    with pytest.raises(LinkDetached, match="amqp:resource-locked"):
        client.receiver("sport", "S|2", SHARED_DURABLE)
    leave(receiver)
    receiver = client.receiver("sport", "S|3", SHARED_DURABLE)
    for topic in ["news", "sport"]:
        client.send(f"topic://{topic}", topic)
    assert bodies(receiver.drain()) == ["sport"]


@pytest.mark.parametrize(("kind", "other"), [(DURABLE, SHARED_DURABLE), (SHARED_DURABLE, DURABLE)])
def test_the_other_kind_of_subscription_does_not_replace_an_idle_one(broker, kind, other):
    client = named(broker, "app")
    leave(client.receiver("news", "S", kind))
    client.send("topic://news", "kept")
    client.close()
    with pytest.raises(LinkDetached, match="unsubscribe first"):
        named(broker, "app", sole=False).receiver("news", "S", other)
    assert bodies(named(broker, "app", sole=False).receiver("news", "S", kind).drain()) == ["kept"]


def test_a_durable_subscription_that_is_not_shared_has_one_consumer(broker):
    first = named(broker, "app", sole=False).receiver("news", "S", DURABLE)
    with pytest.raises(LinkDetached, match="amqp:resource-locked"):
        named(broker, "app", sole=False).receiver("news", "S", DURABLE)
    Amqp(broker).send("topic://news", "one")
    assert first.one().body == "one"


@pytest.mark.parametrize(
    ("names", "node"),
    [
        (["S", "S|2"], SHARED_DURABLE),
        (["S|volatile1", "S|volatile2"], Node("topic", "shared")),
        (["S|global", "S|global"], Node("topic", "shared", "global", durable=True)),
        (["S|global-volatile1", "S|global-volatile1"], Node("topic", "shared", "global")),
    ],
    ids=["durable", "volatile", "global-durable", "global-volatile"],
)
def test_a_shared_subscription_keeps_groups_and_priority(broker, names, node):
    clients = [Amqp(broker), Amqp(broker)] if "global" in node.capabilities else [named(broker, "app")] * 2
    first, second = (client.receiver("trades", name, node) for client, name in zip(clients, names, strict=True))
    for body, priority in [("a1", 1), ("a2", 1), ("b1", 1), ("b2", 9)]:
        clients[0].send("topic://trades", body, group_id=body[0], priority=priority)
    assert first.one().accept().body == "b1"
    first.client.sync()
    assert (bodies(second.accept(2)), second.drain(), bodies(first.drain())) == (["a1", "a2"], [], ["b2"])


def test_a_shared_subscription_that_is_not_durable_ends_with_its_last_consumer(broker):
    client, node = named(broker, "app"), Node("topic", "shared")
    first, second = (client.receiver("news", f"S|volatile{number}", node) for number in (1, 2))
    client.send("topic://news", "kept")
    first.close()
    assert second.one().body == "kept"
    second.close()
    assert client.receiver("news", "S|volatile3", node).drain() == []


def test_a_shared_durable_subscription_in_use_cannot_be_deleted(broker):
    member = Amqp(broker).receiver("news", "S|global", Node("topic", "shared", "global", durable=True))
    assert unsubscribe(Amqp(broker), "S|global") == ("news", "amqp:resource-locked")
    Amqp(broker).send("topic://news", "kept")
    assert member.one().body == "kept"
    leave(member)
    assert unsubscribe(Amqp(broker), "S|global") == ("news", None)


def test_the_second_connection_with_a_client_id_loses(broker):
    first, device = named(broker, "app"), Mqtt(broker, "app")
    second = Frames(broker, container="app", desired=symbol("sole-connection-for-container"))
    assert second.opened["properties"]["amqp:connection-establishment-failed"] is True
    condition, _, info = second.expect("close")["error"].value
    assert (condition, info) == ("amqp:invalid-field", {"invalid-field": "container-id"})
    device.publish("$queue/q", "both live")
    assert first.receiver("q").one().body == b"both live"
    first.close()
    named(broker, "app").send("q", "free again")
