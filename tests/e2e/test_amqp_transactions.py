"""Local transactions over sends and acks."""

import contextlib
import itertools
import threading

import pytest
from harness import Amqp, until
from harness.amqp_frames import Frames, described, section, text
from harness.amqp_jms import Transaction, bodies
from proton import Delivery, ProtonException, symbol

ROLLBACK = "amqp:transaction:rollback"
NO_RETRY_DELAY = '[queue_defaults]\nretry_delay = "1ms"\n'


def declare(client):
    coordinator = client.sender(None, target=described(0x30))
    return coordinator, bytes(client.outcome(client.transfer(coordinator, section(0x77, described(0x31)))).value[0])


def commit(client, coordinator, number):
    return client.outcome(client.transfer(coordinator, section(0x77, described(0x32, number, False))))


def test_sends_take_their_places_at_commit(broker):
    client = Amqp(broker)
    receiver, transaction = client.receiver("a"), Transaction(client)
    assert transaction.send("a", "first sent", group_id="g").descriptor == 0x24
    client.send("a", "outside", group_id="g")
    assert [each.accept().body for each in receiver.drain()] == ["outside"]
    transaction.commit()
    assert receiver.one().body == "first sent"
    assert transaction.discharge(False) == "amqp:transaction:unknown-id"


@pytest.mark.parametrize("ending", ["rollback", "lost coordinator"])
def test_a_rollback_drops_the_sends_and_returns_the_acks_in_order(start, ending):
    client = Amqp(start(NO_RETRY_DELAY))
    for body in "abc":
        client.send("in", body, group_id="g")
    receiver, transaction = client.receiver("in"), Transaction(client)
    for _ in range(2):
        transaction.accept(receiver.one())
    transaction.send("out", "result")
    transaction.roll_back() if ending == "rollback" else transaction.coordinator.close()
    assert [(each.body, each.message.delivery_count) for each in receiver.accept(3)] == [("a", 1), ("b", 1), ("c", 0)]
    assert client.receiver("out").drain() == []


@pytest.mark.parametrize(("commits", "left"), [(True, ([], ["result"])), (False, (["job"], []))])
def test_a_crash_leaves_all_of_a_transaction_or_none(broker, commits, left):
    client = Amqp(broker)
    client.send("in", "job")
    receiver, transaction = client.receiver("in"), Transaction(client)
    transaction.accept(receiver.one())
    transaction.send("out", "result")
    if commits:
        transaction.commit()
    client = Amqp(broker.crash_and_restart())
    assert (bodies(client.receiver("in").drain()), bodies(client.receiver("out").drain())) == left


def test_a_crash_amid_commits_tears_none(broker):
    client, committed = Amqp(broker), []
    killer = threading.Thread(target=lambda: (until(lambda: len(committed) >= 10), broker.process.kill()))
    killer.start()
    with contextlib.suppress(ProtonException):
        for number in itertools.count():
            transaction = Transaction(client)
            for queue in "ab":
                transaction.send(queue, number)
            transaction.commit()
            committed.append(number)
    killer.join()
    client = Amqp(broker.crash_and_restart())
    first, second = (bodies(client.receiver(queue).drain()) for queue in "ab")
    assert first == second and first in (committed, [*committed, len(committed)])


def test_an_ack_keeps_its_lane_until_the_commit_even_without_its_link(broker):
    client = Amqp(broker)
    for body in "ab":
        client.send("in", body, group_id="g")
    receiver, transaction = client.receiver("in"), Transaction(client)
    transaction.accept(receiver.one())
    receiver.one()
    receiver.close()
    other = Amqp(broker).receiver("in")
    assert other.drain() == []
    transaction.commit()
    assert other.one().body == "b"


def test_an_unsettled_ack_is_settled_by_the_commit(broker):
    client = Amqp(broker)
    client.send("in", "job")
    receiver, transaction = client.receiver("in"), Transaction(client)
    transaction.accept(received := receiver.one(), settle=False)
    assert not received.delivery.settled
    transaction.commit()
    assert received.delivery.settled and received.delivery.remote_state == Delivery.ACCEPTED


def test_a_transaction_over_the_size_limit_can_only_roll_back(start):
    client = Amqp(start('[limits]\ntransaction_size = "4KiB"'))
    transaction = Transaction(client)
    assert transaction.send("a", "x" * 3000).descriptor == 0x24
    condition, description = transaction.send("a", "x" * 3000).value[0].value[:2]
    assert condition == "amqp:resource-limit-exceeded" and "limits.transaction_size" in description
    assert transaction.discharge(False) == ROLLBACK
    transaction = Transaction(client)
    transaction.send("a", "y" * 3000)
    transaction.commit()
    assert bodies(client.receiver("a").drain()) == ["y" * 3000]


def test_one_refused_send_fails_the_whole_commit(start):
    client = Amqp(start('[[queues]]\nname = "strict"\nrequire_group = true'))
    transaction = Transaction(client)
    transaction.send("a", "fine")
    transaction.send("strict", "no group")
    assert transaction.discharge(False) == ROLLBACK
    assert client.receiver("a").drain() == []


@pytest.mark.parametrize("mishap", ["too large", "link already ended", "unfinished", "detached halfway"])
def test_a_transaction_that_misses_a_message_does_not_commit(start, mishap):
    broker = start('[limits]\nmessage_size = "1KiB"')
    client = Frames(broker)
    coordinator, number = declare(client)
    sender, state = client.sender("a"), described(0x34, number)
    client.transfer(sender, text("whole"), state=state, settled=True)
    if mishap == "link already ended":
        client.transfer(sender, text("x" * 30_000))
    body = text("x" * (30_000 if mishap == "too large" else 1))
    client.transfer(sender, body, state=state, settled=True, more=mishap in ("unfinished", "detached halfway"))
    if mishap == "detached halfway":
        client.write("detach", handle=sender, closed=True)
    assert commit(client, coordinator, number).value[0].value[0] == ROLLBACK
    assert Amqp(broker).receiver("a").drain() == []


def test_a_message_in_several_frames_commits_and_an_aborted_one_is_left_out(broker):
    client = Frames(broker)
    coordinator, number = declare(client)
    sender, state, body = client.sender("a"), described(0x34, number), text("whole")
    for last in [{"aborted": True}, {}]:
        client.transfer(sender, body[:5], state=state, more=True)
        client.write("transfer", body[5:], handle=sender, **last)
    assert commit(client, coordinator, number).descriptor == 0x24
    assert bodies(Amqp(broker).receiver("a").drain()) == ["whole"]


def test_qpid_jms_hears_the_cause_of_a_failed_commit_which_it_takes_for_a_rollback(start):
    broker = start('[[queues]]\nname = "strict"\nrequire_group = true')
    transaction = Transaction(Amqp(broker, properties={symbol("product"): "QpidJMS"}))
    transaction.send("strict", "no group")
    assert transaction.discharge(False) == "amqp:precondition-failed"


def test_a_distributed_transaction_is_refused(broker):
    refused = Transaction(Amqp(broker)).control("declare", [b"xid"])
    assert refused.remote.condition.name == "amqp:not-implemented"
