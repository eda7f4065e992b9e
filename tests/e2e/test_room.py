"""Full queues and full memory, in each protocol's own way."""

from harness import Amqp, Mqtt, Tcp
from proton import Delivery, Message


def limited(when_full):
    return f'[[queues]]\nname = "q"\nmax_messages = 2\nwhen_full = "{when_full}"'


def test_a_full_queue_holds_publishers_back_without_wedging_their_acks(start):
    broker = start(limited("block"))
    tcp, mqtt, amqp = Tcp(broker), Mqtt(broker, version=3), Amqp(broker)
    requests = [tcp.offer("send", to="q", body=f"tcp {number}") for number in range(5)]
    broker.until_queue("q", ready=2)
    packets = [mqtt.offer("$queue/q", f"mqtt {number}") for number in range(5)]
    deliveries = amqp.offer("q", [Message(f"amqp {number}", durable=True) for number in range(5)])
    amqp.sync()
    mqtt.sync()
    assert broker.queue("q")["ready"] == 2 and not mqtt.answers and not deliveries[0].settled

    taken = [message["body"] for message in tcp.subscribe("q").take(15, ack=True)]
    assert sorted(taken, key=lambda body: body[0]) == [
        f"{name} {n}" for name in ("amqp", "mqtt", "tcp") for n in range(5)
    ]
    assert all(tcp.answer(request)["op"] == "ok" for request in requests)
    assert not any(mqtt.answer(packet).is_failure for packet in packets)
    assert amqp.outcomes(deliveries) == [(Delivery.ACCEPTED, None)] * 5


def test_past_its_read_ahead_a_held_publisher_is_refused(start):
    broker = start(limited("block"))
    tcp = Tcp(broker)
    requests = [tcp.offer("send", to="q", body="x" * (1 << 20)) for _ in range(8)]
    assert [tcp.answer(request)["op"] for request in requests[:3]] == ["ok", "ok", "error"]


def test_a_rejecting_queue_says_why(start):
    broker = start(limited("reject"))
    Tcp(broker).send_all("q", [{"body": ""}] * 2)
    assert "is full" in Tcp(broker).refusal("send", to="q", body="")
    assert Amqp(broker).refusal("q", "").name == "amqp:resource-limit-exceeded"
    new, old = Mqtt(broker), Mqtt(broker, version=3)
    assert new.answer(new.offer("$queue/q")).value == 0x97
    old.offer("$queue/q")
    old.until_disconnected()
    assert not old.answers and broker.queue("q")["ready"] == 2


def test_dropping_the_oldest_is_counted_and_logged(start):
    broker = start(limited("drop-oldest"))
    Tcp(broker).send_all("q", ({"body": str(number)} for number in range(5)))
    assert [received.body for received in Amqp(broker).receiver("q").drain()] == ["3", "4"]
    assert broker.queue("q")["counts"]["dropped"] == 3 and 'dropping messages queue="q"' in broker.log


def test_one_forgotten_queue_does_not_take_all_memory(start):
    broker = start('[queue_defaults]\nwhen_full = "reject"\n[limits]\nmemory = "8MiB"')
    client, large = Amqp(broker), bytes(100_000)
    outcomes = client.outcomes(client.offer("forgotten", [Message(large) for _ in range(80)]))
    assert 38 <= [state for state, _ in outcomes].count(Delivery.ACCEPTED) <= 43
    client.send("other", large, durable=False)


def test_a_durable_backlog_may_be_larger_than_memory(start):
    broker = start('[limits]\nmemory = "2MiB"')
    client = Amqp(broker)
    client.send_all("q", [Message(bytes([n]) * 100_000, group_id=str(n % 7), durable=True) for n in range(200)])
    received = client.receiver("q").accept(200)
    by_lane = sorted((one.body for one in received), key=lambda body: body[0] % 7)
    assert by_lane == [bytes([n]) * 100_000 for lane in range(7) for n in range(lane, 200, 7)]
