"""What comes again, in which order, how it is flagged, and where it ends."""

import time

import pytest
from harness import Amqp, until

from .driver import ALWAYS, CLIENT_ACKNOWLEDGE, TRANSACTED, fill, take_all, url


def flags(messages):
    return [(each.body, each.redelivered) for each in messages]


def receive(client, count):
    return [client.receive() for _ in range(count)]


def test_a_listener_that_throws_once_keeps_its_group_in_order(jms, broker):
    fill(broker, "q", "12345678", lambda body: "g")
    jms.fail("3")
    jms.connect(url(broker)).consume("q").listen()
    jms.until_handled(8)
    assert jms.handled == list("12345678")


def test_a_listener_that_threw_sees_the_repeat_flagged(jms, broker):
    fill(broker, "q", ["a"])
    jms.fail("a")
    jms.connect(url(broker)).consume("q").listen()
    jms.until_handled(1)
    assert flags(jms.tries) == [("a", False), ("a", True)]


def test_a_group_goes_on_only_after_its_poison_is_a_dead_letter(jms, start):
    broker = start("[queue_defaults]\nmax_deliveries = 3")
    fill(broker, "q", "12345", lambda body: "g")
    jms.fail("3", ALWAYS)
    jms.connect(url(broker)).consume("q").listen()
    jms.until_handled(4)
    # The first release is free.
    assert "".join(each.body for each in jms.tries) == "12333345"
    broker.until_queue("q.dlq", ready=1)
    assert take_all(broker, "q.dlq") == ["3"]


def test_what_a_closed_session_had_not_acknowledged_keeps_its_place(jms, broker):
    fill(broker, "q", "ab")
    first = jms.connect(url(broker), CLIENT_ACKNOWLEDGE).consume("q")
    assert first.receive().body == "a"
    first.do("close-session")
    again = receive(jms.connect(url(broker)).consume("q"), 2)
    assert [each.body for each in again] == ["a", "b"] and again[0].redelivered


def test_what_was_only_prefetched_is_not_flagged_after_its_consumer_is_closed(jms, broker):
    fill(broker, "q", "abcd")
    first = jms.connect(url(broker)).consume("q")
    assert first.receive().body == "a"
    broker.until_queue("q", ready=0, in_flight=3)
    first.do("close-consumer")
    assert flags(receive(jms.connect(url(broker)).consume("q"), 3)) == [(body, False) for body in "bcd"]


def hold_three(jms, broker):
    fill(broker, "q", "abc")
    holder = jms.connect(url(broker), CLIENT_ACKNOWLEDGE).consume("q")
    assert flags(receive(holder, 3)) == [(body, False) for body in "abc"]


def test_repeats_are_flagged_after_a_crash(jms, broker):
    hold_three(jms, broker)
    broker.crash_and_restart()
    assert flags(receive(jms.connect(url(broker)).consume("q"), 3)) == [(body, True) for body in "abc"]


def test_repeats_are_flagged_after_a_failover(jms, cluster):
    leader, *followers = cluster.roles()
    hold_three(jms, leader)
    leader.kill()
    successor = cluster.until_led(*followers)
    assert flags(receive(jms.connect(url(successor)).consume("q"), 3)) == [(body, True) for body in "abc"]


def test_rollbacks_do_not_count_against_what_was_only_prefetched(jms, start):
    broker = start('[queue_defaults]\nmax_deliveries = 20\nretry_delay = "1ms"\nretry_max_delay = "10ms"')
    innocent = list("abcde")
    Amqp(broker).send("q", "bad", priority=9)
    fill(broker, "q", innocent)
    # The client sorts what it has prefetched, so the others are in its buffer at every rollback.
    worker = jms.connect(url(broker) + "?jms.localMessagePriority=true", TRANSACTED).consume("q")

    def until_all_are_prefetched():
        broker.until_queue("q", in_flight=1 + len(innocent))
        # The answer to this comes behind the deliveries.
        worker.commit()

    for _ in range(15):
        until_all_are_prefetched()
        assert worker.receive().body == "bad"
        worker.roll_back()
    until_all_are_prefetched()
    assert sorted(flags(receive(worker, 6))) == sorted([("bad", True), *((body, False) for body in innocent)])
    worker.commit()
    assert take_all(broker, "q.dlq") == []


def test_only_the_bad_message_of_a_batch_becomes_a_dead_letter(jms, start):
    # With the defaults, the last attempt would come after minutes.
    broker = start('[queue_defaults]\nmax_deliveries = 3\nretry_delay = "10ms"')
    fill(broker, "q", ["a", "b", "c", "d", "bad"], lambda body: body)
    worker, committed = jms.connect(url(broker), TRANSACTED).consume("q"), []

    def work_on_a_batch():
        batch = []
        while len(batch) < 5 and (message := worker.poll(0.5)):
            batch.append(message.body)
        if "bad" in batch:
            worker.roll_back()
        else:
            worker.commit()
            committed.extend(batch)
        return len(committed) + (broker.queue("q.dlq") or {}).get("ready", 0) >= 5

    until(work_on_a_batch, "the end of every message")
    assert (sorted(committed), take_all(broker, "q.dlq")) == (list("abcd"), ["bad"])


def roll_back_poison(broker, subscriber):
    """When each attempt came, up to the arrival of the next message of the poison's group."""
    fill(broker, "topic://events", ["bad", "good"], lambda body: "g")
    times = []
    while subscriber.receive().body == "bad":
        times.append(time.monotonic())
        assert len(times) <= 20, "it comes again for ever"
        subscriber.roll_back()
    subscriber.commit()
    return times


@pytest.mark.parametrize(
    "table", ["[queue_defaults]", '[[queues]]\nname = "$subscription/app/audit"'], ids=["defaults", "by-name"]
)
def test_a_durable_subscription_retries_with_delays_and_has_dead_letters(jms, start, table):
    broker = start(f"{table}\nmax_deliveries = 3")
    subscriber = jms.connect(url(broker) + "?jms.clientID=app", TRANSACTED).do("subscribe", "events", "audit")
    times = roll_back_poison(broker, subscriber)
    assert len(times) == 3
    assert times[2] - times[1] > 0.9
    broker.until_queue("audit.dlq", ready=1)
    assert take_all(broker, "audit.dlq") == ["bad"]


def test_a_shared_subscription_takes_the_settings_under_its_name(jms, start):
    name = "$subscription/audit"
    broker = start(f'[[queues]]\nname = "{name}"\nmax_deliveries = 2\ndead_letter = "failures"')
    subscriber = jms.connect(url(broker), TRANSACTED).do("share", "events", "audit")
    assert [each["name"] for each in broker.items("queues")].count(name) == 1
    assert len(roll_back_poison(broker, subscriber)) == 2
    broker.until_queue("failures", ready=1)
    assert take_all(broker, "failures") == ["bad"]


def test_only_the_bad_message_of_a_session_that_closes_on_it_becomes_a_dead_letter(jms, start):
    broker, done = start('[queue_defaults]\nmax_deliveries = 3\nretry_delay = "10ms"'), []
    fill(broker, "q", ["a", "b", "bad"])

    def work_on_a_batch():
        worker, batch = jms.connect(url(broker), CLIENT_ACKNOWLEDGE).consume("q"), []
        while len(batch) < 3 and (message := worker.poll(0.3)):
            batch.append(message.body)
        if batch and "bad" not in batch:
            worker.do("acknowledge")
            done.extend(batch)
        worker.do("close-session")
        return len(done) + (broker.queue("q.dlq") or {}).get("ready", 0) >= 3

    until(work_on_a_batch, "the end of every message")
    assert (sorted(done), take_all(broker, "q.dlq")) == (["a", "b"], ["bad"])
