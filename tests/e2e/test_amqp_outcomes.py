"""Outcomes and settle modes."""

import time

import pytest
from harness import Amqp
from harness.amqp_frames import ACCEPTED, Frames, described, text
from harness.amqp_jms import bodies
from proton import Delivery, Message, symbol
from proton.reactor import AtMostOnce


@pytest.fixture
def client(start):
    client = Amqp(start('[queue_defaults]\nretry_delay = "1ms"\nmax_deliveries = 2'))
    client.send("q", "job", group_id="g")
    return client


def test_accepted_removes_the_message(client):
    receiver = client.receiver("q")
    assert receiver.one().accept().message.delivery_count == 0
    receiver.close()
    assert client.receiver("q").drain() == []


@pytest.mark.parametrize("state", [Delivery.RELEASED, Delivery.MODIFIED], ids=["released", "modified"])
def test_giving_back_is_an_attempt_from_the_second_time_by_one_consumer(client, state):
    for counts in ([0], [0], [0, 0, 1]):
        receiver = client.receiver("q")
        assert [receiver.one().settle(state).message.delivery_count for _ in counts] == counts
        receiver.close()


def test_failed_attempts_count_up_to_the_dead_letter_queue(client):
    receiver = client.receiver("q")
    assert [receiver.one().fail().message.delivery_count for _ in range(2)] == [0, 1]
    assert client.receiver("q.dlq").one().annotation("x-opt-dead-reason") == "max-deliveries"


@pytest.mark.parametrize(
    "outcome", [(Delivery.REJECTED,), (Delivery.MODIFIED, True, True)], ids=["rejected", "undeliverable"]
)
def test_a_message_that_cannot_be_processed_is_dead_lettered_and_its_lane_goes_on(client, outcome):
    client.send("q", "next", group_id="g")
    receiver = client.receiver("q")
    receiver.one().settle(*outcome)
    assert receiver.one().body == "next"
    dead = client.receiver("q.dlq").one()
    assert (dead.body, dead.annotation("x-opt-dead-reason"), dead.annotation("x-opt-dead-source")) == (
        "job", "rejected", "q",
    )  # fmt: skip


def test_an_outcome_can_name_the_time_of_the_next_delivery(client):
    receiver, due = client.receiver("q"), int(time.time() * 1000) + 300
    receiver.one().fail({symbol("x-opt-delivery-time"): due})
    assert receiver.one().body == "job" and time.time() * 1000 >= due


@pytest.mark.parametrize(
    ("product", "default", "count"),
    [
        ("any", None, 1),
        ("any", described(0x26), 0),
        ("any", described(0x27, True), 1),
        ("QpidJMS", described(0x27, True), 0),
    ],
    ids=["none", "released", "failed", "qpid-jms-releases-too-late"],
)
def test_the_default_outcome_sets_the_count_when_a_link_closes(broker, product, default, count):
    Amqp(broker).send("q", "job")
    client = Frames(broker, properties={symbol("product"): product})
    handle = client.attach(role=True, source=described(0x28, "q", *[None] * 7, default))["handle"]
    client.flow(handle=handle, count=0, credit=1)
    client.expect("transfer")
    client.write("detach", handle=handle, closed=True)
    assert Amqp(broker).receiver("q").one().message.delivery_count == count


def test_presettled_messages_go_both_ways_without_outcomes(broker):
    client = Amqp(broker)
    client.sender("q", options=AtMostOnce()).send(Message("once"))
    receiver = client.receiver("q", options=AtMostOnce())
    assert receiver.one().delivery.settled
    receiver.close()
    assert client.receiver("q").drain() == []


def test_a_receiver_that_settles_second_is_answered_once_the_outcome_is_safe(broker):
    Amqp(broker).send_all("q", [Message(body, durable=True) for body in "abc"])
    client = Frames(broker)
    client.flow(handle=client.receiver("q", receive_mode=1), count=0, credit=2)
    client.expect("transfer", id=1)
    client.write("disposition", role=True, first=0, last=1 << 30, settled=False, state=ACCEPTED)
    answer = client.expect("disposition", role=False)
    assert (answer["first"], answer["last"], answer["settled"], answer["state"]) == (0, 1, True, ACCEPTED)
    assert bodies(Amqp(broker.crash_and_restart()).receiver("q").drain()) == ["c"]


def test_a_refusal_is_a_rejection_or_for_a_presettled_message_a_detach(start):
    broker = start('[[queues]]\nname = "q"\nmax_messages = 1\nwhen_full = "reject"')
    client = Amqp(broker)
    client.send("q", "fits")
    assert client.refusal("q", "too many").name == "amqp:resource-limit-exceeded"
    bare = Frames(broker)
    bare.transfer(bare.sender("q"), text("too many"), settled=True)
    assert bare.expect("detach").condition == "amqp:resource-limit-exceeded"
