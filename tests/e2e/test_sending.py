"""What a sender was told is true, whatever its clock or the broker's says."""

import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import Amqp, Mqtt, Tcp, preloading, until
from harness.amqp_jms import Transaction, bodies
from proton import ProtonException, symbol

CENTURIES_MS = 300 * 365 * 86_400_000


def test_a_commit_after_the_ack_timeout_rolls_back(start):
    broker = start('[[queues]]\nname = "in"\nack_timeout = "100ms"')
    client = Amqp(broker)
    client.send("in", "job")
    receiver, transaction = client.receiver("in"), Transaction(client)
    job = receiver.one()
    broker.until_queue("in", ready=1)
    # It leaves before the client has read that its link is gone.
    job.delivery.local.data = transaction.acceptance
    job.delivery.update(0x34)
    transaction.send("out", "result")
    assert transaction.discharge(False) == "amqp:transaction:rollback"
    assert (broker.queue("in")["ready"], client.receiver("out").drain()) == (1, [])


def test_a_transaction_with_work_in_it_times_out_and_an_empty_one_does_not(start):
    broker = start('[limits]\ntransaction_timeout = "1s"')
    client = Amqp(broker)
    client.send("in", "job")
    empty, busy = Transaction(client), Transaction(client)
    busy.accept(client.receiver("in").one())
    busy.send("out", "late")
    broker.until_queue("in", ready=1)
    assert busy.discharge(False) == "amqp:transaction:timeout"
    empty.commit()
    assert client.receiver("out").drain() == []


def commit_until_cut_off(client, name, has_stopped):
    committed = []
    with contextlib.suppress(ProtonException):
        for number in itertools.count():
            transaction = Transaction(client)
            transaction.send("q", f"{name} {number}")
            if transaction.discharge(False):
                break
            committed.append(f"{name} {number}")
            if has_stopped():
                break
    return committed


def stop_amid_commits(broker, nodes):
    def has_stopped():
        return broker.process.returncode is not None

    with ThreadPoolExecutor(len(nodes)) as pool:
        running = [pool.submit(commit_until_cut_off, Amqp(node), name, has_stopped) for name, node in enumerate(nodes)]
        until(lambda: (broker.queue("q") or {}).get("ready", 0) > 50, "some commits")
        broker.stop()
        return sorted(body for each in running for body in each.result())


def test_a_planned_stop_answers_every_commit_that_it_has_taken(broker):
    committed = stop_amid_commits(broker, [broker] * 8)
    assert sorted(each["body"] for each in broker.start().items("queues/q/messages")) == committed


def test_so_does_a_leader(plan):
    cluster = plan().form()
    leader, *followers = cluster.roles()
    committed = stop_amid_commits(leader, [leader, *followers] * 3)
    assert sorted(each["body"] for each in cluster.until_led(*followers).items("queues/q/messages")) == committed


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "restarted"])
def test_a_dead_letter_with_a_dedup_id_can_be_sent_back(broker, restarts):
    client, fields = Amqp(broker), {"properties": {"_AMQ_DUPL_ID": "k"}}
    client.send("q", "again", **fields)
    client.receiver("q").one().reject()
    client.send("q", "a duplicate", **fields)
    if restarts:
        broker.stop()
        client = Amqp(broker.start())
    receiver, transaction = client.receiver("q.dlq"), Transaction(client)
    transaction.accept(receiver.one())
    transaction.send("q", "again", **fields)
    transaction.commit()
    assert (bodies(client.receiver("q").drain()), receiver.drain()) == (["again"], [])


def test_a_dead_letter_that_was_taken_before_a_restart_can_be_sent_back_after_it(broker):
    client = Tcp(broker)
    client.send("q", "again", dedup_id="k")
    client.settle(client.subscribe("q").one(), "reject")
    client.settle(client.subscribe("q.dlq").one())
    for _ in range(2):
        Tcp(broker.crash_and_restart()).send("q", "again", dedup_id="k")
        assert broker.queue("q")["ready"] == 1


def test_a_message_that_is_passed_on_is_still_a_duplicate_where_it_came_from(broker):
    client, fields = Amqp(broker), {"properties": {"dedup-id": "k"}}
    client.send("in", "job", **fields)
    receiver, transaction = client.receiver("in"), Transaction(client)
    transaction.accept(receiver.one())
    transaction.send("out", "job", **fields)
    transaction.commit()
    client.send("in", "job", **fields)
    assert (receiver.drain(), broker.queue("out")["ready"]) == ([], 1)


def test_a_durable_message_is_no_duplicate_of_one_that_a_crash_can_lose(broker):
    client = Amqp(broker)
    for durable in (False, True):
        client.send("q", "once", durable=durable, properties={"dedup-id": "k"})
    assert broker.queue("q")["ready"] == 1
    assert bodies(Amqp(broker.crash_and_restart()).receiver("q").drain()) == ["once"]


def test_a_message_from_a_slow_clock_lives_from_its_arrival(broker):
    client, sent = Amqp(broker), time.time()
    client.send("q", "a", ttl=60, creation_time=sent - 300, expiry_time=sent - 240)
    [received] = client.receiver("q").drain()
    assert sent + 59 < received.message.expiry_time < time.time() + 61


@pytest.mark.parametrize("rule", ["", '[[topics]]\nmatch = "commands/#"\ndurable = true'], ids=["memory", "stored"])
def test_a_message_that_is_not_durable_waits_for_an_offline_device(start, rule):
    broker = start(rule)
    Mqtt(broker, "d7", version=3, clean=False).subscribe("commands/d7").close()
    until(lambda: not broker.items("sessions")[0]["connected"], "the device to be offline")
    Amqp(broker).send("topic://commands/d7", "reboot", durable=False)
    if rule:
        broker.crash_and_restart()
    assert Mqtt(broker, "d7", version=3, clean=False).one().payload == b"reboot"


def test_a_step_of_the_system_clock_fires_nothing(start, tmp_path):
    broker = start('[queue_defaults]\nretry_delay = "5m"', env=preloading("clock", tmp_path))
    Mqtt(broker, "d7", SessionExpiryInterval=600).subscribe("t").close()
    client = Tcp(broker)
    client.send("held", "a")
    held = client.subscribe("held").one()
    client.send("retried", "a", group="g")
    client.subscribe("retried")
    for _ in range(2):
        client.settle(client.one(), "retry")
    client.send("timed", "a", ttl_ms=600_000)
    client.send("delayed", "a", delay_ms=600_000)

    def assert_nothing_has_fired():
        Tcp(broker).send("flush", "")
        assert [each["client"] for each in broker.items("sessions")] == ["d7"]
        assert broker.items("queues/retried/groups")[0]["waiting_for"] == "retry"
        assert (broker.queue("timed")["ready"], broker.queue("delayed")["delayed"]) == (1, 1)

    (tmp_path / "step").symlink_to("3600")
    assert_nothing_has_fired()
    client.settle(held)
    # An absolute time means what the system's clock says now.
    Amqp(broker).send("absolute", "past", expiry_time=time.time() + 1800)
    assert Amqp(broker).receiver("absolute").drain() == []
    broker.crash_and_restart()
    assert_nothing_has_fired()


def test_amqp_priorities_above_nine_count_as_nine(broker):
    client = Amqp(broker)
    for priority in (8, 9, 255, 10):
        client.send("q", priority, priority=priority)
    assert bodies(client.receiver("q").drain()) == [9, 255, 10, 8]


def test_another_priority_or_a_delay_of_centuries_is_refused_by_name(broker):
    tcp, mqtt = Tcp(broker), Mqtt(broker)
    for priority in (10, -1, 1.5, "high"):
        assert "priority" in tcp.refusal("send", to="q", body="", priority=priority)
        assert mqtt.answer(mqtt.offer("$queue/q", UserProperty=[("priority", str(priority))])).is_failure
    assert "delay" in tcp.refusal("send", to="q", body="", delay_ms=CENTURIES_MS)
    assert mqtt.answer(mqtt.offer("$queue/q", UserProperty=[("delay-ms", str(CENTURIES_MS))])).is_failure
    refusal = Amqp(broker).refusal("q", "", annotations={symbol("x-opt-delivery-delay"): CENTURIES_MS})
    assert "delay" in refusal.description
    assert broker.api("overview")["messages"] == 0
