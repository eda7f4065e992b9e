"""One datagram is one message."""

import socket

import pytest
from harness import Tcp, lanemq

CONFIG = """
topics = [{ match = "trackers", group = "{client}" }]
queues = [{ name = "all", topics = ["trackers"] }]
limits = { message_size = 60000 }
[[listeners]]
protocol = "udp"
bind = "127.0.0.1:0"
to = "topic://trackers"
"""


def send(broker, source, *bodies):
    with socket.socket(type=socket.SOCK_DGRAM) as tracker:
        tracker.bind((source, 0))
        for body in bodies:
            tracker.sendto(body, ("127.0.0.1", broker.port("udp")))


def test_each_datagram_is_a_message_and_its_sender_is_the_client(start):
    broker = start(CONFIG)
    send(broker, "127.0.0.2", b"two\nlines\n", b"", b"x" * 60_001, b"y" * 60_000)
    send(broker, "127.0.0.3", b"\xff")
    broker.until_queue("all", ready=4)
    # Datagrams get no ack. This one's says that all before it is flushed.
    Tcp(broker).send("later", "")
    received = [
        (each["group"], each.get("body", each.get("body_base64")))
        for each in Tcp(broker.crash_and_restart()).subscribe("all").take(4, ack=True)
    ]
    assert sorted(received) == sorted(
        [("127.0.0.2", "two\nlines\n"), ("127.0.0.2", ""), ("127.0.0.2", "y" * 60_000), ("127.0.0.3", "/w==")]
    )
    assert "limits.message_size is 60000" in broker.log


def test_a_refused_datagram_takes_no_other_with_it(start):
    users = """users = [
      { name = "t", send = ["topic://trackers"], groups = ["127.0.0.3"] },
      { name = "r", password = "r", admin = true },
    ]"""
    broker = start(f'{users}\n{CONFIG}user = "t"')
    for source in ("127.0.0.2", "127.0.0.3"):
        send(broker, source, source.encode())
    assert Tcp(broker, ("r", "r")).subscribe("all").one()["body"] == "127.0.0.3"


def test_a_follower_takes_datagrams_before_and_after_a_failover(plan):
    cluster = plan(CONFIG).form()
    leader, *others = cluster.roles()
    send(others[0], "127.0.0.2", b"before")
    leader.until_queue("all", ready=1)
    leader.api("queues/flushed", "PUT")
    leader.kill()
    follower = next(node for node in others if node is not cluster.until_led(*others))
    send(follower, "127.0.0.2", b"after")
    assert [each["body"] for each in Tcp(follower).subscribe("all").take(2, ack=True)] == ["before", "after"]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ("", "to: is missing"),
        ('to = "q"\nframing = "lines"', "one message"),
        ('to = "q"\ninterface = "10.0.0.1"', "multicast"),
    ],
)
def test_a_wrong_listener_is_refused_with_its_cause(tmp_path, keys, cause):
    (tmp_path / "lanemq.toml").write_text(f'[[listeners]]\nprotocol = "udp"\nbind = "127.0.0.1:0"\n{keys}')
    assert cause in lanemq("check", "--config", tmp_path / "lanemq.toml", check=False).stderr
