"""A subscriber that stops reading."""

import re
from pathlib import Path

from harness import Mqtt
from harness.mqtt import Bare, figure

COUNT, SIZE = 2000, 64 << 10


def peak_memory(broker):
    return int(re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{broker.process.pid}/status").read_text())[1]) << 10


def test_a_stalled_reader_costs_bounded_memory_and_only_its_own_messages(start):
    broker = start('[subscriptions]\nmax_bytes = "4MiB"')
    counter = Mqtt(broker).subscribe("$SYS/broker/publish/messages/dropped")
    assert counter.one().payload == b"0"
    slow, quick = Bare(broker, "slow").subscribe("t", 0), Bare(broker, "quick").subscribe("t", 0)
    publisher, before = Bare(broker, "publisher"), peak_memory(broker)
    for number in range(COUNT):
        publisher.send(0x30, b"\x00\x01t\x00" + number.to_bytes(2) + bytes(SIZE))
        assert quick.one().payload[:2] == number.to_bytes(2)
    assert peak_memory(broker) - before < COUNT * SIZE / 3

    slow.send(0xC0)
    slow.publish("elsewhere", b"", 1, 9)
    numbers, answers = [], []
    while len(answers) < 2 or numbers[-1] != COUNT - 1:
        kind, body = slow.read()
        if kind == 0x30:
            numbers.append(int.from_bytes(body[4:6]))
        else:
            answers.append((kind, body))
    assert answers == [(0xD0, b""), (Bare.PUBACK, b"\x00\x09")]
    assert numbers == sorted(set(numbers)) and len(numbers) < COUNT

    while (dropped := int(counter.one().payload)) < COUNT - len(numbers):
        pass
    assert dropped == COUNT - len(numbers)
    assert float(figure(broker, "load/publish/dropped/1min")) > 0
    broker.until_logged("slow")
