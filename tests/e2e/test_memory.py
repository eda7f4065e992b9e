"""Everything that a client can make grow is counted, and gives way or waits. Nothing acknowledged is dropped for it."""

import pytest
from harness import Amqp, Mqtt, Tcp, until
from harness.mqtt import Bare, field
from proton import Message

MIB = 1 << 20


@pytest.fixture
def small(start):
    return lambda mebibytes, more="": start(f'[limits]\nmemory = "{mebibytes}MiB"\n{more}')


def memory(broker):
    overview = broker.api("overview")
    assert sum(overview["memory_by_category"].values()) == overview["memory_bytes"]
    assert overview["memory_bytes"] <= overview["memory_limit_bytes"], overview
    return overview["memory_by_category"]


def leave_session(broker, name="device", topic="t"):
    Mqtt(broker, name, clean=False, SessionExpiryInterval=3600).subscribe(topic).close()


def resume_session(broker, name="device"):
    return Mqtt(broker, name, clean=False, SessionExpiryInterval=3600)


def fill_with_groups(broker):
    filler = Tcp(broker)
    for number in range(3600):
        filler.offer("send", to="other", body="x", group=f"{number:01000}")
    until(lambda: broker.api("overview")["memory_full"])
    broker.until_logged("publishers wait")


def fill_with_bodies(broker):
    for queue in range(6):
        Amqp(broker).offer(f"other-{queue}", [Message(bytes(50_000))] * 45)
        broker.clients[-1].sync()
    until(lambda: broker.api("overview")["memory_full"])


def fill_with_retained(broker):
    device = Mqtt(broker)
    for number in range(50):
        device.offer(f"r/{number}", bytes(100 << 10), retain=True)
    broker.until_logged("no room for more retained")


@pytest.mark.parametrize("durable", [True, False])
@pytest.mark.parametrize("fill", [fill_with_groups, fill_with_bodies, fill_with_retained])
def test_an_offline_session_loses_nothing_when_others_fill_the_memory(small, fill, durable):
    broker, bodies = small(4), [str(number) for number in range(1001)]
    leave_session(broker)
    producer = Tcp(broker)
    producer.send_all("topic://t", ({"body": body, "durable": durable} for body in bodies[:-1]))
    fill(broker)
    producer.send("topic://t", bodies[-1], durable=durable)
    assert [each.payload.decode() for each in resume_session(broker).take(len(bodies))] == bodies
    assert broker.api("overview")["dropped"] == 0


@pytest.mark.parametrize("subscriber", ["persistent", "clean", "amqp"])
def test_a_subscriber_that_falls_behind_gets_all_that_was_acknowledged_from_the_disk(small, subscriber):
    broker, bodies = small(4), [f"{number:010000}" for number in range(1200)]
    if subscriber == "amqp":
        receiver = Amqp(broker).receiver("topic://t")
    else:
        expiry = 3600 * (subscriber == "persistent")
        receiver = Bare(broker, "slow", ReceiveMaximum=10, SessionExpiryInterval=expiry).subscribe("t", 1)
    Tcp(broker).send_all("topic://t", ({"body": body, "durable": False} for body in bodies))
    assert memory(broker)["bodies"] < 3 * MIB
    for body in bodies:
        if subscriber == "amqp":
            assert receiver.one().accept().body == body
        else:
            assert (message := receiver.one()).payload.decode() == body
            receiver.ack(Bare.PUBACK, message.mid)


def test_a_deep_session_costs_what_a_shallow_one_does_and_outlives_a_failover(plan):
    cluster, bodies = plan().form(), [str(number) for number in range(20_000)]
    leader, *others = cluster.roles()
    leave_session(leader)
    Tcp(leader).send_all("topic://t", ({"body": body} for body in bodies[:100]))
    shallow = memory(leader)["indexes"]
    Tcp(leader).send_all("topic://t", ({"body": body} for body in bodies[100:]))
    assert memory(leader)["indexes"] == shallow
    leader.kill()
    heir = cluster.until_led(*others)
    assert memory(heir)["indexes"] <= shallow and heir.items("sessions")[0]["ready"] == len(bodies)
    assert [each.payload.decode() for each in resume_session(heir).take(len(bodies))] == bodies


def test_dedup_ids_of_any_length_take_little_and_still_drop_repeats(small):
    broker = small(16)
    producer, consumer, long = Tcp(broker), Tcp(broker).subscribe("q", credit=1000), "x" * 1_000_000
    producer.send("q", "long", dedup_id=long)
    consumer.take(1, ack=True)
    for start in range(0, 135_000, 1000):
        producer.send_all("q", ({"body": "", "dedup_id": f"{number:036}"} for number in range(start, start + 1000)))
        consumer.take(1000, ack=True)
    assert memory(broker)["dedup_ids"] < 3 * MIB
    broker.until_queue("q", in_flight=0)
    broker.stop()

    repeats = [{"body": "repeat", "dedup_id": each} for each in (long, f"{0:036}", f"{134_999:036}")]
    Tcp(broker.start()).send_all("q", [*repeats, {"body": "new", "dedup_id": long + "y"}])
    assert Tcp(broker).subscribe("q").one()["body"] == "new"


def test_when_dedup_ids_have_taken_their_share_only_new_ids_wait(small):
    broker = small(1, '[queue_defaults]\nttl = "1ms"')
    producer = Amqp(broker)
    producer.send("q", "", properties={"dedup-id": "first"})
    filler = Tcp(broker)
    for start in range(0, 60_000, 1000):
        for number in range(start, start + 1000):
            filler.write("send", to="q", body="", dedup_id=str(number))
        filler.do("ping")
    broker.until_logged("no room for more dedup_ids")
    producer.send("q", "a repeat", properties={"dedup-id": "first"})
    producer.send("q", "without an id")
    assert memory(broker)["dedup_ids"] > MIB // 2


def test_dead_letters_in_memory_make_the_publisher_wait(small):
    broker = small(16)
    producer, consumer = Amqp(broker), Tcp(broker).subscribe("q")
    for rejected in range(10_000):
        [delivery] = producer.offer("q", [Message("x" * (64 << 10))])
        until(lambda last=delivery: producer.sync() or last.settled or memory(broker)["waiting_publishes"])
        if not delivery.settled:
            break
        consumer.settle(consumer.one(), "reject")
        assert rejected < 256
    Tcp(broker).send("elsewhere", "goes on", durable=False)
    Tcp(broker).subscribe("q.dlq").take(50, ack=True)
    producer.wait(lambda: delivery.settled)


def test_deep_filters_are_counted_and_refused_by_name(small):
    broker = small(16)
    device = Mqtt(broker)
    codes = (device.try_subscribe(f"{number}{'/x' * 127}") for number in range(10_000))
    assert next(code for code in codes if code.is_failure).value == 0x97
    assert memory(broker)["topic_trees"] > 8 * MIB
    assert 'lanemq_memory_category_bytes{category="topic_trees"} 1' in broker.http("/metrics")[1]

    listener = Mqtt(broker).subscribe("t")
    Mqtt(broker).publish("t", "goes on")
    assert listener.one().payload == b"goes on"
    device.close()
    until(lambda: memory(broker)["topic_trees"] < 10_000)


def test_lanes_with_long_names_are_counted_and_forgotten_once_idle(small):
    broker = small(16)
    producer, consumer = Tcp(broker), Tcp(broker).subscribe("q", credit=1000)
    for start in range(0, 20_000, 1000):
        producer.send_all("q", ({"body": "", "group": f"{number:01000}"} for number in range(start, start + 1000)))
        consumer.take(1000, ack=True)
    broker.until_queue("q", in_flight=0)
    assert memory(broker)["idle_lanes"] > 8 * MIB and broker.queue("q")["groups"] < 16_000


def test_persistent_sessions_are_refused_by_name_once_they_have_their_share(small):
    broker = small(1)
    with pytest.raises(AssertionError, match="no room for more sessions"):
        for number in range(1000):
            Bare(broker, str(number), SessionExpiryInterval=3600).vanish()
    assert memory(broker)["sessions"] > MIB // 2
    assert Bare(broker, "0", SessionExpiryInterval=3600).session_present
    Mqtt(broker).subscribe("t")


def test_others_are_served_between_one_clients_wide_publishes(start):
    broker = start()
    for number in range(2500):
        device = Bare(broker, str(number), SessionExpiryInterval=3600).subscribe("t", 1)
        device.input.close()
        device.socket.close()
    publisher, bystander = Bare(broker, "publisher"), Tcp(broker).subscribe("topic://t")
    publish = field("t") + b"\x00\x01\x00x"
    publisher.socket.sendall((bytes([0x32, len(publish)]) + publish) * 300)
    bystander.one()
    assert broker.api("overview")["published"] < 300
    for _ in range(300):
        publisher.expect(Bare.PUBACK, 1)
    assert broker.api("sessions?limit=1")["items"][0]["ready"] == 300


def test_the_end_of_a_deep_session_frees_its_name_at_once_and_its_disk_soon(broker):
    leave_session(broker)
    Tcp(broker).send_all("topic://t", [{"body": "old"}] * 30_000)
    device = Mqtt(broker, "device", clean=True).subscribe("t")
    Tcp(broker).send("topic://t", "new")
    assert device.one().payload == b"new"
    until(lambda: broker.api("overview")["stored_bytes"] == 0)


def test_many_subscribers_to_all_retained_messages_cost_little_until_they_read(plan):
    cluster, topics = plan(), [f"r/{number:05}" for number in range(10_000)]
    # The usual proxies run in this process, and its busy clients can stall them for seconds.
    cluster.network.link = lambda _caller, _callee, host, port: f"{host}:{port}"
    leader = cluster.form().until_led()
    device, epoch = Mqtt(leader), cluster.view(leader)["epoch"]
    # paho walks through all that is unanswered for each answer.
    for first in range(0, len(topics), 250):
        for packet_id in [device.offer(topic, "on", qos=1, retain=True) for topic in topics[first : first + 250]]:
            assert not device.answer(packet_id).is_failure
    for number in range(50):
        Bare(leader, str(number), ReceiveMaximum=10).subscribe("#", 1)
    greedy = Bare(leader, "greedy", ReceiveMaximum=10)
    greedy.send(0x82, b"\x00\x01\x00" + (field("#") + b"\x01") * 100)
    assert greedy.read() == (0x90, b"\x00\x01\x00" + b"\x01" * 100)
    assert leader.api("overview")["messages"] < 51 * 300

    reader = Mqtt(leader).subscribe("#")
    device.publish("later", "x")
    assert [each.topic for each in reader.take(len(topics) + 1)] == [*topics, "later"]
    assert cluster.view(leader)["epoch"] == epoch


def test_clients_that_acknowledge_nothing_and_leave_do_not_fill_the_memory(small):
    broker, names = small(4), [str(number) for number in range(20)]
    for name in names:
        leave_session(broker, name)
    Tcp(broker).send_all("topic://t", ({"body": str(number)} for number in range(5000)))
    devices = [Mqtt(broker, name, clean=False, manual_ack=True, SessionExpiryInterval=3600) for name in names]
    until(lambda: sum(each["in_flight"] for each in broker.items("sessions")) > 10_000)
    Tcp(broker).send("q", "goes on")
    memory(broker)
    for device in devices:
        device.vanish()
    until(lambda: memory(broker)["indexes"] < 100_000, "their return to the disk")
    received = resume_session(broker, "0").take(5000)
    assert [int(each.payload) for each in received] == list(range(5000)) and received[0].dup
