"""Every failure ends somewhere, takes no other message with it, and a repeat is flagged."""

import pytest
from harness import Amqp, Mqtt, Tcp, until
from harness.amqp_jms import Node, Transaction, bodies, named
from proton import Condition, Delivery, symbol
from proton.reactor import Selector

QUICK = '[queue_defaults]\nmax_deliveries = 3\nretry_delay = "1ms"\n'
SLOW = '[queue_defaults]\nretry_delay = "1h"\nretry_max_delay = "1h"\n'


def dead_letters(broker, name="q.dlq"):
    return [each["body"] for each in broker.items(f"queues/{name}/messages")]


def test_a_message_that_is_always_released_is_a_dead_letter_before_its_group_goes_on(start):
    broker, tries = start(QUICK), ""
    Tcp(broker).send_all("q", [{"body": body, "group": "g"} for body in "12345"])
    receiver = Amqp(broker).receiver("q")
    receiver.link.flow(1000)
    while not tries.endswith("4"):
        received = receiver.one()
        tries += (received.release() if received.body == "3" else received.accept()).body
    assert (tries, dead_letters(broker)) == ("1233334", ["3"])


def test_the_first_retry_comes_at_once_and_the_second_waits(start):
    broker = start(SLOW)
    consumer = Tcp(broker)
    consumer.send("q", "a", group="g")
    consumer.settle(consumer.subscribe("q").one(), "retry")
    consumer.settle(consumer.one(), "retry")
    [lane] = broker.items("queues/q/groups")
    assert (lane["waiting_for"], lane["failures"]) == ("retry", 2)


def test_what_a_closing_consumer_has_failed_keeps_its_place(start):
    client = Amqp(start(SLOW))
    for body in "ab":
        client.send("q", body)
    receiver = client.receiver("q")
    receiver.take(2)[0].fail()
    receiver.close()
    assert bodies(client.receiver("q").drain()) == ["a", "b"]


def hold_three(broker):
    Tcp(broker).send_all("q", [{"body": str(number)} for number in range(1000)])
    assert [each.message.delivery_count for each in Amqp(broker).receiver("q").take(3)] == [0, 0, 0]


def assert_flagged(broker):
    counts = [each.message.delivery_count for each in Amqp(broker).receiver("q").take(1000)]
    assert counts[:3] == [1, 1, 1] and sum(counts) < 100


def test_repeats_are_flagged_after_a_crash(broker):
    hold_three(broker)
    assert_flagged(broker.crash_and_restart())


def test_repeats_are_flagged_after_a_failover(cluster):
    leader, *followers = cluster.roles()
    hold_three(leader)
    leader.kill()
    assert_flagged(cluster.until_led(*followers))


def test_a_clean_stop_flags_only_what_was_held(broker):
    hold_three(broker)
    broker.stop()
    assert [each.message.delivery_count for each in Amqp(broker.start()).receiver("q").take(5)] == [1, 1, 1, 0, 0]


def test_only_the_bad_message_of_a_batch_becomes_a_dead_letter(start):
    broker, committed = start(QUICK), []
    client = Amqp(broker)
    for body in ["a", "b", "bad", "c", "d"]:
        client.send("q", body, group_id=body)
    receiver = client.receiver("q")
    batch = receiver.take(5)
    while len(committed) < 4 or not broker.queue("q.dlq"):
        transaction = Transaction(client)
        for received in batch:
            transaction.accept(received)
        if "bad" in bodies(batch):
            transaction.roll_back()
        else:
            transaction.commit()
            committed += bodies(batch)
        batch = receiver.drain(5)
    assert (sorted(committed), dead_letters(broker)) == (list("abcd"), ["bad"])


def roll_back_once(receiver):
    transaction, received = Transaction(receiver.client), receiver.one()
    transaction.accept(received)
    transaction.roll_back()
    return received.body


def durable_subscriber(broker, *capabilities):
    receiver = named(broker, "app").receiver("events", "audit", Node("topic", *capabilities, durable=True))
    Tcp(broker).send_all("topic://events", [{"body": body, "group": "g"} for body in ("bad", "good")])
    return receiver


def test_a_durable_subscription_retries_with_delays_while_other_messages_arrive(start):
    broker = start(SLOW)
    receiver = durable_subscriber(broker)
    assert [roll_back_once(receiver), roll_back_once(receiver)] == ["bad", "bad"]
    Tcp(broker).send("topic://events", "other")
    assert bodies(receiver.drain()) == ["other"]


def test_a_durable_subscription_has_dead_letters(start):
    broker = start(QUICK)
    receiver = durable_subscriber(broker)
    assert [roll_back_once(receiver) for _ in range(4)] == ["bad", "bad", "bad", "good"]
    assert dead_letters(broker, "audit.dlq") == ["bad"]


@pytest.mark.parametrize("by", ["file", "pattern", "api"])
@pytest.mark.parametrize(
    ("name", "capabilities"), [("$subscription/audit", ["shared", "global"]), ("$subscription/app/audit", [])]
)
def test_a_subscription_takes_the_settings_under_its_name(start, name, capabilities, by):
    entry = '[[queues]]\nname = "{}"\nmax_deliveries = 1\ndead_letter = "failures.dlq"'
    broker = start({"file": entry.format(name), "pattern": entry.format("$subscription/*"), "api": ""}[by])
    if by == "api":
        broker.api(f"queues/{name.replace('/', '%2F')}", "PUT", {"max_deliveries": 1, "dead_letter": "failures.dlq"})
        broker.crash_and_restart()
    receiver = durable_subscriber(broker, *capabilities)
    assert [each["name"] for each in broker.items("queues")].count(name) == 1
    assert [roll_back_once(receiver), receiver.one().body] == ["bad", "good"]
    assert dead_letters(broker, "failures.dlq") == ["bad"]


def test_each_key_comes_from_the_closest_entry_that_has_it(start):
    entries = {"billing.*": 'max_deliveries = 3\nttl = "1h"', "*": "max_deliveries = 2", "billing.eu": 'ttl = "2h"'}
    broker = start("".join(f'[[queues]]\nname = "{name}"\n{keys}\n' for name, keys in entries.items()))
    names = ["other", "billing.us", "billing.eu", "billing.us.dlq"]
    for name in names:
        Tcp(broker).send(name, "")
    other, us, eu, dead = (broker.api(f"queues/{name}/settings") for name in names)
    assert [each["max_deliveries"] for each in (other, us, eu)] == [2, 3, 3]
    assert dead["ttl"] == other["ttl"] != us["ttl"] != eu["ttl"]
    assert sorted(each["name"] for each in broker.items("queues")) == sorted(names)


def test_a_dead_letter_keeps_all_that_its_consumers_said(broker):
    client = Amqp(broker)
    client.send("q", "a")
    receiver = client.receiver("q")
    receiver.one().fail({symbol("x-opt-tried-by"): "worker 1"})
    again = receiver.one()
    assert again.annotation("x-opt-tried-by") == "worker 1"
    again.delivery.local.condition = Condition("app:no-account", "no such account", {symbol("account"): 7})
    again.reject()
    client.sync()
    broker.until_queue("q.dlq", ready=1)
    client.send("flush", "")
    [shown] = broker.crash_and_restart().items("queues/q.dlq/messages")
    dead = Amqp(broker).receiver("q.dlq").one()
    expected = ["rejected", "app:no-account", "no such account", {"account": 7}]
    parts = ["reason", "condition", "description", "details"]
    assert [dead.annotation(f"x-opt-dead-{part}") for part in parts] == expected
    assert [shown[f"dead_{part}"] for part in parts] == expected
    assert dead.annotation("x-opt-tried-by") == "worker 1"


def test_a_description_from_tcp_reaches_an_mqtt_reader_of_dead_letters(broker):
    consumer = Tcp(broker)
    consumer.send("q", "a")
    consumer.do("reject", tag=consumer.subscribe("q").one()["tag"], description="no such account")
    dead = Mqtt(broker).subscribe("$queue/q.dlq").one()
    assert ("dead-description", "no such account") in dead.properties.UserProperty


@pytest.mark.parametrize("group", [None, "g"])
def test_what_is_undeliverable_here_goes_to_the_other_worker_and_is_dead_when_nobody_is_left(broker, group):
    client = Amqp(broker)
    client.send("q", "a", group_id=group)
    first, second = client.receiver("q"), client.receiver("q")
    first.one().settle(Delivery.MODIFIED, undeliverable=True)
    assert (first.drain(), broker.queue("q.dlq")) == ([], None)
    second.one().settle(Delivery.MODIFIED, undeliverable=True)
    client.sync()
    assert until(lambda: broker.queue("q.dlq") and dead_letters(broker), "the dead letter") == ["a"]


def collect(receiver, count):
    """A batch worker that insists on its batch, and asks for no more than that."""
    transaction, batch = Transaction(receiver.client), []
    for _ in range(count):
        batch.append(receiver.one())
        transaction.accept(batch[-1])
    return transaction, bodies(batch)


def one_group(broker):
    Tcp(broker).send_all("q", [{"body": body, "group": "g"} for body in "abcdef"])
    return Amqp(broker).receiver("q")


def test_a_batch_of_one_group_fills_again_after_each_rollback(broker):
    receiver = one_group(broker)
    for ending in ("roll_back", "roll_back", "commit"):
        transaction, batch = collect(receiver, 3)
        assert batch == list("abc")
        getattr(transaction, ending)()
    assert receiver.one().body == "d"


def test_a_batch_that_begins_with_a_later_message_is_refused_by_name(broker):
    receiver = one_group(broker)
    transaction, _ = collect(receiver, 2)
    prefetched = receiver.one()
    transaction.roll_back()
    Transaction(receiver.client).accept(prefetched)
    receiver.link.flow(1)
    receiver.client.wait(lambda: receiver.link.remote_condition)
    assert "overtake" in receiver.link.remote_condition.description
    assert bodies(Amqp(broker).receiver("q").accept(6)) == list("abcdef")


def test_once_the_bad_message_is_found_the_others_come_together(start):
    client = Amqp(start(SLOW))
    for body in ["bad", "a", "b", "c"]:
        client.send("q", body)
    receiver = client.receiver("q")
    for count in (4, 4, 1, 1):
        transaction, batch = collect(receiver, count)
        assert batch[0] == "bad"
        transaction.roll_back()
    assert bodies(receiver.drain()) == list("abc")


def test_a_transaction_over_two_queues_charges_only_the_bad_message(start):
    broker = start('[queue_defaults]\nmax_deliveries = 2\nretry_delay = "2s"')
    client = Amqp(broker)
    client.send("a", "bad")
    client.send("b", "good")
    receivers, committed = [client.receiver(name) for name in "ab"], []

    def work():
        transaction, batch = Transaction(client), [each for receiver in receivers for each in receiver.drain()]
        for received in batch:
            transaction.accept(received)
        if transaction.discharge("bad" in bodies(batch)) is None and "bad" not in bodies(batch):
            committed.extend(bodies(batch))
        return committed and broker.queue("a.dlq")

    until(work, "the end of both messages")
    assert (committed, broker.queue("b.dlq")) == (["good"], None)


def test_a_subscription_that_ends_with_its_link_retries_in_order(broker):
    consumer = Tcp(broker).subscribe("topic://t", credit=1)
    consumer.send_all("topic://t", [{"body": body} for body in "ab"])
    for _ in range(3):
        assert (message := consumer.one())["body"] == "a"
        consumer.settle(message, "retry")


def test_what_is_declined_and_fits_no_selector_is_dead_also_when_it_was_on_disk(broker):
    Tcp(broker).send("q", "a", group="g")
    client = Amqp(broker.crash_and_restart())
    picky = client.receiver("q", options=Selector("wanted"))
    client.receiver("q").one().settle(Delivery.MODIFIED, undeliverable=True)
    assert picky.drain() == []
    broker.until_queue("q.dlq", ready=1)


def test_a_long_description_of_many_messages_stays_within_the_memory(start):
    broker = start('[limits]\nmemory = "16MiB"')
    Tcp(broker).send_all("q", [{"body": ""}] * 1000)
    tags = [each["tag"] for each in broker.post("queues/q/receive", max=1000)["messages"]]
    broker.post("queues/q/retry", tags=tags, description="x" * 30_000)
    assert broker.api("overview")["memory_bytes"] < 2 << 20
