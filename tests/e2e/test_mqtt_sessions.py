"""Sessions and wills: resuming, taking over, expiry and keep-alive."""

import time

import pytest
from harness import Mqtt, until
from harness.mqtt import Bare, figure

WILL = {"topic": "$queue/wills", "payload": "gone", "qos": 1}


def delayed_will(seconds):
    return {**WILL, "properties": {"WillDelayInterval": seconds}}


def wills(broker):
    """The bodies of all the wills so far."""
    client = Mqtt(broker)
    client.publish("$queue/wills", "end")
    client.subscribe("$queue/wills")
    return list(iter(lambda: client.one().payload, b"end"))


def let_pass(broker, seconds):
    """By the broker's own clock."""
    Mqtt(broker).publish("$queue/clock", MessageExpiryInterval=seconds)
    broker.until_queue("clock", ready=0)


@pytest.mark.parametrize("version", [3.1, 3, 5])
def test_a_session_keeps_its_subscriptions_and_messages_through_a_kill(broker, version):
    def connect(clean=False):
        return Mqtt(broker, "c", version, clean, SessionExpiryInterval=3600)

    client = connect().subscribe("kept/#").subscribe("dropped")
    client.unsubscribe("dropped")
    Mqtt(broker.crash_and_restart()).publish_all("kept/a", ["1", "2"])
    publisher = Mqtt(broker.crash_and_restart())
    publisher.publish("dropped", "unsubscribed")
    publisher.publish("kept/a", "QoS 0 is not kept", qos=0)
    publisher.publish("kept/b", "3")

    client = connect()
    assert client.session_present == (version != 3.1)
    assert [message.payload for message in client.take(3)] == [b"1", b"2", b"3"]

    client = connect(clean=True).subscribe("end")
    assert not client.session_present
    client.publish("kept/a", "the subscription is gone")
    client.publish("end")
    assert client.one().topic == "end"


def test_a_second_connection_takes_the_session_over(broker):
    old = Mqtt(broker, "c", clean=False, manual_ack=True, will=WILL, SessionExpiryInterval=60).subscribe("t")
    old.publish("t", "unacknowledged")
    before = old.one()
    new = Mqtt(broker, "c", clean=False, SessionExpiryInterval=60)
    assert old.until_disconnected() == 0x8E
    again = new.one()
    assert (again.mid, again.payload, again.dup) == (before.mid, b"unacknowledged", True)
    assert wills(broker) == [b"gone"]


def test_session_expiry_goes_on_counting_across_a_restart(broker):
    Mqtt(broker, "long", clean=False, SessionExpiryInterval=3600).close()
    will = {**WILL, "topic": "$queue/left"}
    Mqtt(broker, "short", clean=False, will=will, SessionExpiryInterval=3).vanish()
    broker.until_queue("left", ready=1)
    let_pass(broker, 2)
    broker.crash_and_restart()
    let_pass(broker, 1)
    assert not Mqtt(broker, "short", clean=False).session_present
    assert Mqtt(broker, "long", clean=False).session_present


def test_session_expiry_is_capped_and_a_disconnect_may_end_it(start):
    broker = start('[subscriptions]\nsession_expiry = "1h"')
    assert Mqtt(broker, "capped", SessionExpiryInterval=0xFFFFFFFF).told.SessionExpiryInterval == 3600
    client = Bare(broker, "c", SessionExpiryInterval=60)
    client.send(0xE0, b"\x00\x05\x11\x00\x00\x00\x00")
    assert client.input.read() == b""
    assert not Bare(broker, "c").session_present


def test_messages_expire_in_an_offline_session(broker):
    Mqtt(broker, "c", clean=False, SessionExpiryInterval=3600).subscribe("t").close()
    publisher = Mqtt(broker)
    publisher.publish("t", "lasting", MessageExpiryInterval=60)
    publisher.publish_all("t", 1000 * ["fleeting"], MessageExpiryInterval=1)
    let_pass(broker, 2)
    assert [session["ready"] for session in broker.items("sessions") if session["client"] == "c"] == [1]
    broker.stop()
    broker.start()
    retained = int(figure(broker, "retained messages/count"))
    assert int(figure(broker, "messages/stored")) - retained == 1

    client = Bare(broker, "c")
    message = client.one()
    assert message.payload == b"lasting" and 0 < message.properties.MessageExpiryInterval <= 58
    client.expect_nothing()


@pytest.mark.parametrize("version", [3.1, 3, 5])
def test_only_a_lost_connection_sends_its_will(broker, version):
    Mqtt(broker, version=version, will={**WILL, "payload": "closed"}).close()
    Mqtt(broker, version=version, will=WILL).vanish()
    until(lambda: broker.queue("wills"))
    assert wills(broker) == [b"gone"]


def test_a_kill_sends_the_wills_of_those_who_were_connected(broker):
    Mqtt(broker, version=3, will={"topic": "state", "payload": "offline", "qos": 1, "retain": True})
    Mqtt(broker, will=WILL)
    Mqtt(broker, clean=False, will=delayed_will(1), SessionExpiryInterval=3600)
    broker.crash_and_restart().until_queue("wills", ready=2)
    assert Mqtt(broker).subscribe("state").one().payload == b"offline"
    Mqtt(broker).publish("$queue/flushed")
    assert wills(broker.crash_and_restart()) == [b"gone", b"gone"]


@pytest.mark.parametrize(("delay", "expiry"), [(1, 3600), (3600, 1)])
def test_a_will_waits_for_its_delay_or_the_end_of_its_session(broker, delay, expiry):
    client = Mqtt(broker, "c", will=delayed_will(delay), SessionExpiryInterval=expiry)
    cut_at = time.monotonic()
    client.vanish()
    broker.until_queue("wills", ready=1)
    assert time.monotonic() - cut_at > 0.9
    Mqtt(broker, "c")
    assert wills(broker) == [b"gone"]


def test_coming_back_in_time_calls_the_will_off(broker):
    Mqtt(broker, "c", will=delayed_will(2), SessionExpiryInterval=60).vanish()
    Mqtt(broker, "c", clean=False, SessionExpiryInterval=60)
    let_pass(broker, 2)
    assert wills(broker) == []


def test_a_silent_client_is_dropped_after_the_servers_keep_alive(start):
    broker = start('[limits]\nkeep_alive = "1s"')
    assert Mqtt(broker, keep_alive=60).told.ServerKeepAlive == 1
    started = time.monotonic()
    kind, body = Bare(broker, "c", keep_alive=60).read()
    assert (kind, body[0]) == (0xE0, 0x8D)
    assert time.monotonic() - started > 1.4
