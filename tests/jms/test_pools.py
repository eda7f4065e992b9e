"""Workers share a backlog and keep each group's order."""

import random
import time
from collections import Counter

import pytest
from harness import until

from .driver import failover, fill, steady_listener, take_all, url

GROUPS, EACH, WORKERS, WORK_MS = 40, 30, 4, 10
BACKLOG = [f"{group}/{number}" for number in range(EACH) for group in range(GROUPS)]
AFFINITIES = pytest.mark.parametrize(
    "config", ["", '[queue_defaults]\naffinity = "balanced"\n'], ids=["sticky", "balanced"]
)


def group_of(body):
    return body.split("/")[0]


def start_workers(jms, address):
    # They connect first, so that the start of the JVM does not add to the gaps.
    for worker in [jms.connect(address) for _ in range(WORKERS)]:
        worker.consume("q").listen(WORK_MS)
        time.sleep(0.3)


def assert_shared(tries):
    shares = Counter(each.worker for each in tries if not each.failed)
    assert len(shares) >= WORKERS and max(shares.values()) <= 0.4 * shares.total(), shares


def assert_in_order(bodies):
    # The sort is stable, so it keeps the order within each group.
    assert sorted(bodies, key=group_of) == sorted(BACKLOG, key=group_of)


def assert_shared_after_outage(jms):
    before = len(jms.tries)
    jms.until_handled(len(BACKLOG))
    assert_shared(jms.tries[before:])
    # What was in hand at the outage comes twice.
    assert_in_order(dict.fromkeys(jms.handled))


def fail_at_random(jms):
    chance = random.Random(1)
    for body in BACKLOG:
        times = 0
        while chance.random() < 0.05:
            times += 1
        if times:
            jms.fail(body, times)


@AFFINITIES
def test_workers_that_start_a_moment_apart_share_a_backlog(jms, start, config):
    broker = start(config)
    fill(broker, "q", BACKLOG, group_of)
    start_workers(jms, url(broker))
    jms.until_handled(len(BACKLOG))
    assert_shared(jms.tries)
    assert_in_order(jms.handled)


@AFFINITIES
def test_workers_share_a_backlog_after_a_restart(jms, start, config):
    listener, address = steady_listener()
    broker = start(config + listener)
    fill(broker, "q", BACKLOG, group_of)
    start_workers(jms, failover(address))
    broker.stop()
    broker.start()
    assert_shared_after_outage(jms)


def test_workers_share_a_backlog_after_a_failover(jms, cluster):
    leader, *followers = cluster.roles()
    fill(leader, "q", BACKLOG, group_of)
    start_workers(jms, failover(*map(url, [leader, *followers])))
    leader.kill()
    cluster.until_led(*followers)
    assert_shared_after_outage(jms)


@pytest.mark.parametrize("concurrency", ["4", "4-4"])
def test_spring_uses_every_thread_and_keeps_order_while_its_listener_fails(jms, broker, concurrency):
    fill(broker, "q", BACKLOG, group_of)
    fail_at_random(jms)
    jms.spring(url(broker), "q", concurrency, WORK_MS)
    jms.until_handled(len(BACKLOG))
    assert_shared(jms.tries)
    assert_in_order(jms.handled)
    broker.until_queue("q", ready=0, in_flight=0)
    assert take_all(broker, "q.dlq") == []


@pytest.mark.parametrize("reconnect", [str, failover], ids=["by-spring", "by-qpid"])
@pytest.mark.parametrize("concurrency", ["4", "4-4"])
def test_spring_does_so_after_a_restart(jms, start, concurrency, reconnect):
    listener, address = steady_listener()
    broker = start(listener)
    fill(broker, "q", BACKLOG, group_of)
    fail_at_random(jms)
    jms.spring(reconnect(address), "q", concurrency, WORK_MS)
    until(lambda: len(jms.tries) >= GROUPS, "the first messages")
    broker.stop()
    broker.start()
    assert_shared_after_outage(jms)
    broker.until_queue("q", ready=0, in_flight=0)
    assert take_all(broker, "q.dlq") == []
