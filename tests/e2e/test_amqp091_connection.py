"""An AMQP 0-9-1 connection: its login, its limits, bad frames, and what it confirms across crashes."""

import contextlib
import struct

import pika
import pytest
from harness import Tcp
from harness.amqp091 import Frames, Pika
from pika import frame, spec

USER = '[[users]]\nname = "ann"\npassword = "secret"\nadmin = true\n'
MUTUAL = '[[listeners]]\nprotocol = "amqp"\nbind = "127.0.0.1:0"\n'
MUTUAL += 'tls = { cert = "certs/server.crt", key = "certs/server.key", client_ca = "certs/ca.crt" }\n'


def opened(broker, **options):
    client = Frames(broker.port("amqp"), **options)
    broker.clients.append(client)
    client.call(1, spec.Channel.Open())
    return client


def test_plain_and_amqplain_let_only_the_right_password_in(start):
    broker = start(USER)
    with pytest.raises(pika.exceptions.ProbableAuthenticationError, match="403.*wrong user or password"):
        Pika(broker, ("ann", "wrong"))
    Pika(broker, ("ann", "secret"), client_properties={"connection_name": "billing"})
    opened(broker, mechanism="AMQPLAIN", response=b"\x05LOGINS\0\0\0\x03ann\x08PASSWORDS\0\0\0\x06secret")
    listed = broker.api("connections", login=("ann", "secret"))["items"]
    assert [(each["protocol"], each["user"]) for each in listed] == [("amqp-0-9-1", "ann")] * 2
    assert listed[0]["client"] == "billing"


def test_external_takes_the_name_in_the_certificate(start):
    broker = start(MUTUAL, tls=True)
    certificate = [broker.directory / f"certs/client.{ending}" for ending in ("crt", "key")]
    Pika(broker, certificate=certificate, listener=4, credentials=pika.credentials.ExternalCredentials())
    assert [each["user"] for each in broker.items("connections")] == ["client"]


def test_another_virtual_host_is_refused_by_name(broker):
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError, match="530.*'prod'"):
        Pika(broker, virtual_host="prod")


def test_heartbeats_are_sent_and_silence_ends_the_connection(broker):
    client = opened(broker, heartbeat=1)
    assert {type(each) for each in iter(client.read, None)} == {frame.Heartbeat}
    broker.until_logged("nothing came for 2s")


def raw(kind, channel, payload, end=b"\xce"):
    return struct.pack(">BHI", kind, channel, len(payload)) + payload + end


def method(channel, which):
    return frame.Method(channel, which).marshal()


def with_headers(entries):
    return method(1, spec.Basic.Publish()) + raw(2, 1, struct.pack(">HHQHI", 60, 0, 0, 0x2000, len(entries)) + entries)


def nested(depth):
    inner = nested(depth - 1) if depth else b""
    return b"\x01kF" + struct.pack(">I", len(inner)) + inner


@pytest.mark.parametrize(
    ("data", "code", "cause"),
    [
        (raw(1, 1, b"\0\x3c\0\x28", b"\0"), 501, "does not end"),
        (raw(1, 1, b"\0\x3c\0\x28\0"), 501, "ends before its fields"),
        (raw(9, 1, b""), 501, "unknown type"),
        (b"\3\0\1\x7f\xff\xff\xff", 501, "frame_max"),
        (with_headers(b"\x01k?"), 501, "unknown type"),
        (with_headers(nested(40)), 501, "nested"),
        (raw(3, 1, b"body"), 505, "content body"),
        (method(1, spec.Basic.Publish()) * 2, 505, "content"),
        (method(2, spec.Basic.Qos()), 504, "channel.open"),
        (method(1, spec.Channel.Open()), 504, "open already"),
        (method(4, spec.Channel.Open()), 530, "limits.channels"),
        (method(1, spec.Basic.Publish(immediate=True)), 540, "immediate"),
        (method(1, spec.Channel.Flow(False)), 540, "channel.flow"),
        (method(1, spec.Basic.Qos(prefetch_size=5)), 540, "prefetch_size"),
        (raw(1, 1, b"\0\x63\0\x0a"), 540, "method 10 of class 99"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_ends_only_its_connection_and_loses_nothing(start, data, code, cause):
    broker = start("[limits]\nchannels = 3")
    bystander, client = Pika(broker).declare("q").confirming(), opened(broker)
    bystander.publish("q", "held")
    client.call(1, spec.Basic.Get(queue="q"))
    client.read_content()
    client.socket.sendall(data)
    close = client.read().method
    assert (type(close), close.reply_code, client.read()) == (spec.Connection.Close, code, None)
    assert cause in close.reply_text
    assert bystander.consume("q").one().body == b"held"


def test_a_full_queue_blocks_its_publisher_who_can_still_acknowledge(start):
    client, notices = Pika(start('[[queues]]\nname = "q"\nmax_messages = 2')), []
    client.connection.add_on_connection_blocked_callback(lambda *_: notices.append("blocked"))
    client.connection.add_on_connection_unblocked_callback(lambda *_: notices.append("unblocked"))
    for number in range(5):
        client.publish("q", str(number))
    client.wait(lambda: notices == ["blocked"])
    client.consume("q")
    for number in range(5):
        message = client.one()
        assert int(message.body) == number
        client.basic_ack(message.tag)
    client.wait(lambda: notices == ["blocked", "unblocked"])


def test_a_close_is_answered_only_when_publishes_without_confirms_are_taken(start):
    broker = start('[[queues]]\nname = "q"\nmax_messages = 1')
    client = opened(broker)
    for body in [b"a", b"b"]:
        client.publish(1, spec.Basic.Publish(routing_key="q"), spec.BasicProperties(), body)
    assert isinstance(client.call(0, spec.Connection.Close(200, "", 0, 0)), spec.Connection.Blocked)
    assert [each["body"] for each in Tcp(broker).subscribe("q").take(2, ack=True)] == ["a", "b"]
    assert [type(each.method) for each in iter(client.read, None)] == [
        spec.Connection.Unblocked,
        spec.Connection.CloseOk,
    ]


def test_an_unbind_does_not_pass_publishes_that_wait(start):
    broker = start('[[queues]]\nname = "q"\nmax_messages = 1')
    client = opened(broker)
    client.call(1, spec.Queue.Bind(queue="q", exchange="amq.fanout"))
    for body in [b"a", b"b"]:
        client.publish(1, spec.Basic.Publish(exchange="amq.fanout"), spec.BasicProperties(), body)
    assert isinstance(client.call(1, spec.Queue.Unbind(queue="q", exchange="amq.fanout")), spec.Connection.Blocked)
    assert [each["body"] for each in Tcp(broker).subscribe("q").take(2, ack=True)] == ["a", "b"]


def test_nothing_behind_a_publish_that_closes_the_channel_takes_effect(broker):
    other, client = Pika(broker).declare("q").confirming(), opened(broker)
    other.publish("q", "input")
    client.call(1, spec.Basic.Get(queue="q"))
    client.read_content()
    empty = frame.Header(1, 0, spec.BasicProperties()).marshal()
    publishes = [method(1, spec.Basic.Publish(exchange=name, routing_key="q")) + empty for name in ["missing", ""]]
    client.socket.sendall(b"".join(publishes) + method(1, spec.Basic.Ack(1)))
    assert client.read().method.reply_code == 404
    assert (other.consume("q").one().body, other.sync()) == (b"input", [])


def confirmed_until_killed(node, victim):
    """Publishes to two queues without waiting, and returns how many are confirmed in the end."""
    client = Pika(node).declare("a").declare("b")
    client.exchange_declare("both", "fanout", durable=True)
    for queue in "ab":
        client.queue_bind(queue, "both")
    client, confirmed = opened(node), 0
    client.call(1, spec.Confirm.Select())
    publish = spec.Basic.Publish(exchange="both"), spec.BasicProperties(delivery_mode=2)
    for number in range(400):
        client.publish(1, *publish, str(number).encode())
        if number == 200:
            confirmed = client.read().method.delivery_tag
    victim.kill()
    with contextlib.suppress(ConnectionError):
        for answer in iter(client.read, None):
            confirmed = getattr(answer.method, "delivery_tag", confirmed)
            if confirmed == 400:
                break
    return confirmed


def assert_holds(node, confirmed):
    client = Pika(node)
    client.publish("", "last", "both")
    kept = [int(body) for body in client.drain("a")[:-1]]
    assert kept == list(range(len(kept))) and len(kept) >= confirmed > 0
    assert client.drain("b") == [*map(str, kept), "last"]


def test_what_is_confirmed_survives_a_kill(broker):
    confirmed = confirmed_until_killed(broker, broker)
    assert_holds(broker.start(), confirmed)


def test_what_is_confirmed_survives_a_failover(cluster):
    leader, *followers = cluster.roles()
    confirmed = confirmed_until_killed(followers[0], leader)
    assert confirmed == 400
    assert_holds(followers[1], confirmed)


def test_a_stop_tells_the_client_why(broker):
    client = opened(broker)
    broker.process.terminate()
    assert client.read().method.reply_code == 320
