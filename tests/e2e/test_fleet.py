"""The main job: MQTT 3.1.1 devices feed AMQP workers."""

from collections import defaultdict

from harness import Amqp, Mqtt

CONFIG = """
[[topics]]
match = "devices/{device}/alarm"
group = "{device}"
priority = 9

[[topics]]
match = "devices/{device}/blip"
group = "{device}"
ttl = "50ms"

[[topics]]
match = "devices/{device}/#"
group = "{device}"

[[queues]]
name = "telemetry"
topics = ["devices/#"]
"""
DEVICES = [f"d{number}" for number in range(100)]
READINGS = 5


def test_a_fleet_is_handled_in_order_through_an_alarm_and_a_dead_worker(start, tls):
    broker = start(CONFIG, tls=tls)
    for name in DEVICES:
        device = Mqtt(broker, name, version=3)
        device.offer(f"devices/{name}/blip", "expired")
        device.publish_all(f"devices/{name}/temp", map(str, range(READINGS)))
        if name == "d77":
            device.publish(f"devices/{name}/alarm", str(READINGS))
    total = len(DEVICES) * READINGS + 1
    broker.until_queue("telemetry", ready=total)

    workers = [Amqp(broker).receiver("telemetry") for _ in range(3)]
    handled = defaultdict(list)

    def handle(worker, received):
        assert received.annotation("x-opt-mqtt-client-id") == received.message.group_id
        handled[received.message.group_id].append((worker, int(received.body)))
        received.accept()

    for kind in ["temp"] * READINGS + ["alarm"]:
        received = workers[0].one()
        assert received.message.address == f"topic://devices/d77/{kind}"
        handle(0, received)
        received.client.sync()
    for _round in range(12):
        for worker, receiver in enumerate(workers):
            for received in receiver.take(5):
                handle(worker, received)

    held = {(received.message.group_id, received.body) for received in workers[2].take(10)}
    workers[2].client.vanish()
    broker.until_queue("telemetry", consumers=2)
    repeats = set()
    while sum(map(len, handled.values())) < total:
        for worker in (0, 1):
            for received in workers[worker].drain(20):
                if received.message.delivery_count:
                    repeats.add((received.message.group_id, received.body))
                handle(worker, received)

    assert repeats == held
    for name in DEVICES:
        owners, numbers = zip(*handled[name], strict=True)
        assert list(numbers) == list(range(READINGS + (name == "d77")))
        survivors = owners[owners.count(2) :]
        assert len(set(survivors)) <= 1 and 2 not in survivors, f"{name} went to {owners}"
    assert {worker for history in handled.values() for worker, _ in history} == {0, 1, 2}
    assert workers[0].drain() == workers[1].drain() == []
