"""QoS 1 and 2 in both directions, through lost connections and kill -9."""

import pytest
from harness import Amqp, Mqtt, Tcp, until
from harness.mqtt import Bare

KEPT = {"SessionExpiryInterval": 3600}


@pytest.fixture(params=["cut", "kill"])
def interrupt(request, broker):
    return lambda client: client.vanish() if request.param == "cut" else broker.crash_and_restart()


def test_a_message_arrives_at_the_lower_of_the_two_qos(broker):
    subscribers = [Mqtt(broker).subscribe("t", qos) for qos in range(3)]
    publisher = Mqtt(broker)
    for qos in range(3):
        publisher.publish("t", str(qos), qos)
    for granted, subscriber in enumerate(subscribers):
        got = {int(message.payload): message.qos for message in subscriber.take(3)}
        assert got == {sent: min(sent, granted) for sent in range(3)}


def test_unacknowledged_messages_come_again_under_their_packet_ids(broker, interrupt):
    client = Bare(broker, "c", **KEPT).subscribe("t", 2)
    publisher = Mqtt(broker)
    for qos in (1, 2, 1, 2):
        publisher.publish("t", f"at {qos}", qos)
    first = [client.one() for _ in range(4)]
    assert not any(message.dup for message in first)
    client.ack(Bare.PUBACK, first[0].mid)
    client.ack(Bare.PUBREC, first[1].mid)
    client.expect(Bare.PUBREL, first[1].mid)
    interrupt(client)

    client = Bare(broker, "c", **KEPT)
    assert client.session_present
    client.expect(Bare.PUBREL, first[1].mid)
    for before in first[2:]:
        again = client.one()
        assert (again.mid, again.qos, again.payload, again.dup) == (before.mid, before.qos, before.payload, True)
    client.expect_nothing()


def test_a_repeated_qos_2_publish_is_delivered_once(broker, interrupt):
    client = Bare(broker, "c", **KEPT)
    client.publish("$queue/q", b"once", 2, 7)
    client.expect(Bare.PUBREC, 7)
    interrupt(client)

    client = Bare(broker, "c", **KEPT)
    client.publish("$queue/q", b"once", 2, 7, dup=True)
    client.expect(Bare.PUBREC, 7)
    client.ack(Bare.PUBREL, 7)
    client.expect(Bare.PUBCOMP, 7)
    interrupt(client)

    client = Bare(broker, "c", **KEPT)
    client.publish("$queue/q", b"the id is free again", 2, 7)
    client.expect(Bare.PUBREC, 7)
    assert [received.body for received in Amqp(broker).receiver("q").drain()] == [b"once", b"the id is free again"]


def test_a_message_is_not_sent_again_after_its_pubrel(broker, interrupt):
    client = Bare(broker, "c", **KEPT).subscribe("t", 2)
    Mqtt(broker).publish_all("t", ["a", "b"], qos=2)
    a, b = client.one(), client.one()
    client.vanish()

    # With room for one, the PUBREC left over from the old connection comes before b's turn.
    client = Bare(broker, "c", ReceiveMaximum=1, **KEPT)
    assert client.one().mid == a.mid
    for message in (b, a):
        client.ack(Bare.PUBREC, message.mid)
    client.expect(Bare.PUBREL, a.mid)
    client.ack(Bare.PUBCOMP, a.mid)
    client.expect(Bare.PUBREL, b.mid)
    interrupt(client)

    client = Bare(broker, "c", **KEPT)
    client.expect(Bare.PUBREL, b.mid)
    client.expect_nothing()


def test_a_full_session_keeps_a_begun_exchange_across_a_restart(start):
    broker = start("[subscriptions]\nmax_messages = 2")
    client = Bare(broker, "c", **KEPT).subscribe("t", 2)
    Mqtt(broker).publish("t", "begun", qos=2)
    client.one()
    Mqtt(broker.crash_and_restart()).publish_all("t", ["dropped", "newest"], qos=2)
    client = Bare(broker, "c", **KEPT)
    assert [client.one().payload for _ in range(2)] == [b"begun", b"newest"]


def test_a_new_message_does_not_take_the_id_of_an_open_exchange(broker):
    client = Bare(broker, "c", **KEPT).subscribe("t", 2)
    Mqtt(broker).publish("t", "old", qos=2)
    old = client.one()
    client.ack(Bare.PUBREC, old.mid)
    client.expect(Bare.PUBREL, old.mid)
    broker.crash_and_restart()

    Mqtt(broker).publish("t", "new", qos=2)
    client = Bare(broker, "c", **KEPT)
    client.expect(Bare.PUBREL, old.mid)
    client.expect_nothing()
    client.ack(Bare.PUBCOMP, old.mid)
    assert client.one().payload == b"new"


@pytest.mark.parametrize("qos", [1, 2])
def test_all_that_was_acknowledged_survives_a_kill_in_mid_stream(broker, qos):
    Mqtt(broker, "c", version=3, clean=False).subscribe("t", qos).close()
    publisher, sent = Mqtt(broker), []
    while len(publisher.answers) < 200:
        sent.append(publisher.offer("t", str(len(sent)), qos))
        until(lambda: len(sent) - len(publisher.answers) < 200)
    broker.kill()
    publisher.until_disconnected()
    broker.start()

    Mqtt(broker).publish("t", "end", qos)
    client = Mqtt(broker, "c", version=3, clean=False)
    arrived = [int(body) for body in iter(lambda: client.one().payload, b"end")]
    assert arrived == list(range(len(arrived)))
    assert set(publisher.answers) <= set(sent[: len(arrived)])


def test_qos_2_exchanges_complete_after_their_message_has_expired(broker):
    client = Bare(broker, "c", **KEPT).subscribe("t", 2)
    publisher = Mqtt(broker)
    publisher.publish_all("t", ["received", "unanswered"], qos=2, MessageExpiryInterval=1)
    publisher.publish("$queue/clock", MessageExpiryInterval=1)
    received, unanswered = client.one(), client.one()
    client.ack(Bare.PUBREC, received.mid)
    client.expect(Bare.PUBREL, received.mid)
    client.vanish()
    broker.until_queue("clock", ready=0)

    client = Bare(broker, "c", **KEPT)
    client.expect(Bare.PUBREL, received.mid)
    assert client.one().mid == unanswered.mid
    client.ack(Bare.PUBREC, unanswered.mid)
    client.expect(Bare.PUBREL, unanswered.mid)
    for message in (received, unanswered):
        client.ack(Bare.PUBCOMP, message.mid)
    client.expect_nothing()
    Bare(broker, "c", **KEPT).expect_nothing()


@pytest.mark.parametrize("version", [3, 5])
def test_a_full_session_refuses_what_it_cannot_keep(start, version):
    broker = start('[subscriptions]\nmax_messages = 100\nwhen_full = "reject"')
    Mqtt(broker, "c", version=3, clean=False).subscribe("t").close()
    publisher = Mqtt(broker, version=version)
    sent = [publisher.offer("t", str(number)) for number in range(200)]
    if version == 5:
        assert [publisher.answer(packet_id).value for packet_id in sent] == 100 * [0] + 100 * [0x97]
    else:
        publisher.until_disconnected()
        assert set(publisher.answers) <= set(sent[:100])
    assert Amqp(broker).refusal("topic://t", "").name == "amqp:resource-limit-exceeded"
    assert "full" in Tcp(broker).refusal("send", to="topic://t", body="")
    assert broker.http("/api/v1/messages", "POST", body={"to": "topic://t"})[0] == 429

    client = Mqtt(broker, "c", version=3, clean=False)
    assert [int(message.payload) for message in client.take(100)] == list(range(100))
    client.sync()
    client.publish("t", "end")
    assert client.one().payload == b"end"
