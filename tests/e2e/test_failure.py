"""Retries, poison, dead letters and parking, as clients see them."""

import time

import pytest
from harness import Amqp, Mqtt, Tcp
from proton import Delivery, Message, symbol, timestamp


def fill(client, *names, **fields):
    """Each name is a body, and its first letter the group."""
    client.send_all("q", [Message(name, group_id=name[0], durable=True, **fields) for name in names])


def bodies(received):
    return [one.body for one in received]


def test_a_retry_holds_its_own_lane_and_no_other(start):
    broker = start('[queue_defaults]\nretry_delay = "2s"')
    client = Amqp(broker)
    fill(client, *(f"{group}{number}" for group in "ab" for number in range(5)))
    consumer = client.receiver("q")
    a0, b0 = consumer.take(2)
    a0.fail()
    a0, failed_at = consumer.one(), time.time()
    a0.fail()
    b0.accept()
    assert bodies(consumer.accept(4)) == ["b1", "b2", "b3", "b4"]

    again = consumer.one()
    assert (again.body, again.message.delivery_count) == ("a0", 2) and time.time() - failed_at > 1.99
    assert consumer.drain() == []
    again.accept()
    assert [consumer.one().accept().body for _ in range(4)] == ["a1", "a2", "a3", "a4"]


def test_the_time_that_an_outcome_names_survives_a_crash(broker):
    client = Amqp(broker)
    fill(client, "a0", "a1", "c0", "c1")
    due = time.time() + 3
    annotations = {symbol("x-opt-delivery-time"): timestamp(int(due * 1000))}
    a0, c0 = client.receiver("q").take(2)
    a0.fail(annotations)
    c0.settle(Delivery.MODIFIED, annotations=annotations)
    client.sync()
    fill(client, "b0", priority=9)

    consumer = Amqp(broker.crash_and_restart()).receiver("q")
    assert consumer.one().body == "b0"
    arrived = []
    for _ in range(4):
        one = consumer.one().accept()
        assert time.time() > due - 0.01
        arrived.append((one.body, one.message.delivery_count))
    assert sorted((body for body, _ in arrived), key=lambda body: body[0]) == ["a0", "a1", "c0", "c1"]
    assert ("a0", 1) in arrived
    assert consumer.drain() == []


def test_a_message_that_keeps_failing_is_dead_lettered_without_its_expiry(start):
    broker = start('[queue_defaults]\nretry_delay = "1ms"\nmax_deliveries = 3')
    client = Amqp(broker)
    fill(client, "a0", "a1", ttl=600, expiry_time=time.time() + 600)
    consumer = client.receiver("q")
    assert [consumer.one().fail().message.delivery_count for _ in range(3)] == [0, 1, 2]
    assert consumer.one().body == "a1"

    dead = Amqp(broker).receiver("q.dlq").one()
    assert (dead.body, dead.message.group_id, dead.message.ttl, dead.message.expiry_time) == ("a0", "a", 0, 0)
    assert (dead.annotation("x-opt-dead-reason"), dead.annotation("x-opt-dead-source")) == ("max-deliveries", "q")


def test_poison_that_kills_its_consumers_takes_no_other_message_with_it(start):
    broker = start("[queue_defaults]\nmax_deliveries = 5")
    fill(Amqp(broker), "a-poison", "a1", "a2", "b0", "b1")
    handled = []
    for _ in range(5):
        worker = Tcp(broker).subscribe("q")
        while (message := worker.one())["body"] != "a-poison":
            handled.append(message["body"])
            worker.settle(message)
        worker.close()
        broker.until_queue("q", consumers=0)
    handled += [message["body"] for message in Tcp(broker).subscribe("q").take(4 - len(handled), ack=True)]
    assert sorted(handled, key=lambda body: body[0]) == ["a1", "a2", "b0", "b1"]
    assert bodies(Amqp(broker).receiver("q.dlq").drain()) == ["a-poison"]


@pytest.mark.parametrize(("action", "expected"), [("replay", ["a1", "a2", "a3"]), ("resume", ["a2", "a3"])])
def test_a_parked_group_waits_for_the_operator_across_a_crash(start, action, expected):
    broker = start('[queue_defaults]\non_dead_letter = "park"\ngroup_in_flight = 1')
    client = Amqp(broker)
    fill(client, "a1", "a2", "a3")
    client.receiver("q").one().reject()
    client.sync()
    fill(client, "b1")

    consumer = Amqp(broker.crash_and_restart()).receiver("q")
    assert bodies(consumer.drain()) == ["b1"] and broker.api("queues/q/groups/a")["parked"]
    assert broker.http(f"/api/v1/queues/q/groups/b/{action}", "POST")[0] == 409
    assert broker.http(f"/api/v1/queues/q/groups/a/{action}", "POST")[0] == 200
    assert [consumer.one().accept().body for _ in expected] == expected
    assert broker.queue("q.dlq")["ready"] == (action == "resume")


def test_a_consumer_that_settles_nothing_loses_its_lanes(start):
    broker = start('[queue_defaults]\nack_timeout = "500ms"')
    fill(Amqp(broker), "a0", "a1")
    stuck = Tcp(broker).subscribe("q")
    late = stuck.one()
    heir = Tcp(broker).subscribe("q")
    assert [(message["body"], message["delivery_count"]) for message in heir.take(2, ack=True)] == [
        ("a0", 1),
        ("a1", 0),
    ]
    assert "ack_timeout" in stuck.error()
    assert "no unsettled message" in stuck.refusal("ack", tag=late["tag"])


def test_an_expired_message_can_be_dead_lettered(start):
    broker = start("[queue_defaults]\ndead_letter_expired = true")
    Tcp(broker).send("q", "late", ttl_ms=1, group="g")
    told = dict(Mqtt(broker).subscribe("$queue/q.dlq").one().properties.UserProperty)
    assert (told["dead-reason"], told["group-id"], told["source"]) == ("expired", "g", "q")
