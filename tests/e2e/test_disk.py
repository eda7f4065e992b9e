"""A disk that is slow, fails or fills up."""

import signal
from pathlib import Path

import pytest
from harness import Amqp, Mqtt, Tcp, lanemq, preloading, until
from proton import Delivery, Message


@pytest.fixture
def faulty(start, tmp_path):
    """A broker whose flushes obey the files in `tmp_path`."""
    return start(env=preloading("flush", tmp_path))


def test_nothing_is_acknowledged_or_delivered_before_its_flush(faulty, tmp_path):
    amqp, mqtt3, mqtt5, tcp = Amqp(faulty), Mqtt(faulty, version=3), Mqtt(faulty), Tcp(faulty)
    amqp.send("q", "first")
    consumer, probe = Tcp(faulty).subscribe("q").subscribe("topic://probe"), Tcp(faulty)
    consumer.take(1, ack=True)

    (tmp_path / "hold").touch()
    deliveries = amqp.offer("q", [Message("amqp", durable=True)])
    amqp.sync()
    packets = [(mqtt3, mqtt3.offer("$queue/q", "qos 1")), (mqtt5, mqtt5.offer("$queue/q", "qos 2", qos=2))]
    request = tcp.offer("send", to="q", body="tcp")
    faulty.until_queue("q", ready=4)
    until((tmp_path / "held").exists)

    # A message that needs no disk passes through the core, after all the others.
    probe.send("topic://probe", "probe", durable=False)
    assert consumer.one()["body"] == "probe"
    amqp.sync()
    tcp.do("ping")
    assert not deliveries[0].settled and not tcp.answers and not mqtt3.answers and not mqtt5.answers

    (tmp_path / "hold").unlink()
    assert amqp.outcomes(deliveries) == [(Delivery.ACCEPTED, None)]
    assert not any(client.answer(packet).is_failure for client, packet in packets)
    assert tcp.answer(request)["op"] == "ok"
    assert {message["body"] for message in consumer.take(4)} == {"amqp", "qos 1", "qos 2", "tcp"}


def test_a_failed_flush_stops_the_broker_unacknowledged_and_it_reopens_whole(faulty, tmp_path):
    tcp, mqtt = Tcp(faulty), Mqtt(faulty)
    tcp.send_all("q", ({"body": str(number), "group": "g"} for number in range(100)))
    (tmp_path / "hold").touch()
    request = tcp.offer("send", to="q", body="doubtful")
    mqtt.offer("$queue/q", "doubtful")
    faulty.until_queue("q", ready=102)
    (tmp_path / "fail").touch()
    (tmp_path / "hold").unlink()

    with pytest.raises(ConnectionError):
        tcp.answer(request)
    mqtt.until_disconnected()
    assert not mqtt.answers
    assert faulty.wait() != 0
    assert "Input/output error" in faulty.log

    (tmp_path / "fail").unlink()
    consumer = Amqp(faulty.start()).receiver("q")
    kept = consumer.accept(faulty.queue("q")["ready"])
    assert [received.body for received in kept if received.message.group_id] == list(map(str, range(100)))


@pytest.fixture
def cramped(start, tmp_path):
    """A broker on a file system of its own, of 400 MiB, and a path that leads into that."""
    (tmp_path / "small").mkdir()
    mount = ["unshare", "-rm", "sh", "-c", f'mount -t tmpfs -o size=400m none {tmp_path}/small && exec "$@"', "sh"]
    broker = start(f'data_dir = "{tmp_path}/small/data"\n[limits]\ndisk_free = "160MiB"', prefix=mount)
    return broker, Path(f"/proc/{broker.process.pid}/root{tmp_path}/small")


def drain(broker, count):
    consumer = Amqp(broker).receiver("q")
    for number in range(count):
        assert consumer.one().accept().message.id == number
    consumer.close()


def test_on_a_disk_full_of_messages_publishers_wait_until_consumers_make_room(cramped):
    broker, _ = cramped
    producer, sent = Amqp(broker), 0
    while "below limits.disk_free" not in broker.log:
        last = producer.offer("q", [Message(bytes(1 << 20), id=sent, durable=True)])[0]
        until(lambda last=last: producer.sync() or last.settled or "below limits.disk_free" in broker.log)
        sent += 1
    waiting = producer.offer("q", [Message("waits", id=sent, durable=True)])
    producer.sync()
    Tcp(broker).send("memory", "needs no disk", durable=False)
    assert not waiting[0].settled

    drain(broker, sent + 1)
    assert producer.outcomes(waiting) == [(Delivery.ACCEPTED, None)]


def test_on_a_low_disk_the_log_and_the_overview_name_the_largest_backlogs(cramped):
    broker, _ = cramped
    Mqtt(broker, "tablet", clean=False, SessionExpiryInterval=60).subscribe("t").close()
    Tcp(broker).send("small", "x")
    producer, sent = Mqtt(broker), 0
    while not broker.api("overview")["disk_low"]:
        last, sent = producer.offer("t", bytes(1 << 20)), sent + 1
        until(lambda last=last: last in producer.answers or broker.api("overview")["disk_low"])
    broker.until_logged('largest backlogs on the low disk name="session tablet"')
    assert [each["name"] for each in broker.api("overview")["largest_backlogs"]] == ["session tablet", "small"]

    assert len(Mqtt(broker, "tablet", clean=False).take(sent)) == sent


def test_a_disk_that_something_else_fills_still_lets_consumers_work(cramped):
    broker, disk = cramped
    producer = Amqp(broker)
    producer.send_all("q", [Message(bytes(1000), id=number, durable=True) for number in range(500)])
    # If the broker looked during the last few writes, they would also take the reserve that it then gives up.
    broker.process.send_signal(signal.SIGSTOP)
    with pytest.raises(OSError, match="No space"), open(disk / "other", "wb", buffering=0) as other:
        while True:
            other.write(bytes(1 << 20))
    broker.process.send_signal(signal.SIGCONT)
    broker.until_logged("below limits.disk_free")

    mqtt = Mqtt(broker)
    packets = [mqtt.offer("$queue/elsewhere", bytes(1 << 20)) for _ in range(6)]
    assert mqtt.answer(packets[0]).value == 0x97
    waiting = producer.offer("q", [Message("waits", durable=True)])
    producer.sync()
    drain(broker, 500)
    broker.until_queue("q", ready=0, in_flight=0)

    (disk / "other").unlink()
    assert producer.outcomes(waiting) == [(Delivery.ACCEPTED, None)]


def test_a_second_broker_on_the_directory_is_refused_by_name(broker):
    error = lanemq("serve", "--config", broker.config_file, check=False).stderr
    assert "another broker is using it" in error and str(broker.directory / "lanemq-data") in error
    Tcp(broker).send("q", "the first goes on")


@pytest.mark.parametrize("command", ["serve", "check"])
def test_a_newer_directory_is_refused(broker, command):
    broker.stop()
    (broker.directory / "lanemq-data/shard-0/format").write_text("lanemq data format 99\n")
    result = lanemq(command, "--config", broker.config_file, check=False)
    assert result.returncode == 1 and "format 99" in result.stderr and "newer lanemq" in result.stderr
