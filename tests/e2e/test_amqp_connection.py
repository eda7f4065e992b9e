"""Logging in, heartbeats, and errors at each level."""

import struct

import pytest
from harness import Amqp
from harness.amqp_frames import ACCEPTED, HEADER, Frames, described, frame, section, text
from proton import ConnectionException, ulong

USER = '[[users]]\nname = "u"\npassword = "p"\nadmin = true\n'
FRAMING, DECODE = "amqp:connection:framing-error", "amqp:decode-error"


def raw(body):
    return struct.pack(">IBBH", 8 + len(body), 2, 0, 0) + body


def holding_a_message(broker, **options):
    Amqp(broker).send("q", "kept")
    client = Frames(broker, **options)
    client.flow(handle=client.receiver("q"), count=0, credit=1)
    client.expect("transfer")
    return client


@pytest.mark.parametrize("sasl", [True, False])
def test_a_client_connects_with_and_without_sasl(start, tls, sasl):
    client = Amqp(start(tls=tls), sasl_enabled=sasl)
    offered = set(client.connection.conn.remote_offered_capabilities)
    assert offered == {"ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS", "sole-connection-for-container"}
    client.send("q", "hello")
    assert client.receiver("q").one().body == "hello"


def test_with_users_only_the_right_password_gets_in(start):
    broker = start(USER)
    for options in [{"login": ("u", "wrong")}, {"allowed_mechs": "ANONYMOUS"}, {"sasl_enabled": False}]:
        with pytest.raises(ConnectionException):
            Amqp(broker, **options)
    broker.until_logged("closing a connection", 3)
    client = Amqp(broker, login=("u", "p"))
    client.send("q", "")
    assert client.receiver("q").one().annotation("x-opt-user") == "u"


def test_another_version_is_told_ours(broker):
    connection = broker.connect("amqp")
    connection.sendall(b"AMQP\x01\x01\x00\x0a")
    assert connection.makefile("rb").read() == HEADER
    broker.until_logged("0-9-1")


def test_heartbeats_keep_a_connection_and_silence_ends_it(start):
    broker = start('[limits]\namqp_idle_timeout = "2s"')
    client = holding_a_message(broker, idle_timeout=100)
    assert client.opened["idle_timeout"] == 1000
    for _ in range(45):
        client.expect("heartbeat")
        client.socket.sendall(raw(b""))
    client.sync()
    assert client.until_closed() == "amqp:resource-limit-exceeded"
    broker.until_logged("nothing came for 2s")
    assert Amqp(broker).receiver("q").one().message.delivery_count == 1


def test_a_stopping_broker_says_so(broker):
    client = Frames(broker)
    broker.stop()
    assert client.until_closed() == "amqp:connection:forced"


BROKEN = {
    "oversized": (struct.pack(">IBBH", 1 << 30, 2, 0, 0), FRAMING),
    "shorter than its header": (struct.pack(">IBBH", 4, 2, 0, 0), FRAMING),
    "bad offset": (struct.pack(">IBBH", 8, 9, 0, 0), FRAMING),
    "beyond channel-max": (frame("begin", channel=5000, next_outgoing_id=0, incoming_window=1), FRAMING),
    "cut short": (raw(b"\x00\x53\x13\xc0\x40\x05"), DECODE),
    "nested without end": (raw(bytes(60_000)), DECODE),
    "unknown performative": (raw(b"\x00\x53\x1f\x45"), DECODE),
    "wrong type": (frame("detach", handle="one"), DECODE),
    "field missing": (frame("detach"), "amqp:invalid-field"),
    "second open": (frame("open", container="again"), "amqp:illegal-state"),
    "no session": (frame("detach", channel=7, handle=1), "amqp:illegal-state"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_frame_closes_the_connection_with_a_log_line_and_loses_nothing(broker, case):
    client, (broken, condition) = holding_a_message(broker, container="culprit"), BROKEN[case]
    client.socket.sendall(broken)
    assert client.until_closed() == condition
    broker.until_logged("container culprit")
    assert Amqp(broker).receiver("q").one().body == "kept"


@pytest.mark.parametrize(
    ("wrong", "condition"),
    [
        (frame("detach", handle=9), "amqp:session:unattached-handle"),
        (frame("attach", name="again", handle=1, role=False), "amqp:session:handle-in-use"),
        (
            frame("disposition", role=True, first=0, state=described(0x34, b"?", ACCEPTED)),
            "amqp:transaction:unknown-id",
        ),
    ],
    ids=["unattached", "in use", "no transaction"],
)
def test_a_session_error_ends_only_the_session(broker, wrong, condition):
    client = holding_a_message(broker)
    client.socket.sendall(wrong)
    assert client.expect("end").condition == condition
    client.sync()
    broker.until_logged("ending a session")
    assert Amqp(broker).receiver("q").one().body == "kept"


def test_a_refused_attach_has_no_terminus_and_a_detach_says_why(broker):
    client = Frames(broker)
    assert client.attach(role=True, source=described(0x28, "$temp/gone"))["source"] is None
    assert client.expect("detach", closed=True).condition == "amqp:not-found"
    assert client.attach(role=False, target=described(0x29, "$temp/gone"))["target"] is None
    assert client.expect("detach", closed=True).condition == "amqp:not-found"


def test_a_broken_message_is_rejected_and_its_link_lives(broker):
    client = Frames(broker)
    sender = client.sender("q")
    for broken in [text("cut")[:-1], section(0x77, "body") + section(0x70, []), section(0x7F, [])]:
        assert client.outcome(client.transfer(sender, broken)).value[0].value[0] == DECODE
    endless = section(0x75, b"") * 10_000
    number = client.transfer(sender, endless, more=True)
    for more in [True] * 5 + [False]:
        client.write("transfer", endless, handle=sender, more=more)
    assert client.outcome(number).value[0].value[0] == DECODE
    assert client.outcome(client.transfer(sender, text("fine"))) == ACCEPTED


def test_a_message_too_large_for_either_side_ends_only_the_link(start):
    broker = start('[limits]\nmessage_size = "1KiB"')
    client = Frames(broker)
    client.transfer(client.sender("q"), text("x" * 30_000))
    assert client.expect("detach").condition == "amqp:link:message-size-exceeded"
    assert client.outcome(client.transfer(client.sender("q"), text("x" * 500))) == ACCEPTED
    client.flow(handle=client.receiver("q", max_message=ulong(100)), count=0, credit=1)
    assert client.expect("detach").condition == "amqp:link:message-size-exceeded"
    assert Amqp(broker).receiver("q").one().body == "x" * 500
