"""Order, priority, ownership, time and duplicates, as clients see them."""

import time
from pathlib import Path

import pytest
from harness import Amqp, Mqtt, Tcp, until


def bodies(received):
    return [one.body for one in received]


def is_idle(broker):
    """Whether it takes no processor time for a while."""

    def ticks():
        return Path(f"/proc/{broker.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]

    before = ticks()
    time.sleep(0.2)
    return ticks() == before


@pytest.mark.parametrize("restart", [False, True])
def test_an_alarm_pulls_its_lane_forward(broker, restart):
    sent = [("b1", 5), ("a1", 1), ("b2", 5), ("a2", 9), ("a3", 1)]
    Tcp(broker).send_all("q", ({"body": body, "group": body[0], "priority": level} for body, level in sent))
    if restart:
        broker.crash_and_restart()
    worker = Tcp(broker).subscribe("q", credit=1)
    assert [each["body"] for each in worker.take(5, ack=True)] == ["a1", "a2", "b1", "b2", "a3"]


@pytest.mark.parametrize("restart", [False, True], ids=["in-memory", "on-disk"])
def test_a_long_stuck_lane_holds_up_nobody(broker, restart):
    Tcp(broker).send_all("q", ({"body": "hot", "group": "hot", "durable": restart} for _ in range(50_001)))
    if restart:
        broker.crash_and_restart()
    stuck = Amqp(broker).receiver("q")
    stuck.one()
    Tcp(broker).send_all("q", [{"body": "cold", "group": "cold"}, {"body": "loose"}])
    other = Amqp(broker).receiver("q")
    assert bodies(other.take(2)) == ["cold", "loose"] and other.drain() == []
    other.link.flow(10)
    other.client.sync()
    until(lambda: is_idle(broker), "the broker to idle")
    assert (broker.queue("q")["ready"], broker.queue("q")["in_flight"]) == (50_000, 3)


def test_a_balanced_queue_hands_over_only_settled_lanes(start):
    broker = start('[queue_defaults]\naffinity = "balanced"')
    producer, first, second = Tcp(broker), Amqp(broker).receiver("q"), Amqp(broker).receiver("q")

    def send_to_all(round_name):
        producer.send_all("q", ({"body": round_name, "group": f"g{group}"} for group in range(20)))

    send_to_all("old")
    held, *others = first.take(20)
    for received in others:
        received.accept()
    first.client.sync()
    send_to_all("new")
    gained = second.drain()
    assert len(gained) == 19 and all(received.annotation("x-opt-group-first") for received in gained)
    assert held.message.group_id not in [received.message.group_id for received in gained]
    held.accept()
    first.client.sync()
    last = second.one()
    assert last.message.group_id == held.message.group_id and last.annotation("x-opt-group-first")


def test_a_starved_priority_gets_one_delivery_in_ten(start):
    broker = start('[queue_defaults]\nmax_wait = "1ms"')
    producer = Tcp(broker)
    producer.send_all("q", [{"body": "low", "priority": 0}] * 50 + [{"body": "high", "priority": 9}] * 300)
    consumer = Amqp(broker).receiver("q")
    taken = [consumer.one().accept().body for _ in range(200)]
    assert taken[0] == "high" and 1 <= taken.count("low") <= 20


def test_a_message_expires_wherever_it_stands(broker):
    times = [("kept", 60_000, 4), ("gone", 100, 1), ("gone", 100, 9)]
    Tcp(broker).send_all("q", ({"body": body, "ttl_ms": ttl, "priority": level} for body, ttl, level in times))
    broker.until_queue("q", ready=1)
    [kept] = Amqp(broker).receiver("q").drain()
    assert kept.body == "kept" and kept.message.ttl < 59.91


def test_a_delayed_message_joins_its_lane_when_due_even_after_a_crash(broker):
    sent_at = time.time()
    Mqtt(broker).publish("$queue/q", "later", UserProperty=[("group-id", "g"), ("delay-ms", "2000")])
    Tcp(broker).send("q", "now", group="g")
    messages = Tcp(broker.crash_and_restart()).subscribe("q").take(2, ack=True)
    assert [(message["body"], message["group_seq"]) for message in messages] == [("now", 1), ("later", 2)]
    assert time.time() - sent_at > 1.99


def test_a_dedup_id_holds_across_protocols_and_crashes(broker):
    Tcp(broker).send("q", "original", dedup_id="once")
    consumer = Tcp(broker).subscribe("q")
    consumer.settle(consumer.one())
    broker.crash_and_restart()
    Amqp(broker).send("q", "repeat", properties={"_AMQ_DUPL_ID": "once"})
    Mqtt(broker).publish("$queue/q", "repeat", UserProperty=[("dedup-id", "once")])
    Tcp(broker).send("q", "another", dedup_id="twice")
    assert bodies(Amqp(broker).receiver("q").drain()) == ["another"]


def test_numbers_go_on_after_a_crash_though_the_lane_was_empty(broker):
    client = Tcp(broker).subscribe("q")
    client.send("q", "", group="g")
    client.settle(before := client.one())
    client = Tcp(broker.crash_and_restart()).subscribe("q")
    client.send("q", "", group="g")
    after = client.one()
    assert after["seq"] > before["seq"] and (before["group_seq"], after["group_seq"]) == (1, 2)


def test_queue_settings_shape_what_arrives(start):
    broker = start("""
        [[queues]]
        name = "prices"
        last_value = true
        [[queues]]
        name = "fifo"
        auto_group = "queue"
        stamp_groups = false
        [[queues]]
        name = "strict"
        require_group = true
    """)
    client = Amqp(broker)
    for body in ["a1", "b1", "a2"]:
        client.send("prices", body, group_id=body[0])
        client.send("fifo", body, priority=int(body[1]))
    assert broker.queue("prices")["ready"] == 2
    assert sorted(bodies(client.receiver("prices").accept(2))) == ["a2", "b1"]
    fifo = client.receiver("fifo").accept(3)
    assert [(one.body, one.message.group_id) for one in fifo] == [("a1", None), ("b1", None), ("a2", None)]
    assert "requires a group" in client.refusal("strict", "loose").description
