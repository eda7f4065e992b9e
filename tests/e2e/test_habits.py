"""What programs for ActiveMQ and Artemis expect, in the protocols other than OpenWire."""

import json
import time

import pytest
from harness import Amqp, Mqtt, Tcp, lanemq
from harness.openwire import openwire_listener
from harness.stomp import Stomp, stomp_listener
from proton import symbol
from proton.reactor import LinkOption
from proton.utils import LinkDetached


@pytest.fixture
def broker(start):
    return start(stomp_listener())


def bodies(received):
    return [each.body for each in received]


def test_a_subscriber_sees_topics_in_its_own_spelling(broker):
    client, device = Amqp(broker), Mqtt(broker)
    dotted, slashed = client.receiver("topic://plant.*.>"), client.receiver("topic://plant/#")
    device.subscribe("#")
    device.publish("plant.eu.7", "one level")
    device.publish("plant/eu/7", "three")
    assert [each.message.address for each in dotted.drain()] == ["topic://plant.eu.7"]
    assert [each.message.address for each in slashed.drain()] == ["topic://plant/eu/7"]
    client.send("topic://plant.us.1", "x")
    client.send("topic://plant/v1.2", "x")
    assert [each.topic for each in device.take(4)] == ["plant.eu.7", "plant/eu/7", "plant/us/1", "plant/v1.2"]
    with pytest.raises(LinkDetached, match="wildcard"):
        client.sender("topic://plant.*")


def test_a_reply_reaches_an_mqtt_topic_with_a_dot(broker):
    device, server, script = Mqtt(broker), Amqp(broker), Stomp(broker).subscribe("/queue/b")
    device.subscribe("reply.7")
    for queue in "ab":
        device.publish(f"$queue/{queue}", "?", ResponseTopic="reply.7")
    server.send(server.receiver("a").one().message.reply_to, "amqp")
    script.send(script.one().headers["reply-to"], "stomp")
    assert [each.payload for each in device.take(2)] == [b"amqp", b"stomp"]


def test_rights_rules_and_topics_with_dots_cover_both_readings(start):
    broker = start("""
        topics = [{ match = "prices.eu", group = "europe" }, { match = "prices.us.{stock}", group = "{stock}" }]
        queues = [{ name = "q", topics = ["prices.eu", "prices.us.>"] }]
        users = [{ name = "anonymous", send = ["topic://#"], receive = ["queue://q"], deny = ["topic://secret.x"] }]
        auth.anonymous = true
    """)
    client, device = Amqp(broker), Mqtt(broker)
    client.send("topic://prices.eu", "amqp")
    device.publish("prices.eu", "mqtt")
    client.send("topic://prices.us.IBM", "stock")
    assert sorted(each.message.group_id for each in client.receiver("q").accept(3)) == ["IBM", "europe", "europe"]
    with pytest.raises(LinkDetached, match="not allowed"):
        client.sender("topic://secret.x")
    assert "not allowed" in Tcp(broker).refusal("send", to="topic://secret.x", body="x")


def test_a_virtual_topic_feeds_its_queues_in_every_protocol_and_after_a_crash(broker):
    Amqp(broker).receiver("Consumer.A.VirtualTopic.Orders").close()
    Stomp(broker).subscribe("/queue/Consumer.B.VirtualTopic.>").disconnect()
    Mqtt(broker).subscribe("$queue/Consumer.C.VirtualTopic.Orders").close()
    broker.crash_and_restart()
    Amqp(broker).send("topic://VirtualTopic.Orders", "x")
    Mqtt(broker).publish("VirtualTopic/Orders", "y")
    assert [queue["ready"] for queue in broker.items("queues")] == [2, 2, 2]
    Amqp(broker).receiver("Consumer.A.VirtualTopic.Orders").one().reject().client.sync()
    Amqp(broker).send("topic://VirtualTopic.Orders.dlq", "no dead letter")
    broker.until_queue("Consumer.A.VirtualTopic.Orders.dlq", ready=1)


@pytest.mark.parametrize("name", ["Consumer.A.VirtualTopic.X", "VirtualTopic.X::mine"])
def test_the_name_of_a_queue_opens_no_topic(start, name):
    broker = start('users = [{ name = "anonymous", receive = ["queue://*"] }]\nauth.anonymous = true')
    with pytest.raises(LinkDetached, match='receiving from "VirtualTopic/X"'):
        Amqp(broker).receiver(name)


def test_a_qualified_name_is_a_queue_of_its_address(broker):
    client = Amqp(broker)
    for name in ["news.eu::a", "news.eu::b", "orders::orders"]:
        client.receiver(name).close()
    broker.crash_and_restart()
    client = Amqp(broker)
    client.send("topic://news.eu", "all")
    client.send("news.eu::b", "only b")
    client.send("orders", "plain")
    assert bodies(client.receiver("a").drain()) == ["all"]
    assert bodies(client.receiver("news.eu::b").drain()) == ["all", "only b"]
    assert bodies(client.receiver("orders::orders").drain()) == ["plain"]
    with pytest.raises(LinkDetached, match="other topics"):
        client.receiver("sports::a")

    broker.api("queues/a", "PUT", {})
    broker.api("queues/x%3A%3Ay", "PUT", {})
    broker.crash_and_restart()
    Amqp(broker).send("topic://news.eu", "not for a")
    Amqp(broker).send("x::y", "by its whole name")
    assert (broker.queue("a")["ready"], broker.queue("x::y")["ready"], broker.queue("y")) == (1, 1, None)


def test_a_composite_send_reaches_all_its_parts_or_none(start):
    broker = start(f'{stomp_listener()}[[queues]]\nname = "small"\nmax_messages = 1\nwhen_full = "reject"')
    client, device = Amqp(broker), Mqtt(broker).subscribe("t/1")
    client.send("a,small,topic://t.1", "x")
    assert device.one().payload == b"x"
    assert "full" in client.refusal("a,small", "y").description
    assert "full" in Stomp(broker).refusal("SEND", {"destination": "/queue/a,/queue/small"}, "z")
    client.send("/queues/a%2Csmall", "one name")
    assert {queue["name"]: queue["ready"] for queue in broker.items("queues")} == {"a": 1, "small": 1, "a,small": 1}


def test_the_parts_of_a_composite_source_share_its_credit_in_turn(broker):
    client = Amqp(broker)
    for name in "aaabbb":
        client.send(name, name)
    receiver = client.receiver("a,b")
    assert bodies(receiver.accept(4)) == list("abab")
    assert sum(queue["ready"] for queue in broker.items("queues")) == 2
    assert sorted(bodies(receiver.drain())) == ["a", "b"]
    broker.api("queues/a", "DELETE")
    client.wait(lambda: receiver.link.remote_condition)
    assert "deleted" in receiver.link.remote_condition.description
    broker.until_queue("b", consumers=0, ready=1)


def test_an_exclusive_consumer_takes_over_the_lanes_and_hands_them_on(broker):
    client = Amqp(broker)
    ordinary = client.receiver("q")
    client.send("q", "1", group_id="g")
    held = ordinary.one()
    script = Stomp(broker).subscribe("/queue/q", headers={"activemq.exclusive": "true"})
    standby = client.receiver("q?consumer.exclusive=true")
    client.send("q", "2", group_id="g")
    assert [each["standby"] for each in broker.items("queues/q/consumers")] == [True, False, True]
    held.accept()
    assert ordinary.drain() == standby.drain() == []
    assert script.one().body == b"2"
    script.disconnect()
    assert bodies(standby.drain()) == ["2"]


class WithPriority(LinkOption):
    def apply(self, link):
        link.properties = {symbol("priority"): 5}


@pytest.mark.parametrize(("address", "options"), [("q?consumer.priority=5", None), ("q", WithPriority())])
@pytest.mark.parametrize("groups", [[None] * 5, list("abcde")], ids=["ungrouped", "grouped"])
def test_a_lower_priority_gets_only_what_the_higher_cannot_take(broker, address, options, groups):
    client = Amqp(broker)
    low, high = client.receiver("q"), client.receiver(address, options=options)
    low.link.flow(10)
    high.link.flow(3)
    client.sync()
    for number, group in enumerate(groups):
        client.send("q", number, group_id=group)
    assert (bodies(high.take(3)), bodies(low.take(2))) == ([0, 1, 2], [3, 4])


def test_an_unknown_option_is_refused_by_name(broker):
    with pytest.raises(LinkDetached, match="does not have options"):
        Amqp(broker).receiver("q?consumer.retroactive=true")


def test_properties_put_a_message_off_and_give_it_a_group(broker):
    client, device, later = Amqp(broker), Mqtt(broker), int(time.time() * 1000) + 600_000
    for name, value in [("AMQ_SCHEDULED_DELAY", 600_000), ("_AMQ_SCHED_DELIVERY", later)]:
        client.send("q", "later", properties={name: value})
        device.publish("$queue/q", "later", UserProperty=[(name, str(value))])
    client.send("q", "now", properties={"_AMQ_GROUP_ID": "g"})
    device.publish("$queue/q", "now", UserProperty=[("_AMQ_GROUP_ID", "g")])
    broker.until_queue("q", delayed=4, ready=2)
    assert broker.api("queues/q/groups/g")["ready"] == 2
    assert "AMQ_SCHEDULED_CRON" in client.refusal("q", "x", properties={"AMQ_SCHEDULED_CRON": "0 * * * *"}).description


@pytest.mark.parametrize("durable", [[], ["--durable"]])
def test_the_benchmark_speaks_openwire(start, durable):
    url = f"openwire://localhost:{start(openwire_listener()).port('openwire')}"
    report = lanemq("bench", "--url", url, "--groups", 10, "--consumers", 2, "--count", 3000, "--json", *durable)
    assert json.loads(report.stdout)["messages"] == 3000
