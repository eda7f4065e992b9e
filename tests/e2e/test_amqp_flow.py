"""Credit, drain, session windows, frames and serial numbers."""

import pytest
from harness import Amqp, Tcp
from harness.amqp_frames import ACCEPTED, WRAP, Frames, section, text
from harness.amqp_jms import bodies
from proton import Message


def fill(broker, count, **fields):
    Tcp(broker).send_all("q", ({"body": str(number), **fields} for number in range(count)))


@pytest.mark.parametrize(("case", "count"), [("empty", 0), ("three", 3), ("another's group", 0), ("5 MB", 1)])
def test_a_drain_ends_at_once_with_what_there_is(broker, case, count):
    other = Amqp(broker)
    if case == "5 MB":
        other.send("q", "x" * 5_000_000)
        broker.crash_and_restart()
    elif case != "empty":
        fill(broker, 3, group=None if case == "three" else "g")
    if case == "another's group":
        owner = other.receiver("q")
        owner.one()
    client = Frames(broker)
    handle = client.receiver("q")
    client.flow(handle=handle, count=0, credit=10, drain=True)
    answer = client.expect("flow", handle=handle)
    assert (answer["count"], answer["credit"], answer["drain"]) == (10, 0, True)
    assert [each["more"] for each in client.claim("transfer")].count(False) == count


def test_drains_that_overlap_end_and_leave_the_credit_exact(broker):
    client = Frames(broker)
    handle = client.receiver("q")
    for credit in range(1, 201):
        client.flow(handle=handle, count=0, credit=credit, drain=True)
    client.expect("flow", handle=handle, count=200, credit=0)
    fill(broker, 5)
    client.flow(handle=handle, count=200, credit=2, drain=True)
    client.expect("flow", handle=handle, count=202, credit=0)
    assert [each.body for each in client.claim("transfer")] == ["0", "1"]


def test_credit_that_comes_and_goes_does_not_reorder_a_lane(broker):
    fill(broker, 300, group="g")
    client, taken = Frames(broker.crash_and_restart()), []
    handle = client.receiver("q")
    while len(taken) < 300:
        for credit in [20, 0, 20, 0, 3]:
            client.flow(handle=handle, count=len(taken), credit=credit)
        for each in [client.expect("transfer"), *client.claim("transfer")]:
            taken.append(int(each.body))
            client.write("disposition", role=True, first=each["id"], settled=True, state=ACCEPTED)
    assert taken == list(range(300))


def test_transfers_wait_for_the_session_window_and_a_drain_waits_for_them(broker):
    fill(broker, 5)
    client = Frames(broker, window=2)
    handle = client.receiver("q")
    client.flow(handle=handle, count=0, credit=10, drain=True)
    for expected in (["0", "1"], ["2", "3"]):
        assert [client.expect("transfer").body for _ in expected] == expected
        client.sync()
        assert client.unclaimed == []
        client.flow()
    assert client.expect("flow", handle=handle)["credit"] == 0
    assert [each.body for each in client.claim("transfer")] == ["4"]


def test_a_sender_gets_more_credit_and_window_as_it_goes(broker):
    Amqp(broker).send_all("q", [Message(number) for number in range(2500)])
    broker.until_queue("q", ready=2500)


def test_the_window_opens_again_when_a_blocked_sender_detaches(start):
    broker = start('[[queues]]\nname = "full"\nmax_messages = 1')
    client, large = Frames(broker), section(0x75, bytes(60_000))
    blocked, free = client.sender("full"), client.sender("q")
    while True:
        client.flow(echo=True)
        window = client.expect("flow", handle=None, next_incoming_id=client.sent)["incoming_window"]
        if window == 0:
            break
        for _ in range(min(window, 300)):
            client.transfer(blocked, large if client.sent < 300 else text(""))
    client.sync()
    client.claim("flow")
    client.write("detach", handle=blocked, closed=True)
    assert client.expect("flow")["incoming_window"] > 0
    assert client.outcome(client.transfer(free, text("through"))) == ACCEPTED


def test_proton_sends_and_receives_in_the_smallest_frames(broker):
    client, body = Amqp(broker, max_frame_size=512), bytes(range(256)) * 1000
    client.send("q", body)
    assert client.receiver("q").one().body == body


def test_no_frame_is_larger_than_the_peer_allows(broker):
    Amqp(broker).send("q", "x" * 5000)
    client = Frames(broker, max_frame=512)
    client.flow(handle=client.receiver("q"), count=0, credit=1)
    frames = [client.expect("transfer", more=False), *client.claim("transfer")]
    assert len(frames) > 10 and max(each.size for each in frames) <= 512


def test_an_aborted_delivery_leaves_nothing(broker):
    client = Amqp(broker)
    link = client.sender("q").link
    delivery = link.delivery("aborted")
    link.stream(text("x" * 200_000)[:150_000])
    client.sync()
    delivery.abort()
    client.outcomes([link.send(Message("whole"))])
    assert bodies(client.receiver("q").drain()) == ["whole"]


def test_the_frames_of_two_links_may_interleave(broker):
    client = Frames(broker)
    parts = {client.sender(queue): text(queue * 10) for queue in "ab"}
    numbers = [client.transfer(handle, body[:7], more=True) for handle, body in parts.items()]
    for handle, body in parts.items():
        client.write("transfer", body[7:], handle=handle)
    assert [client.outcome(number) for number in numbers] == [ACCEPTED] * 2
    assert [Amqp(broker).receiver(queue).one().body for queue in "ab"] == ["a" * 10, "b" * 10]


def test_a_senders_ids_and_counts_wrap(broker):
    client, answered = Frames(broker, first_id=WRAP - 3), []
    handle = client.sender("q", count=WRAP - 2)
    numbers = [client.transfer(handle, text(number)) for number in range(6)]
    while len(answered) < 6:
        answer = client.expect("disposition", state=ACCEPTED)
        answered += range(answer["first"], answer["last"] + 1)
    assert answered == numbers
    client.flow(handle=handle, count=4, echo=True)
    state = client.expect("flow", handle=handle)
    assert (state["next_incoming_id"], state["count"]) == (3, 4)
    assert bodies(Amqp(broker).receiver("q").drain()) == list(range(6))


def test_a_receivers_count_wraps(broker):
    client = Frames(broker)
    handle = client.receiver("q")
    for count in (0, WRAP // 2 - 1):
        client.flow(handle=handle, count=count, credit=WRAP // 2 - 1, drain=True)
        client.expect("flow", handle=handle, credit=0)
    fill(broker, 6)
    client.flow(handle=handle, count=WRAP - 2, credit=5, drain=True)
    assert client.expect("flow", handle=handle, credit=0)["count"] == 3
    assert [each.body for each in client.claim("transfer")] == list("01234")
    client.write("disposition", role=True, first=WRAP - 5, last=2, settled=True, state=ACCEPTED)
    broker.until_queue("q", ready=1, in_flight=2)
