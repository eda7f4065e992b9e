"""Bridges to RabbitMQ 4, which deletes what is rejected, or returned too often."""

import contextlib

import pytest
from harness import Amqp, Tcp, until
from harness.bridges import bridge, status, until_error, until_status
from harness.rabbitmq import RabbitMq
from proton import Message

QUORUM = {"x-queue-type": "quorum"}
QUEUES = [
    ("/", "full-block", QUORUM),
    ("/", "full-reject", QUORUM),
    ("/", "bad", QUORUM),
    ("/", "ring", {}),
    ("/", "small", {"x-max-length": 10, "x-overflow": "reject-publish"}),
    ("/", "orders", {}),
    ("prod", "orders", {}),
]


@pytest.fixture(scope="module")
def rabbit(tmp_path_factory):
    with contextlib.closing(RabbitMq(tmp_path_factory.mktemp("rabbitmq"), QUEUES)) as started:
        yield started


def client(rabbit, **options):
    return Amqp(rabbit, rabbit.url().replace("guest:guest@", ""), ("guest", "guest"), **options)


@pytest.mark.parametrize("when_full", ["block", "reject"])
def test_a_full_queue_holds_a_quorum_queue_back_and_the_link_stays(start, rabbit, when_full):
    source, bodies = f"/queues/full-{when_full}", [f"{number:010000}" for number in range(500)]
    client(rabbit).send_all(source, [Message(body, durable=True) for body in bodies])
    small = f'[limits]\nmemory = "4MiB"\n[[queues]]\nname = "q"\nmax_messages = 10\nwhen_full = "{when_full}"\n'
    site = start(small + bridge(rabbit.url(), "in", "q", source))
    until_status(site, forwarded=10, in_flight=490)
    assert [each["body"] for each in Tcp(site).subscribe("q").take(500, ack=True)] == bodies
    until_status(site, forwarded=500, failures=0, refused=0)


def test_what_cannot_be_taken_is_kept_here_and_shown(start, rabbit):
    messages = [Message("x" * 200_000, group_id="g"), Message("no group"), Message("fine", group_id="g")]
    client(rabbit).send_all("/queues/bad", messages)
    strict = '[limits]\nmessage_size = "1KiB"\n[[queues]]\nname = "q"\nrequire_group = true\n'
    site = start(strict + bridge(rabbit.url(), "in", "q", "/queues/bad"))
    until_status(site, forwarded=1, set_aside=2, in_flight=0)
    assert "it is kept in link.dlq" in status(site)["last_error"]

    site.configure("")
    dead = Amqp(site.crash_and_restart()).receiver("link.dlq").accept(2)
    causes = {len(each.body): each.annotation("x-opt-dead-description") for each in dead}
    assert "message_size" in causes[200_000] and "requires a group" in causes[8]


def test_a_message_that_has_looped_is_kept_here(start, rabbit):
    site = start(
        bridge(rabbit.url(), "out", "up", "/queues/ring", "out") + bridge(rabbit.url(), "in", "q", "/queues/ring")
    )
    Tcp(site).send("up", "round")
    assert Tcp(site).subscribe("link.dlq").one()["body"] == "round"
    until_error(site, "the bridges form a loop")


def test_the_path_of_the_url_is_the_virtual_host(start, rabbit):
    site = start(bridge(rabbit.url() + "/prod", "out", "q", "/queues/orders"))
    Tcp(site).send("q", "for prod")
    until_status(site, forwarded=1)
    assert status(site)["url"].endswith("/prod")
    assert not client(rabbit).receiver("/queues/orders").drain()
    assert client(rabbit, virtual_host="vhost:prod").receiver("/queues/orders").one().body == "for prod"


def test_a_queue_that_rejects_for_its_length_makes_the_bridge_wait(start, rabbit):
    impatient = "[queue_defaults]\nmax_deliveries = 1\n"
    site = start(impatient + bridge(rabbit.url(), "out", "q", "/queues/small"))
    bodies = [str(number) for number in range(15)]
    Tcp(site).send_all("q", ({"body": body, "group": "g"} for body in bodies))
    until(lambda: status(site)["refused"] >= 2, "two refusals")
    receiver = client(rabbit).receiver("/queues/small")
    assert [each.body for each in receiver.accept(15)] == bodies
    assert site.queue("q.dlq") is None
