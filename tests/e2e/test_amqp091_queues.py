"""Queues that AMQP 0-9-1 clients declare, with their arguments and their consumers."""

import pytest
from harness import Amqp, Tcp, until
from harness.amqp091 import Pika


def bodies(messages):
    return [message.body.decode() for message in messages]


def test_a_work_queue_shares_its_tasks_by_prefetch_and_keeps_what_a_worker_leaves(start, tls):
    broker = start(tls=tls)
    sender = Pika(broker).declare("tasks").confirming()
    slow, fast = Pika(broker).consume("tasks", prefetch=1), Pika(broker)
    for number in range(5):
        sender.publish("tasks", str(number), delivery_mode=2)
    assert bodies(slow.sync()) == ["0"]
    assert bodies(fast.consume("tasks", auto_ack=True).take(4)) == ["1", "2", "3", "4"]
    slow.close()
    again = fast.one()
    assert (again.body, again.method.redelivered) == (b"0", True)


def test_every_property_and_a_large_body_arrive_unchanged(broker):
    properties = {
        **{
            name: name
            for name in [
                "content_type",
                "content_encoding",
                "correlation_id",
                "reply_to",
                "message_id",
                "type",
                "app_id",
            ]
        },
        "headers": {"text": "é", "nested": {"list": [1, None, True, {"deep": b"\xff"}]}, "long": 1 << 40},
        "delivery_mode": 2,
        "priority": 200,
        "expiration": "600000",
        "timestamp": 1234,
        "user_id": "guest",
        "cluster_id": "c",
    }
    body = bytes(range(256)) * 4000
    Pika(broker).declare("q").confirming().publish("q", body, **properties)
    message = Pika(broker.crash_and_restart(), frame_max=8192).consume("q").one()
    assert (vars(message.properties), message.body) == (properties, body)


def test_a_requeued_message_keeps_its_place(broker):
    client = Pika(broker).declare("q")
    for body in "abcd":
        client.publish("q", body)
    held = [client.get("q", auto_ack=False) for _ in range(3)]
    client.basic_nack(held[1].tag, multiple=True)
    assert client.drain("q") == ["a", "b", "d"]


def test_a_prefetch_for_the_whole_channel_is_shared_and_can_change(broker):
    client = Pika(broker).declare("a").declare("b")
    client.basic_qos(prefetch_count=3, global_qos=True)
    client.consume("a").consume("b")
    for queue in "ab" * 4:
        client.publish(queue)
    assert len(client.sync()) == 3
    client.basic_ack(2, multiple=True)
    assert len(client.sync()) == 2
    client.basic_qos(prefetch_count=0, global_qos=True)
    assert len(client.sync()) == 3


@pytest.mark.parametrize("by", ["header", "argument", "file"])
def test_a_pool_handles_each_group_in_order_with_one_worker_at_a_time(start, by):
    broker = start('[[queues]]\nname = "orders"\nauto_group = "routing-key"' * (by == "file"))
    sender = Pika(broker).declare("orders", **({"auto_group": "routing-key"} if by == "argument" else {}))
    sender.queue_bind("orders", "amq.fanout")
    workers = [Pika(broker).consume("orders", prefetch=10) for _ in range(2)]
    for number in range(3):
        for key in "abcd":
            sender.publish(key, str(number), "amq.fanout", headers={"group-id": key} if by == "header" else None)
    sender.sync()
    owners = []
    for number in range(3):
        held = []
        while len(held) < 4:
            held += [(worker, message) for worker in workers for message in worker.sync()]
        assert sorted((each.headers["group-id"], each.headers["group-seq"], int(each.body)) for _, each in held) == [
            (key, number + 1, number) for key in "abcd"
        ]
        owners.append({(id(worker), message.method.routing_key) for worker, message in held})
        for worker, message in held:
            worker.basic_ack(message.tag)
    assert owners[0] == owners[1] == owners[2]


@pytest.mark.parametrize("restart", [False, True], ids=["from-memory", "from-disk"])
def test_a_retry_queue_sends_a_rejected_message_back_and_x_death_counts(broker, restart):
    client = Pika(broker).confirming()
    client.declare("work", dead_letter_exchange="", dead_letter_routing_key="wait")
    client.declare("wait", message_ttl=50, dead_letter_exchange="", dead_letter_routing_key="work")
    client.publish("work", "job", delivery_mode=2, expiration="600000")
    for _ in range(2):
        client.basic_reject(until(lambda client=client: client.get("work", auto_ack=False)).tag, requeue=False)
        client.close()
        client = Pika(broker.crash_and_restart() if restart else broker)
    message = client.consume("work").one()
    deaths = [
        (each["queue"], each["reason"], each["count"], each["routing-keys"]) for each in message.headers["x-death"]
    ]
    assert deaths == [("wait", "expired", 2, ["wait"]), ("work", "rejected", 2, ["work"])]
    assert (message.headers["x-first-death-queue"], message.headers["x-last-death-reason"]) == ("work", "expired")
    assert (message.properties.expiration, message.headers["x-death"][1]["original-expiration"]) == (None, "600000")


def test_a_message_that_comes_back_through_a_retry_queue_is_no_duplicate(broker):
    client = (
        Pika(broker)
        .declare("work")
        .declare("wait", message_ttl=1, dead_letter_exchange="", dead_letter_routing_key="work")
    )
    for queue in ["work", "wait"]:
        client.publish(queue, queue, headers={"dedup-id": "1"})
    assert bodies(client.consume("work").take(2)) == ["work", "wait"]


def test_a_quorum_queue_stores_transient_messages_too(broker):
    Pika(broker).declare("q", queue_type="quorum").confirming().publish("q", "kept")
    assert Pika(broker.crash_and_restart()).drain("q") == ["kept"]


def test_lost_consumers_do_not_change_the_order(broker):
    sender = Pika(broker).declare("q").confirming()
    for number in range(6):
        sender.publish("q", str(number))
    for _ in range(4):
        worker = Pika(broker).consume("q", prefetch=3)
        assert bodies(worker.take(3)) == list("012")
        worker.discard()
        broker.until_queue("q", consumers=0)


def test_the_delivery_limit_ends_a_message_that_makes_its_worker_close(broker):
    client = Pika(broker).declare("q", delivery_limit=2)
    client.publish("q")
    for _ in range(3):
        assert client.get("q", auto_ack=False)
        client.channel.close()
        client.reopen()
    assert client.count("q") == 0


def test_dead_letters_that_multiply_stop_at_the_memory_limit(start):
    broker = start('[limits]\nmemory = "16MiB"')
    client, queues = Pika(broker), [str(number) for number in range(12)]
    for queue in queues:
        client.declare(queue, message_ttl=1, dead_letter_exchange="amq.fanout").queue_bind(queue, "amq.fanout")
    client.publish("0", "x" * 1000)
    seen = []

    def has_come_to_rest():
        seen.append(broker.api("overview"))
        return seen[-1]["memory_full"] and [each["published"] for each in seen[-20:]] == [seen[-1]["published"]] * 20

    until(has_come_to_rest)
    assert max(sum(each["memory_by_category"].values()) for each in seen) <= 16 << 20
    for queue in queues:
        client.queue_delete(queue)
    until(lambda: not broker.api("overview")["memory_full"])


def test_dead_letters_that_wait_for_memory_arrive_in_order(start):
    broker = start('[limits]\nmemory = "16MiB"')
    client = Pika(broker).confirming().declare("work", dead_letter_exchange="", dead_letter_routing_key="dead")
    client.declare("dead", durable=False)
    for number in range(300):
        client.publish("work", f"{number} {'x' * 100_000}", delivery_mode=2)
    client.basic_nack(client.consume("work").take(300)[-1].method.delivery_tag, multiple=True, requeue=False)
    until(lambda: broker.api("overview")["memory_full"])
    assert client.count("dead") < 170
    assert [int(each.body.split()[0]) for each in client.consume("dead", auto_ack=True).take(300)] == list(range(300))


@pytest.mark.parametrize("size", [2, 70])
def test_a_dead_letter_does_not_circle_for_ever(broker, size):
    client = Pika(broker)
    for number in range(size):
        client.declare(
            str(number), message_ttl=1, dead_letter_exchange="", dead_letter_routing_key=str((number + 1) % size)
        )
    client.publish("0")
    until(lambda: broker.api("overview")["dropped"] == 1)


def test_the_delivery_limit_counts_and_then_dead_letters(broker):
    client = (
        Pika(broker)
        .declare("dead")
        .declare("q", queue_type="quorum", delivery_limit=2, dead_letter_exchange="amq.fanout")
    )
    client.queue_bind("dead", "amq.fanout")
    client.consume("q").publish("q")
    for count in [None, 1, 2]:
        message = client.one()
        assert message.headers.get("x-delivery-count") == count
        client.basic_nack(message.tag)
    assert client.consume("dead").one().headers["x-first-death-reason"] == "delivery_limit"


@pytest.mark.parametrize(
    ("overflow", "kept", "dead"),
    [("drop-head", "bc", "a"), ("reject-publish", "ab", ""), ("reject-publish-dlx", "ab", "c")],
)
def test_a_queue_at_its_length(broker, overflow, kept, dead):
    client = Pika(broker).declare("dead")
    client.declare("q", max_length=2, overflow=overflow, dead_letter_exchange="", dead_letter_routing_key="dead")
    for body in "abc":
        client.publish("q", body)
    until(lambda: client.count("dead") == len(dead))
    assert (client.drain("q"), client.drain("dead")) == (list(kept), list(dead))


def test_a_message_without_time_to_live_reaches_only_a_consumer_that_waits(broker):
    client = Pika(broker).declare("q").confirming()
    client.publish("q", "late", expiration="0")
    client.consume("q").publish("q", "at once", expiration="0")
    assert client.one().body == b"at once"


def test_queues_end_with_their_connection_their_last_consumer_or_their_last_use(broker):
    owner, other = Pika(broker), Pika(broker)
    own = owner.queue_declare("", exclusive=True).method.queue
    assert other.refusal(lambda: other.consume(own))[0] == 405
    other.queue_declare("auto", auto_delete=True)
    other.consume("auto").basic_cancel(other.tag)
    other.declare("unused", expires=100)
    owner.close()
    until(lambda: broker.items("queues") == [])


def test_a_single_active_consumer_hands_over_and_a_higher_priority_goes_first(broker):
    sender = Pika(broker).declare("one", single_active_consumer=True).declare("ranked").confirming()
    first, second = Pika(broker).consume("one").consume("ranked"), Pika(broker).consume("one")
    second.consume("ranked", arguments={"x-priority": 5})
    for queue in ["one", "ranked"] * 2:
        sender.publish(queue, queue)
    assert (bodies(first.sync()), bodies(second.sync())) == (["one"] * 2, ["ranked"] * 2)
    first.close()
    assert bodies(second.take(2)) == ["one"] * 2


def test_a_consumer_hears_that_its_queue_was_deleted(broker):
    client, cancelled = Pika(broker).declare("q").consume("q"), []
    client.add_on_cancel_callback(cancelled.append)
    broker.api("queues/q", "DELETE")
    assert client.wait(lambda: cancelled)[0].method.consumer_tag == client.tag


def test_a_consumer_that_never_settles_loses_its_channel(start):
    client = Pika(start('[queue_defaults]\nack_timeout = "200ms"')).declare("q").consume("q")
    client.publish("q")
    assert "ack_timeout" in client.refusal(lambda: client.wait(lambda: False))[1]
    assert client.get("q").method.redelivered


def test_a_transaction_moves_messages_as_a_whole_or_not_at_all(broker):
    client = Pika(broker).declare("in").declare("out")
    client.tx_select()
    for body in "ab":
        client.publish("in", body, delivery_mode=2, headers={"group-id": "g"})
    client.tx_commit()
    for commits in [False, True]:
        client = Pika(broker).consume("in")
        client.tx_select()
        for _ in range(2):
            message = client.one()
            client.publish("out", message.body, delivery_mode=2)
            client.basic_ack(message.tag)
        if commits:
            client.tx_commit()
        client.sync()
        broker.crash_and_restart()
        assert Pika(broker).count("out") == (2 if commits else 0)
    assert Pika(broker).count("in") == 0


def test_a_queue_from_elsewhere_can_be_declared_and_its_dead_letters_show_their_past(start):
    broker = start('[[queues]]\nname = "q"\nttl = "1h"')
    Tcp(broker).send("q", "a")
    client = Pika(broker).declare("q").declare("q", message_ttl=3_600_000)
    code, text = client.refusal(lambda: client.declare("q", message_ttl=5))
    assert code == 406 and "x-message-ttl" in text
    client.basic_reject(client.get("q", auto_ack=False).tag, requeue=False)
    assert client.get("q.dlq").headers["x-death"][0]["queue"] == "q"


def test_another_protocol_sees_why_a_message_has_died(broker):
    client = (
        Pika(broker).declare("dead").declare("q", max_length=0, dead_letter_exchange="", dead_letter_routing_key="dead")
    )
    client.publish("q")
    assert Amqp(broker).receiver("dead").one().annotation("x-opt-dead-reason") == "max-length"


@pytest.mark.parametrize(
    ("action", "code", "cause"),
    [
        (lambda client: client.declare("q", queue_type="stream"), 406, "x-queue-type"),
        (lambda client: client.declare("q", consumer_timeout=5), 406, "x-consumer-timeout"),
        (lambda client: client.declare("q", message_ttl="5"), 406, "x-message-ttl"),
        (lambda client: client.declare("q", dead_letter_routing_key="k"), 406, "x-dead-letter-exchange"),
        (lambda client: client.declare("q").declare("q", durable=False), 406, "inequivalent arg 'durable'"),
        (lambda client: client.declare("amq.mine"), 403, "amq."),
        (lambda client: client.exchange_declare("e", "x-delayed-message"), 406, "x-delayed-message"),
        (lambda client: client.declare("q").consume("q", arguments={"x-stream-offset": 1}), 406, "x-stream-offset"),
        (lambda client: client.consume("missing"), 404, "no queue 'missing'"),
        (lambda client: client.publish("k", exchange="missing"), 404, "no exchange 'missing'"),
        (lambda client: client.publish("q", headers={"CC": ["k"]}), 406, "CC"),
        (lambda client: client.publish("q", expiration="soon"), 406, "invalid expiration 'soon'"),
        (lambda client: client.publish("q", b"x" * 2000), 406, "limits.message_size"),
        (lambda client: client.publish("q", reply_to="amq.rabbitmq.reply-to"), 406, "reply consumer"),
        (lambda client: client.basic_ack(7), 406, "unknown delivery tag 7"),
    ],
)
def test_a_refusal_has_its_code_names_its_cause_and_ends_only_the_channel(start, action, code, cause):
    client = Pika(start("[limits]\nmessage_size = 1000"))
    refused = client.refusal(lambda: action(client))
    assert refused[0] == code and cause in refused[1]
