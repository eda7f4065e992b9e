"""With no settings, a pool of workers shares a backlog and finishes each group in order."""

import threading
import time
from collections import Counter

import pytest
from harness import Amqp, Mqtt, Tcp, lanemq, until
from harness.amqp_jms import Transaction, bodies

GROUPS, EACH = 40, 30


def fill(broker, texts, group="g"):
    Tcp(broker).send_all("q", [{"body": text, "group": group} for text in texts])


def test_a_worker_that_fails_once_finishes_its_group_in_order(broker):
    fill(broker, "12345678")
    receiver, done, tries = Amqp(broker).receiver("q"), [], []
    receiver.link.flow(1000)
    while len(done) < 8:
        received = receiver.one()
        tries.append(received.body)
        if received.body == "3" and tries.count("3") == 1:
            received.release()
        else:
            done.append(received.accept().body)
    assert done == list("12345678")


def test_tcp_and_http_consumers_hold_one_message_of_a_lane(broker):
    fill(broker, "ab")
    [first] = broker.post("queues/q/receive", max=10)["messages"]
    broker.post("queues/q/release", tags=[first["tag"]])
    consumer = Tcp(broker).subscribe("q")
    first = consumer.one()
    assert (first["body"], broker.queue("q")["in_flight"]) == ("a", 1)
    consumer.settle(first)
    assert consumer.one()["body"] == "b"


def test_an_mqtt_consumer_keeps_its_window(broker):
    fill(broker, "abc")
    assert [each.payload for each in Mqtt(broker, manual_ack=True).subscribe("$queue/q").take(3)] == [b"a", b"b", b"c"]


@pytest.mark.parametrize(("setting", "held"), [('"credit"', 5), ('"Credit"', 5), ("2", 2), ('"auto"', 1)])
def test_a_queue_may_allow_more(start, setting, held):
    broker = start(f"[queue_defaults]\ngroup_in_flight = {setting}")
    fill(broker, "abcde")
    assert bodies(Amqp(broker).receiver("q").drain()) == list("abcde")[:held]


def test_an_ack_within_a_transaction_lets_the_next_one_go(broker):
    fill(broker, "abc")
    client = Amqp(broker)
    receiver, transaction = client.receiver("q"), Transaction(client)
    for body in "abc":
        [received] = receiver.drain()
        assert received.body == body
        transaction.accept(received)
    transaction.commit()
    broker.until_queue("q", ready=0, in_flight=0)


def test_a_consumer_that_waits_for_a_batch_is_told_the_setting(broker):
    fill(broker, "ab")
    Tcp(broker).subscribe("q").one()
    broker.until_logged("seems to wait for a batch")
    [lane] = broker.items("queues/q/groups?waiting_for=batch")
    shown = lanemq("groups", "q", "--waiting-for", "batch", "--api", broker.api_url)
    assert all("group_in_flight = " in text for text in (broker.log, lane["advice"], shown.stderr))


def test_an_mqtt_3_member_that_acknowledges_in_thousands_gets_its_batch(broker):
    member = Mqtt(broker, version=3, manual_ack=True).subscribe("$share/telegraf/metrics/#")
    Mqtt(broker).publish_all("metrics/cpu", map(str, range(2000)))
    for first in (0, 1000):
        batch = member.take(1000)
        assert [int(each.payload) for each in batch] == list(range(first, first + 1000))
        for each in batch:
            member.ack(each)


def work_off(node):
    """Four workers with a prefetch of 1,000 start 300 ms apart. The pauses are their work, and wait for nothing."""
    done, workers = [], [Tcp(node) for _ in range(4)]

    def work(number):
        worker = workers[number].subscribe("q", credit=1000)
        while (message := worker.one())["body"] != "end":
            time.sleep(0.01)
            done.append((number, message["group"], int(message["body"])))
            worker.write("ack", tag=message["tag"])
        worker.do("unsubscribe")

    threads = [threading.Timer(0.3 * number, work, [number]) for number in range(4)]
    for thread in threads:
        thread.start()
    until(lambda: len(done) == GROUPS * EACH, "the end of the backlog")
    Tcp(node).send("q", "end")
    for thread in threads:
        thread.join()
    return done


def assert_shared_and_in_order(done):
    shares = Counter(worker for worker, _, _ in done)
    assert len(shares) == 4 and max(shares.values()) <= 0.4 * len(done), shares
    for group in {group for _, group, _ in done}:
        assert [number for _, own, number in done if own == group] == list(range(EACH))


BACKLOG = [{"body": str(number), "group": f"g{group}"} for number in range(EACH) for group in range(GROUPS)]


@pytest.mark.parametrize("restarts", [False, True], ids=["fresh", "restarted"])
@pytest.mark.parametrize("config", ["", '[queue_defaults]\naffinity = "balanced"'], ids=["sticky", "balanced"])
def test_workers_that_start_a_moment_apart_share_a_backlog(start, config, restarts):
    broker = start(config)
    Tcp(broker).send_all("q", BACKLOG)
    assert_shared_and_in_order(work_off(broker.crash_and_restart() if restarts else broker))


def test_they_share_it_after_a_failover(cluster):
    leader, *followers = cluster.roles()
    Tcp(leader).send_all("q", BACKLOG)
    leader.kill()
    assert_shared_and_in_order(work_off(cluster.until_led(*followers)))


def test_a_lone_worker_that_holds_its_messages_gets_every_lane(broker):
    Tcp(broker).send_all("q", [{"body": "", "group": str(group)} for group in range(500)])
    assert len({each["group"] for each in Tcp(broker).subscribe("q", credit=500).take(500)}) == 500
