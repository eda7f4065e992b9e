"""Seeded schedules of faults under load. LANEMQ_SCHEDULES says how many, LANEMQ_SEED which is the first."""

import contextlib
import os
import random
import time
from dataclasses import replace

import pytest
from harness import lanemq, until
from harness.cluster import freeze, namespaces, thaw, wipe
from harness.history import QUEUE, Load, Seen, check
from harness.openwire import openwire_listener
from harness.steady import Steady
from harness.stomp import stomp_listener

FIRST = int(os.environ.get("LANEMQ_SEED", "0"))
ROUNDS = 4
NAMESPACE = "moving"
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


def until_done(node, route, method, body=None):
    """A change of members is refused while another is under way, and its answer can be lost."""

    def is_done():
        status, answer = node.http(f"/api/v1/cluster/{route}", method, body=body)
        return status == 200 or "no member named" in answer["error"] or "is a member already" in answer["error"]

    until(is_done, f"{method} {route}")


def play_round_with_a_move(cluster, load, choices):
    """One of the namespace's three replicas goes to the fourth member, while another member has a fault."""
    cluster.until_whole()
    place = cluster.until_even()[NAMESPACE]
    leaving = cluster.nodes[place["leader"] if choices.random() < 0.5 else choices.choice(place["replicas"])]
    if leaving is cluster.until_led():
        lanemq("cluster", "handover", "--api", leaving.api_url)
    del cluster.nodes[leaving.name]
    until_done(cluster.until_led(), f"members/{leaving.name}", "DELETE")
    victim = cluster.nodes.get(place["leader"]) if choices.random() < 0.6 else None
    fault, victim = choices.choice(FAULTS), victim or choices.choice(list(cluster.nodes.values()))
    print("leader", place["leader"], "leaving", leaving.name, (fault.__name__, victim.name))
    time.sleep(choices.choice([0, 0.2, 0.4, 0.6]))
    with fault(cluster, victim):
        time.sleep(choices.choice([0, 0.3, 1, 1.5, 2.5]))
    cluster.until_even()
    until_traffic(load)
    wipe(leaving)
    cluster.nodes[leaving.name] = leaving.start()
    until_done(cluster.others(leaving)[0], f"members/{leaving.name}", "PUT", {"address": cluster.address(leaving.name)})


@pytest.mark.parametrize("seed", range(FIRST, FIRST + int(os.environ.get("LANEMQ_SCHEDULES", "2"))))
def test_the_promises_hold_through_a_schedule_of_faults(plan, seed):
    """With an odd seed the clients are in a namespace whose replicas are on the move."""
    listed, options = namespaces(NAMESPACE) * (seed % 2), {"names": "abcd", "namespace": NAMESPACE} if seed % 2 else {}
    cluster = plan(f"{CONFIG}\n{listed}", env={}, settings='failover_timeout = "1m"', **options).form()
    gateway, choices = cluster.gateway("g", listed + stomp_listener() + openwire_listener()), random.Random(seed)
    # No fault touches the gateway, so its steady clients must not notice any.
    load, steady = Load([*cluster.nodes.values(), gateway], seed), Steady(gateway)
    try:
        until_traffic(load)
        steady.until_traffic()
        for _ in range(ROUNDS):
            (play_round_with_a_move if listed else play_round)(cluster, load, choices)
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
