"""Clients that keep sending and consuming through any fault, and write down what they saw."""

import contextlib
import random
import socket
import threading
import time
import traceback
from dataclasses import dataclass

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from proton import Delivery, Message, ProtonException
from proton.reactor import LinkOption
from proton.utils import BlockingConnection

from .amqp import Amqp
from .mqtt import properties
from .tcp import Tcp

QUEUE = "ledger"
LANES_PER_SENDER = 4
WINDOW = 24
# Senders slow down at this backlog, so that a busy machine can still work it off.
BACKLOG = 200
# A node that says nothing for this long may be frozen, so the client tries another.
SILENCE = 2


@dataclass
class Seen:
    """One delivery. Its ack has counted once the broker has confirmed it."""

    group: str
    number: int
    group_seq: int
    seq: int
    epoch: int
    owner: object
    received_at: float
    acked_at: float | None = None
    has_counted: bool = False


class SettleSecond(LinkOption):
    def apply(self, link):
        link.rcv_settle_mode = link.RCV_SECOND


class Impatient(BlockingConnection):
    def __init__(self, url, _patience, **options):
        super().__init__(url, SILENCE, **options)

    def close(self):
        """Proton would wait for ever for a peer that is silent."""
        with contextlib.suppress(AttributeError, OSError):
            self.conn.transport._selectable._delegate.shutdown(socket.SHUT_RDWR)
        super().close()


class Load:
    def __init__(self, nodes, seed):
        self.nodes, self.seed, self.seen, self.errors = nodes, seed, [], []
        self.is_sending = self.is_consuming = True
        # How many of each sender's messages are acknowledged. It sends the rest again, in order.
        self.acknowledged = dict.fromkeys(["amqp", "mqtt", "tcp"], 0)
        senders = [self.send_by_amqp, self.send_by_mqtt, self.send_by_tcp]
        consumers = [self.consume_by_amqp, self.consume_by_tcp, self.consume_by_tcp]
        self.senders = [self.spawn(work, lambda: self.is_sending) for work in senders]
        self.consumers = [self.spawn(work, lambda: self.is_consuming) for work in consumers]

    def spawn(self, work, goes_on):
        choices = random.Random(f"{self.seed} {work.__name__} {threading.active_count()}")

        def reconnect():
            while goes_on():
                try:
                    with contextlib.ExitStack() as closing:
                        work(choices.choice(self.nodes), closing)
                except (OSError, ProtonException):
                    time.sleep(0.05)
                except Exception:
                    return self.errors.append(traceback.format_exc())

        thread = threading.Thread(target=reconnect, daemon=True)
        thread.start()
        return thread

    def stop_sending(self):
        self.is_sending = False
        for thread in self.senders:
            thread.join()

    def stop(self):
        self.stop_sending()
        self.is_consuming = False
        for thread in self.consumers:
            thread.join()

    @staticmethod
    def message(sender, index):
        """Its group, and its number in that group."""
        return f"{sender}-{index % LANES_PER_SENDER}", 1 + index // LANES_PER_SENDER

    def windows(self, sender):
        """A window counts as acknowledged once the caller asks for the next."""
        while self.is_sending:
            first = self.acknowledged[sender]
            yield [self.message(sender, index) for index in range(first, first + WINDOW)]
            self.acknowledged[sender] += WINDOW
            time.sleep(0.05 if sum(self.acknowledged.values()) - len(self.seen) < BACKLOG else 1)

    def all_acknowledged(self):
        return {self.message(sender, index) for sender, count in self.acknowledged.items() for index in range(count)}

    def tcp(self, node, closing):
        client = closing.enter_context(contextlib.closing(Tcp(node)))
        client.socket.settimeout(SILENCE)
        return client

    def amqp(self, node, closing):
        client = Amqp(node, connect=Impatient)
        closing.callback(client.close)
        node.clients.remove(client)
        return client

    def send_by_tcp(self, node, closing):
        client = self.tcp(node, closing)
        for window in self.windows("tcp"):
            client.send_all(
                QUEUE, ({"body": str(n), "group": group, "dedup_id": f"{group} {n}"} for group, n in window)
            )

    def send_by_amqp(self, node, closing):
        client = self.amqp(node, closing)
        for window in self.windows("amqp"):
            made = [Message(str(n), durable=True, group_id=g, properties={"dedup-id": f"{g} {n}"}) for g, n in window]
            client.send_all(QUEUE, made)

    def send_by_mqtt(self, node, closing):
        client, answers = paho.Client(paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5), []
        client.on_publish = lambda _, __, ___, code, ____: answers.append(code)
        client.max_inflight_messages = WINDOW
        client.connect("127.0.0.1", node.port("mqtt"))
        closing.callback(client.socket().close)
        for window in self.windows("mqtt"):
            answers.clear()
            for group, n in window:
                told = {"UserProperty": [("group-id", group), ("dedup-id", f"{group} {n}")]}
                client.publish(f"$queue/{QUEUE}", str(n), 1, properties=properties(PacketTypes.PUBLISH, told))
            deadline = time.monotonic() + SILENCE
            while len(answers) < WINDOW:
                if client.loop(0.1) != paho.MQTT_ERR_SUCCESS or time.monotonic() > deadline:
                    raise ConnectionError
            assert not any(code.is_failure for code in answers), answers

    def note(self, owner, group, body, group_seq, seq, epoch):
        self.seen.append(seen := Seen(group, int(body), group_seq, seq, epoch, owner, time.monotonic()))
        return seen

    def consume_by_tcp(self, node, closing):
        client, acks = self.tcp(node, closing).subscribe(QUEUE, credit=20), {}
        while self.is_consuming:
            while client.messages:
                message = client.messages.pop(0)
                seen = self.note(client, *(message[key] for key in ("group", "body", "group_seq", "seq", "epoch")))
                seen.acked_at = time.monotonic()
                acks[client.offer("ack", tag=message["tag"])] = seen
            while client.answers:
                request, answer = client.answers.popitem()
                acks.pop(request).has_counted = answer["op"] == "ok"
            client.read()

    def consume_by_amqp(self, node, closing):
        client = self.amqp(node, closing)
        receiver = client.receiver(QUEUE, options=SettleSecond())
        while self.is_consuming:
            receiver.link.flow(20 - receiver.link.credit)
            client.wait(lambda: receiver.arrived)
            arrived, receiver.arrived, held = receiver.arrived, [], []
            for each in arrived:
                stamps = (each.annotation(f"x-opt-{name}") for name in ("group-seq", "seq", "epoch"))
                held.append((each, self.note(client, each.message.group_id, each.body, *stamps)))
            for each, seen in held:
                seen.acked_at = time.monotonic()
                each.delivery.update(Delivery.ACCEPTED)
            for each, seen in held:
                client.wait(lambda each=each: each.delivery.settled)
                seen.has_counted = each.delivery.remote_state == Delivery.ACCEPTED
                each.delivery.settle()


def check(acknowledged, deliveries):
    """The promises of a cluster, against all that the clients saw."""
    lost = acknowledged - {(seen.group, seen.number) for seen in deliveries}
    assert not lost, f"acknowledged and lost: {sorted(lost)[:10]}"
    highest, seqs, last_counted = {}, {}, {}
    for seen in sorted(deliveries, key=lambda seen: seen.received_at):
        assert seen.number <= highest.get(seen.group, 0) + 1, f"a first delivery out of order: {seen}"
        highest[seen.group] = max(seen.number, highest.get(seen.group, 0))
        is_the_one_copy = seqs.setdefault((seen.group, seen.number), seen.seq) == seen.seq
        assert is_the_one_copy and seen.group_seq == seen.number, f"a resend was stored again: {seen}"
        if seen.has_counted:
            before = last_counted.get(seen.group, seen)
            assert before is seen or before.number < seen.number, f"two acks have counted: {before}, {seen}"
            is_in_turn = before.owner is seen.owner or before.acked_at < seen.received_at
            assert is_in_turn and before.epoch <= seen.epoch, f"a lane had two owners: {before}, {seen}"
            last_counted[seen.group] = seen
