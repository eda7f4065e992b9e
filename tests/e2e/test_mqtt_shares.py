"""Shared subscriptions and queues under the lane rules, with MQTT and AMQP members."""

from collections import defaultdict

from harness import Amqp, Mqtt, until
from harness.mqtt import Bare, user_properties

RULES = """
[[topics]]
match = "dev/{device}/alarm"
group = "{device}"
priority = 9

[[topics]]
match = "dev/{device}/#"
group = "{device}"
"""
SHARE = "$share/workers/dev/#"


def test_each_device_stays_in_order_with_one_member_while_another_joins(start):
    broker = start(RULES)
    devices, handled = [f"dev/{number}" for number in range(30)], defaultdict(list)
    members = [Mqtt(broker, version=version).subscribe(SHARE) for version in (3.1, 3, 5)]
    publisher = Mqtt(broker, version=3)
    for reading in range(100):
        if reading == 50:
            until(lambda: sum(member.messages.qsize() for member in members) == 1500)
            members.append(Mqtt(broker).subscribe(SHARE))
            devices.append("dev/late")
        sent = [publisher.offer(device, str(reading)) for device in devices]
        if reading % 10 == 9:
            publisher.answer(sent[-1])
    until(lambda: sum(member.messages.qsize() for member in members) == 3050)
    for number, member in enumerate(members):
        for message in member.take(member.messages.qsize()):
            handled[message.topic].append((number, int(message.payload)))
    assert handled.pop("dev/late") == [(3, reading) for reading in range(50, 100)]
    for history in handled.values():
        assert history == [(history[0][0], reading) for reading in range(100)]
    assert {history[0][0] for history in handled.values()} == {0, 1, 2}


def test_an_amqp_member_resumes_the_lane_of_a_lost_mqtt_member(start):
    broker = start(RULES)
    mqtt, publisher = Mqtt(broker, manual_ack=True).subscribe(SHARE), Mqtt(broker, version=3)
    publisher.publish_all("dev/a", "123")
    amqp = Amqp(broker).receiver(SHARE)
    amqp.link.flow(10)
    amqp.client.sync()
    publisher.publish("dev/b", "1")
    publisher.publish("dev/a", "4")
    assert amqp.one().accept().message.group_id == "b"

    held = mqtt.take(4)
    assert [dict(user_properties(message)) for message in held] == [{"group-id": "a", "group-seq": n} for n in "1234"]
    mqtt.ack(held[0])
    mqtt.sync()
    mqtt.vanish()
    resumed = [(received.body, received.message.delivery_count) for received in amqp.accept(3)]
    assert resumed == [(b"2", 1), (b"3", 1), (b"4", 1)]


def test_an_offline_member_gets_nothing_and_keeps_the_share_alive(broker):
    def join(name):
        return Mqtt(broker, name, version=3, clean=False)

    def leave(member, consumers):
        member.sync()
        member.close()
        broker.until_queue(SHARE, consumers=consumers)

    a, b = join("a").subscribe(SHARE), join("b").subscribe(SHARE)
    leave(b, 1)
    Mqtt(broker).publish_all("dev/1", map(str, range(100)))
    assert [int(message.payload) for message in a.take(100)] == list(range(100))
    broker.until_queue(SHARE, in_flight=0)
    leave(a, 0)
    Mqtt(broker).publish_all("dev/1", map(str, range(100, 200)))
    broker.crash_and_restart()
    assert [int(message.payload) for message in join("b").take(100)] == list(range(100, 200))


def test_an_alarm_from_an_old_device_goes_before_a_stored_backlog(start):
    broker = start(RULES + '[[queues]]\nname = "telemetry"\ntopics = ["dev/#"]')
    Mqtt(broker, version=3).publish_all("dev/d1/temp", map(str, range(10_000)))
    Mqtt(broker, version=3).publish("dev/d2/alarm", "fire")
    worker = Bare(broker.crash_and_restart(), "worker", ReceiveMaximum=1).subscribe("$queue/telemetry", 1)
    message = worker.one()
    assert (message.topic, message.payload) == ("$queue/telemetry", b"fire")
    assert dict(user_properties(message))["source"] == "topic://dev/d2/alarm"
    for reading in range(100):
        worker.ack(Bare.PUBACK, message.mid)
        message = worker.one()
        assert int(message.payload) == reading
    worker.vanish()
    broker.until_queue("telemetry", consumers=0)
    worker = Bare(broker, "worker").subscribe("$queue/telemetry", 0)
    assert [int(worker.one().payload) for _ in range(99, 10_000)] == list(range(99, 10_000))


def test_a_failing_puback_makes_a_dead_letter(broker):
    member = Bare(broker, "member").subscribe(SHARE, 1)
    Mqtt(broker).publish("dev/1", "poison")
    member.ack(Bare.PUBACK, member.one().mid, 0x80)
    dead = Mqtt(broker).subscribe("$queue/workers.dlq").one()
    assert (dead.payload, dict(user_properties(dead))["dead-reason"]) == (b"poison", "rejected")
    member.expect_nothing()


def test_a_member_that_unsubscribes_keeps_its_lane_until_it_has_settled(start):
    broker = start(RULES)
    leaver, publisher = Mqtt(broker, manual_ack=True).subscribe(SHARE), Mqtt(broker)
    publisher.publish("dev/a", "first")
    held = leaver.one()
    stayer = Bare(broker, "stayer").subscribe(SHARE, 1)
    leaver.unsubscribe(SHARE)
    leaver.sync()
    publisher.publish("dev/a", "second")
    stayer.expect_nothing()
    leaver.ack(held)
    assert stayer.one().payload == b"second"


def test_a_share_grants_at_most_qos_1(broker):
    member = Mqtt(broker)
    assert member.try_subscribe(SHARE, 2).value == 1
    member.publish("dev/1", qos=2)
    assert member.one().qos == 1
