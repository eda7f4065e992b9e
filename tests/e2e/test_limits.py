"""Input past each limit is refused, under a memory cap, while a well-behaved client carries on."""

import contextlib
import resource
import socket

import pytest
from harness import PATIENCE, Amqp, Mqtt, Tcp, until
from proton import Delivery, Message
from proton.utils import LinkDetached

UPGRADE = (
    b"GET / HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
)
MEMORY_CAP = ["prlimit", f"--data={1500 << 20}"]


@pytest.fixture
def limited(start):
    bystanders = []

    def start_limited(limits, more="", login=None, prefix=()):
        broker = start(f"[limits]\n{limits}\n{more}", prefix=[*MEMORY_CAP, *prefix])
        bystanders.append(Tcp(broker, login).subscribe("calm"))
        return broker

    yield start_limited
    for bystander in bystanders:
        bystander.send("calm", "on")
        assert bystander.one()["body"] == "on"


def rest_of(connection):
    """All that comes until the broker closes."""
    received = b""
    with contextlib.suppress(ConnectionError):
        while more := connection.recv(65536):
            received += more
    return received


def test_message_size(limited):
    raw = '[[listeners]]\nprotocol = "tcp"\nbind = "127.0.0.1:0"\nto = "q"\nframing = "length"'
    broker = limited('message_size = "100KiB"', raw)
    largest = bytes(102_400)
    Amqp(broker).send("q", largest)
    Mqtt(broker).publish("$queue/q", largest)
    Tcp(broker).send("q", "x" * len(largest))

    with pytest.raises(LinkDetached, match="message-size-exceeded"):
        Amqp(broker).send("q", largest * 2)
    mqtt = Mqtt(broker)
    mqtt.offer("$queue/q", largest + b"x")
    assert mqtt.until_disconnected().value == 0x95
    assert "message_size is 102400" in Tcp(broker).refusal("send", to="q", body="x" * (len(largest) + 1))
    endless, announced = broker.connect("tcp"), broker.connect(4)
    endless.sendall(b"x" * 300_000)
    announced.sendall(b"\xff\xff\xff\xff")
    assert b"message_size" in rest_of(endless) and rest_of(announced) == b""
    assert broker.queue("q")["ready"] == 3


@pytest.mark.parametrize(
    ("protocol", "data", "cause"),
    [
        ("mqtt", b"\x10\xff\xff\xff\x7f", "pre_login_size"),
        ("tcp", b"x" * 2000, "pre_login_size"),
        ("amqp", b"AMQP\3\1\0\0\x7f\xff\xff\xff\2\1\0\0", "larger than the 1024"),
        ("mqtt", [UPGRADE, b"\x82\xfe\x08\0mask"], "Message too long"),
        ("mqtt", b"POST /", "no CONNECT"),
        ("amqp", b"AMQP\0\0\x09\1\1\0\0\0\0\x08\0", "frame_max"),
    ],
)
def test_before_the_login_little_is_read_and_the_cause_is_logged(limited, protocol, data, cause):
    broker = limited('pre_login_size = "1KiB"', '[[users]]\nname = "a"\npassword = "b"\nadmin = true', ("a", "b"))
    connection = broker.connect(protocol)
    if isinstance(data, list):
        connection.sendall(data[0])
        assert b"101" in connection.recv(1000)
        data = data[1]
    connection.sendall(data)
    rest_of(connection)
    broker.until_logged(cause)


@pytest.mark.parametrize("key", ["connections", "connections_per_address"])
def test_connections(limited, key):
    broker = limited(f"{key} = 3")
    second, _third = Tcp(broker), Mqtt(broker)
    second.do("ping")
    assert rest_of(broker.connect("amqp")) == b""
    broker.until_logged(f"limits.{key} is 3")
    second.close()

    def gets_in():
        with contextlib.suppress(ConnectionError):
            return Tcp(broker).do("ping") is None

    until(gets_in)


def test_running_out_of_descriptors_is_survived(limited):
    broker = limited("", prefix=["prlimit", "--nofile=128"])
    crowd = [broker.connect("mqtt") for _ in range(200)]
    assert rest_of(crowd[-1]) == b""
    broker.until_logged("ulimit -n")


def test_ten_thousand_unfinished_handshakes_go_away(limited):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    broker = limited('handshake_timeout = "2s"', '[[users]]\nname = "a"\npassword = "b"\nadmin = true', ("a", "b"))
    beginnings = [("mqtt", b"\x10\x20"), ("amqp", b"AMQP\3"), ("tcp", b"{"), ("mqtt", b"GET / HT"), ("http", b"GET")]
    crowd = []
    for protocol, beginning in beginnings * 2000:
        crowd.append(socket.create_connection(("127.0.0.1", broker.port(protocol)), PATIENCE))
        crowd[-1].sendall(beginning)
    for connection in crowd:
        with connection:
            rest_of(connection)
    assert "handshake_timeout" in broker.log


def test_counts_of_things(limited):
    broker = limited("queues = 3\nsessions = 1\nsubscriptions = 1\nlinks = 2\namqp_sessions = 2")
    tcp, mqtt, amqp = Tcp(broker).subscribe("a").subscribe("b"), Mqtt(broker).subscribe("one"), Amqp(broker)
    assert "limits.links is 2" in tcp.refusal("subscribe", **{"from": "a"})
    assert "limits.queues is 3" in tcp.refusal("send", to="c")
    assert mqtt.try_subscribe("two").value == 0x97 and Mqtt(broker, refused=True).code.value == 0x97

    _links = [amqp.sender("a"), amqp.sender("b")]
    with pytest.raises(LinkDetached, match="limits.links is 2"):
        _link = amqp.connection.container.create_sender(amqp.connection.conn, "a")
        amqp.sync()
    # Proton keeps to the channel-max that it is told, so the session too many is begun by hand.
    bare, opening = broker.connect("amqp"), b"AMQP\0\1\0\0\0\0\0\x11\2\0\0\0\0\x53\x10\xc0\4\1\xa1\1c"
    bare.sendall(opening + b"\0\0\0\x12\2\0\0\2\0\x53\x11\xc0\5\4\x40\x43\x43\x43")
    assert b"limits.amqp_sessions is 2" in rest_of(bare)


def test_shapes_of_a_message(limited):
    broker = limited("topic_depth = 4\ngroup_length = 8\nproperties = 2")
    tcp, mqtt, amqp = Tcp(broker), Mqtt(broker), Amqp(broker)
    many = {"a": "1", "b": "2", "c": "3"}
    shapes = {
        "topic_depth": {"to": "topic://a/b/c/d/e"},
        "group_length": {"group": "g" * 9},
        "properties": {"properties": many},
    }
    for key, fields in shapes.items():
        assert f"limits.{key}" in tcp.refusal("send", **{"to": "q", **fields})
        message = Message(
            address=fields.get("to", "q"), group_id=fields.get("group"), properties=fields.get("properties")
        )
        [(state, condition)] = amqp.outcomes(amqp.offer(None, [message]))
        assert state == Delivery.REJECTED and f"limits.{key}" in condition.description
    assert mqtt.answer(mqtt.offer("a/b/c/d/e")).value == mqtt.try_subscribe("a/b/c/d/#").value == 0x97
    assert mqtt.answer(mqtt.offer("a", UserProperty=[("group-id", "g" * 9)])).value == 0x97
    mqtt.offer("a", UserProperty=list(many.items()))
    assert mqtt.until_disconnected().value == 0x97


def test_a_clients_text_stays_on_its_line_in_the_log(limited):
    broker = limited("", '[queue_defaults]\nmax_messages = 1\nwhen_full = "drop-oldest"')
    Tcp(broker).send_all("q\nERROR forged \x1b[2J", [{"body": ""}] * 2)
    broker.until_logged("forged")
    assert len(broker.log.splitlines()) == 1 and "\x1b" not in broker.log


@pytest.mark.parametrize(("config", "status"), [("", b"403"), ("[auth]\nanonymous = true", b"101")])
def test_a_foreign_web_page_gets_in_only_if_the_configuration_says_so(start, config, status):
    connection = start(config).connect("mqtt")
    connection.sendall(UPGRADE.replace(b"Host:", b"Origin: https://example.org\r\nHost:"))
    assert status in connection.recv(1000)
