"""The figures under $SYS/broker."""

import re

from harness import Mqtt, lanemq
from harness.mqtt import figure


def test_the_figures_describe_the_broker(broker):
    Mqtt(broker, "away", version=3, clean=False).subscribe("a").subscribe("b").close()
    Mqtt(broker).publish("a", "x", retain=True)
    broker.crash_and_restart()
    expected = {
        "clients/disconnected": "1",
        "subscriptions/count": "2",
        "retained messages/count": "1",
        "messages/stored": "2",
        "load/publish/dropped/15min": "0.00",
        "version": "lanemq version " + lanemq("--version").stdout.split()[1],
    }
    monitor, figures = Mqtt(broker).subscribe("$SYS/#"), {}
    while not figures.keys() >= {*expected, "uptime"}:
        message = monitor.one()
        figures[message.topic.removeprefix("$SYS/broker/")] = message.payload.decode()
    assert {name: figures[name] for name in expected} == expected
    assert re.fullmatch(r"\d+ seconds", figures["uptime"])


def test_a_wildcard_does_not_reach_them_and_a_client_cannot_forge_them(broker):
    client = Mqtt(broker).subscribe("#").subscribe("+/broker/#")
    assert client.answer(client.offer("$SYS/broker/version", "forged", retain=True)) == 0x87
    client.publish("mark")
    assert client.one().topic == "mark"
    assert figure(broker, "version").startswith("lanemq")
