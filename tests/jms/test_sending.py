"""What a sender was told is true."""

import time
from collections import Counter

from harness import Amqp, until

from .driver import TRANSACTED, failover, take_all, url


def until_ready(node, count):
    until(lambda: (node.queue("q") or {}).get("ready", 0) >= count, f"{count} messages")


def test_a_planned_stop_of_the_leader_answers_every_commit(jms, cluster):
    committed = []
    # Each stop catches only the commits of that instant.
    for _ in range(3):
        leader = cluster.until_whole()
        urls = [url(node) for node in cluster.nodes.values()]
        # Some come through the leader and some through a follower.
        producers = [jms.connect(failover(*urls[n % 3 :], *urls[: n % 3]), TRANSACTED) for n in range(9)]
        for producer in producers:
            producer.do("produce", "q")
        until_ready(leader, len(committed) + 100)
        leader.stop()
        leader.start()
        cluster.until_whole()
        for producer in producers:
            committed += producer.finish()
            producer.do("close-connection")
    stored, expected = Counter(take_all(cluster.until_led(), "q")), Counter(committed)
    twice, lost = list(stored - expected), list(expected - stored)
    assert (twice, lost) == ([], [])


def test_a_dead_letter_with_a_dedup_id_can_be_sent_back(jms, broker):
    jms.connect(url(broker)).send("q", "again", _AMQ_DUPL_ID="k")
    receiver = Amqp(broker).receiver("q")
    receiver.one().reject()
    receiver.close()
    operator = jms.connect(url(broker), TRANSACTED).consume("q.dlq")
    assert operator.receive().body == "again"
    operator.do("forward", "q").commit()
    broker.until_queue("q.dlq", ready=0, in_flight=0)
    assert broker.queue("q")["ready"] == 1
    message = jms.connect(url(broker)).consume("q").receive()
    assert message.body == "again"
    assert "JMS_lanemq_dead_reason" not in message.properties


def test_a_message_from_a_slow_clock_lives_from_its_arrival(jms, broker):
    sent = time.time()
    slow, sender = sent - 300, Amqp(broker)
    sender.send("q", "timed", ttl=60, creation_time=slow, expiry_time=slow + 60)
    sender.send("q", "last")
    # Qpid JMS itself drops a message whose expiry time has passed.
    message = jms.connect(url(broker)).consume("q").receive()
    assert message.body == "timed"
    assert sent + 59 < message.expiration < time.time() + 61
