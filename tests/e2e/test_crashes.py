"""kill -9 at random moments under load. LANEMQ_CRASH_ROUNDS sets how often."""

import contextlib
import os
import random
import threading
from collections import defaultdict

import pytest
from harness import Tcp, until

ROUNDS = int(os.environ.get("LANEMQ_CRASH_ROUNDS", 6))
GROUPS, PRODUCERS, WINDOW = 7, 3, 40


class Producer:
    """Sends numbered messages, and after a crash sends again all that was not acknowledged."""

    def __init__(self, name):
        self.name, self.sent, self.acknowledged = name, 0, 0

    def message(self, number):
        key = f"{self.name} {number}"
        padding = " " * (70_000 if number % 499 == 0 else number * 37 % 900)
        group = f"{self.name}/{number % GROUPS}"
        return {"to": "q", "body": key + padding, "group": group, "priority": number * 7 % 10, "dedup_id": key}

    def run(self, client, last=None):
        self.sent, requests = self.acknowledged, []
        while self.acknowledged != last:
            while len(requests) < WINDOW and self.sent != last:
                requests.append(client.offer("send", **self.message(self.sent)))
                self.sent += 1
            assert client.answer(requests.pop(0))["op"] == "ok"
            self.acknowledged += 1


class History:
    def __init__(self):
        self.lock = threading.Lock()
        self.seqs, self.lanes, self.settled, self.faults = {}, defaultdict(list), set(), []

    def consume(self, client):
        client.subscribe("q", credit=50)
        acks, last_in_lane = {}, {}
        while True:
            message = client.one()
            name, number = message["body"].split()
            key, group = (name, int(number)), message["group"]
            with self.lock:
                assert key not in self.settled, f"{key} came again after its ack was confirmed"
                assert self.seqs.get(key, message["seq"]) == message["seq"], f"{key} was stored twice"
                assert message["group_seq"] == key[1] // GROUPS + 1, f"{key} has the wrong place in its lane"
                assert last_in_lane.get(group, -1) < key[1], f"{key} came out of order"
                if key not in self.seqs:
                    self.lanes[group].append(key[1])
                self.seqs[key], last_in_lane[group] = message["seq"], key[1]
                self.settled.update(
                    acks.pop(request) for request in list(client.answers) if client.answers.pop(request)
                )
            acks[client.offer("ack", tag=message["tag"])] = key

    def in_background(self, work, broker):
        def guarded(client):
            try:
                with contextlib.suppress(OSError):
                    work(client)
            except AssertionError as fault:
                self.faults.append(fault)

        thread = threading.Thread(target=guarded, args=[Tcp(broker)])
        thread.start()
        return thread


@pytest.mark.timeout(60 + 10 * ROUNDS)
def test_no_crash_loses_reorders_or_duplicates(start):
    chance = random.Random(1)
    # A lost consumer charges its messages, and here it is lost again and again.
    broker = start('[queue_defaults]\nmax_deliveries = 1000000\ndedup_window = "1d"')
    producers, history = [Producer(f"p{index}") for index in range(PRODUCERS)], History()
    for _ in range(ROUNDS):
        threads = [history.in_background(producer.run, broker) for producer in producers]
        threads += [history.in_background(history.consume, broker) for _ in range(chance.choice([0, 1, 2, 3]))]
        goal = producers[0].acknowledged + chance.randrange(1, 600)
        until(lambda goal=goal: producers[0].acknowledged >= goal or history.faults)
        broker.kill()
        for thread in threads:
            thread.join()
        while broker.clients:
            broker.clients.pop().close()
        assert not history.faults
        if chance.random() < 0.2:
            # This wait is the random moment within the start, not a wait for anything.
            broker.launch()
            threading.Event().wait(chance.random() / 20)
            broker.kill()
        broker.start()

    for producer in producers:
        producer.run(Tcp(broker), last=producer.sent)
    history.in_background(history.consume, broker)
    while (queue := broker.queue("q"))["ready"] + queue["in_flight"] and not history.faults:
        until(lambda queue=queue: broker.queue("q") != queue, "the queue to shrink")
    assert not history.faults
    for producer in producers:
        for group in range(GROUPS):
            assert history.lanes[f"{producer.name}/{group}"] == list(range(group, producer.acknowledged, GROUPS))
    print(f"{ROUNDS} rounds, {len(history.seqs)} messages")


def test_a_clean_stop_keeps_everything_and_tells_clients(start):
    broker = start('[queue_defaults]\ngroup_in_flight = "credit"')
    client = Tcp(broker)
    client.send_all("q", ({"body": str(number), "group": "g"} for number in range(10)))
    held = client.subscribe("q", credit=3).take(3)
    client.write("ack", tag=held[0]["tag"])
    client.one()
    broker.stop()
    assert "stopping" in client.error()

    messages = Tcp(broker.start()).subscribe("q").take(9)
    assert [(message["body"], message["delivery_count"]) for message in messages] == [
        (str(number), int(number <= 3)) for number in range(1, 10)
    ]
