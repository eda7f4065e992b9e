"""Seeded schedules of faults under load. LANEMQ_SCHEDULES says how many, LANEMQ_SEED which is the first."""

import contextlib
import os
import random
import time
from dataclasses import replace

import pytest
from harness import until
from harness.cluster import freeze, thaw, wipe
from harness.history import QUEUE, Load, Seen, check
from harness.openwire import openwire_listener
from harness.steady import Steady
from harness.stomp import stomp_listener

FIRST = int(os.environ.get("LANEMQ_SEED", "0"))
ROUNDS = 4
# A lost consumer is charged with an attempt, and dead letters are not what is tested here.
CONFIG = "[queue_defaults]\nmax_deliveries = 1000000"


@contextlib.contextmanager
def killed(_cluster, node):
    node.kill()
    yield
    node.start()


@contextlib.contextmanager
def stopped(_cluster, node):
    node.stop()
    yield
    node.start()


@contextlib.contextmanager
def wiped(_cluster, node):
    wipe(node)
    node.start()
    yield


@contextlib.contextmanager
def frozen(_cluster, node):
    freeze(node)
    yield
    thaw(node)


def cut(name, links):
    @contextlib.contextmanager
    def fault(cluster, node):
        for link in links(node.name, *(other.name for other in cluster.others(node))):
            cluster.network.cut(*link)
        yield
        cluster.network.heal()

    fault.__name__ = name
    return fault


FAULTS = [
    killed,
    killed,
    frozen,
    frozen,
    stopped,
    cut("isolated", lambda node, a, b: [(node, a), (node, b), (a, node), (b, node)]),
    cut("mute", lambda node, a, b: [(node, a), (node, b)]),
    cut("deaf", lambda node, a, b: [(a, node), (b, node)]),
    cut("cut from one", lambda node, a, _: [(node, a), (a, node)]),
    cut("unable to call", lambda node, a, b: [(node, a, "calls"), (node, b, "calls")]),
    cut("not to be called", lambda node, a, b: [(a, node, "calls"), (b, node, "calls")]),
]


def until_traffic(load):
    """Every sender has had an ack, and a consumer's ack has counted."""
    before, seen = dict(load.acknowledged), len(load.seen)

    def has_flowed():
        assert not load.errors, load.errors
        is_consumed = any(each.has_counted for each in load.seen[seen:])
        return is_consumed and all(load.acknowledged[sender] > count for sender, count in before.items())

    until(has_flowed, "traffic")


def play_round(cluster, load, choices):
    leader = cluster.until_whole()
    first = leader if choices.random() < 0.7 else choices.choice(cluster.others(leader))
    # Only one disk is lost at a time, which is what three nodes can bear.
    faults = [(choices.choice([*FAULTS, wiped]), first)]
    further = choices.sample(cluster.others(first), choices.choice([0, 0, 0, 1, 1, 2]))
    faults += [(choices.choice(FAULTS), node) for node in further]
    print("leader", leader.name, [(fault.__name__, node.name) for fault, node in faults])
    with contextlib.ExitStack() as healing:
        for fault, node in faults:
            healing.enter_context(fault(cluster, node))
            # How long a fault lasts is part of the schedule: it may end before, in or after an election.
            time.sleep(choices.choice([0, 0.3, 1, 1.5, 2.5]))
        if len(faults) == 1 and choices.random() < 0.5:
            until_traffic(load)
    until_traffic(load)


@pytest.mark.parametrize("seed", range(FIRST, FIRST + int(os.environ.get("LANEMQ_SCHEDULES", "3"))))
def test_the_promises_hold_through_a_schedule_of_faults(plan, seed):
    cluster, choices = plan(CONFIG, env={}, settings='failover_timeout = "1m"').form(), random.Random(seed)
    gateway = cluster.gateway("g", stomp_listener() + openwire_listener())
    # No fault touches the gateway, so its steady clients must not notice any.
    load, steady = Load([*cluster.nodes.values(), gateway], seed), Steady(gateway)
    try:
        until_traffic(load)
        steady.until_traffic()
        for _ in range(ROUNDS):
            play_round(cluster, load, choices)
            steady.until_traffic()
        steady.stop()
        load.stop_sending()
        cluster.until_whole().until_queue(QUEUE, ready=0, in_flight=0)
    finally:
        load.stop()
        steady.stop()
    assert not load.errors + steady.errors
    check(load.all_acknowledged(), load.seen)
    print(len(load.all_acknowledged()), "acknowledged,", len({seen.epoch for seen in load.seen}), "epochs")


ONE, TWO = (Seen("g", n, n, n, 1, "x", n, n + 0.5, True) for n in (1, 2))


@pytest.mark.parametrize(
    ("deliveries", "cause"),
    [
        ([ONE], "lost"),
        ([replace(TWO, received_at=0), ONE], "out of order"),
        ([ONE, replace(ONE, seq=9, has_counted=False), TWO], "stored again"),
        ([ONE, replace(ONE, owner="y", received_at=1.7), TWO], "two acks"),
        ([ONE, replace(TWO, owner="y", received_at=1.2)], "two owners"),
    ],
)
def test_the_check_finds_each_broken_promise(deliveries, cause):
    check({("g", 1), ("g", 2)}, [ONE, TWO])
    with pytest.raises(AssertionError, match=cause):
        check({("g", 1), ("g", 2)}, deliveries)
