"""A link that is cut again and again, and brokers that are killed. LANEMQ_BRIDGED says how many messages pass."""

import collections
import itertools
import json
import os
import time

import pytest
from harness import Tcp, lanemq, until
from harness.bridges import bridge, listeners_at
from harness.network import own_subnet

GROUPS = 50
FAULTS = 12


def fill(broker, count):
    Tcp(broker).send_all("uplink", ({"body": str(n // GROUPS), "group": str(n % GROUPS)} for n in range(count)))


def lanes(broker):
    lines = lanemq(
        "receive",
        "plant",
        "--json",
        "--count",
        broker.queue("plant")["ready"],
        "--url",
        broker.url("amqp"),
        timeout=300,
    )
    arrived = collections.defaultdict(list)
    for message in map(json.loads, lines.stdout.splitlines()):
        arrived[message["group"]].append(int(message["body"]))
    return list(arrived.values())


def disturb(receiver, count, faults):
    """Each fault comes once another share of the messages has arrived."""

    def until_arrived(wanted):
        return until(lambda: (ready := (receiver.queue("plant") or {"ready": 0})["ready"]) >= wanted and ready, "more")

    in_mid_flow = 0
    for number, fault in zip(range(1, FAULTS + 1), itertools.cycle(faults), strict=False):
        in_mid_flow += until_arrived(count * number // (FAULTS + 1)) < count
        fault()
    until_arrived(count)
    print(in_mid_flow, "faults came in mid-flow")
    assert in_mid_flow >= len(faults)


def losing_answers(network, sender, receiver):
    """Messages arrive and their acknowledgements do not, so that they have to be sent again."""

    def fault():
        network.cut(receiver, sender)
        time.sleep(0.1)
        network.sever()
        network.heal()

    return fault


@pytest.mark.timeout(400)
@pytest.mark.timeout(400)
@pytest.mark.parametrize("direction", ["out", "in"])
@pytest.mark.parametrize("protocol", ["amqp", "mqtt"])
def test_between_two_lanemq_brokers_all_arrive_once_and_in_order(start, network, protocol, direction):
    count, host = int(os.environ.get("LANEMQ_BRIDGED", 20_000)), f"{own_subnet()}.1"
    caller, callee = ("sender", "receiver") if direction == "out" else ("receiver", "sender")
    url = f"{protocol}://{network.link(caller, callee, host, 5672 if protocol == 'amqp' else 1883)}"
    addresses = ["queue://uplink", "queue://plant"][:: 1 if direction == "out" else -1]
    called, calling = start(listeners_at(host)), start()
    sender, receiver = (calling, called) if direction == "out" else (called, calling)
    fill(sender, count)
    calling.configure(bridge(url, direction, *addresses))
    calling.crash_and_restart()
    faults = [
        losing_answers(network, "sender", "receiver"),
        sender.crash_and_restart,
        network.sever,
        receiver.crash_and_restart,
    ]
    disturb(receiver, count, faults)
    sender.until_queue("uplink", ready=0, in_flight=0)
    assert lanes(receiver) == [list(range(count // GROUPS))] * GROUPS


@pytest.mark.timeout(400)
def test_by_way_of_mosquitto_all_arrive_in_order(start, network, other):
    count, middle = int(os.environ.get("LANEMQ_BRIDGED", 20_000)), other("mosquitto", "log_type subscribe")
    up, down = (
        f"mqtt://{network.link(name, 'middle', '127.0.0.1', middle.port('mqtt'))}" for name in ("site", "centre")
    )
    centre, site = start(bridge(down, "in", "plant", "t")), start()
    until(lambda: "t" in (line.split()[-1] for line in middle.log.splitlines()), "the subscription")
    fill(site, count)
    site.configure(bridge(up, "out", "uplink", "t"))
    site.crash_and_restart()
    faults = [losing_answers(network, "site", "middle"), site.crash_and_restart, centre.crash_and_restart]
    disturb(centre, count, faults)
    site.until_queue("uplink", ready=0, in_flight=0)
    assert lanes(centre) == [list(range(count // GROUPS))] * GROUPS
