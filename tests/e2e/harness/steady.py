"""Clients of every protocol that connect once, use no dedup id, and expect each message once and in order."""

import itertools
import threading
import time
import traceback

from proton import Message

from .amqp import Amqp
from .amqp091 import Pika
from .mqtt import Mqtt
from .openwire import start_java, url_of
from .stomp import Stomp
from .tcp import Tcp
from .waiting import until

WINDOW = 8


def windows():
    for first in itertools.count(0, WINDOW):
        yield [str(number) for number in range(first, first + WINDOW)]


def by_amqp(node):
    sender, receiver = Amqp(node), Amqp(node).receiver("steady-amqp")
    for bodies in windows():
        sender.send_all("steady-amqp", [Message(body, durable=True, group_id="g") for body in bodies])
        assert [each.body for each in receiver.accept(WINDOW)] == bodies
        yield


def by_mqtt(node):
    sender, device = Mqtt(node), Mqtt(node, "steady", clean=False, SessionExpiryInterval=3600).subscribe("steady", 2)
    for bodies in windows():
        sender.publish_all("steady", bodies, qos=1 + int(bodies[0]) // WINDOW % 2)
        assert [(each.payload.decode(), each.dup) for each in device.take(WINDOW)] == [(body, 0) for body in bodies]
        yield


def by_amqp091(node):
    sender, receiver = Pika(node).declare("steady-091"), Pika(node).consume("steady-091", prefetch=3)
    for bodies in windows():
        for body in bodies:
            sender.publish("steady-091", body, delivery_mode=2)
        for body in bodies:
            assert (received := receiver.one()).body.decode() == body
            receiver.basic_ack(received.tag)
        yield


def by_stomp(node):
    sender, receiver = Stomp(node), Stomp(node).subscribe("/queue/steady-stomp")
    headers = {"destination": "/queue/steady-stomp", "persistent": "true", "JMSXGroupID": "g"}
    for bodies in windows():
        assert not any(map(sender.answer, [sender.offer("SEND", headers, body) for body in bodies]))
        for body in bodies:
            assert (received := receiver.one()).body.decode() == body
            receiver.offer("ACK", receiver.naming(received))
        yield


def by_tcp(node):
    sender, receiver = Tcp(node), Tcp(node).subscribe("steady-tcp")
    for bodies in windows():
        sender.send_all("steady-tcp", ({"body": body, "group": "g"} for body in bodies))
        assert [each["body"] for each in receiver.take(WINDOW, ack=True)] == bodies
        yield


def by_openwire(node):
    with start_java(node, "steady", url_of(node)) as program:
        try:
            while True:
                print(file=program.stdin, flush=True)
                assert program.stdout.readline() == "done\n"
                yield
        finally:
            program.kill()


class Steady:
    """The node needs listeners for STOMP and OpenWire."""

    def __init__(self, node):
        works = [by_amqp, by_mqtt, by_amqp091, by_stomp, by_tcp, by_openwire]
        self.errors, self.is_running, self.rounds = [], True, dict.fromkeys(works, 0)
        self.threads = [threading.Thread(target=self.repeat, args=(work, node), daemon=True) for work in works]
        for thread in self.threads:
            thread.start()

    def repeat(self, work, node):
        try:
            for _ in work(node):
                self.rounds[work] += 1
                if not self.is_running:
                    return
                time.sleep(0.05)
        except Exception:
            self.errors.append(traceback.format_exc())

    def until_traffic(self):
        before = dict(self.rounds)
        until(lambda: self.errors or all(self.rounds[work] > count + 1 for work, count in before.items()), "traffic")
        assert not self.errors, "\n".join(self.errors)

    def stop(self):
        self.is_running = False
        for thread in self.threads:
            thread.join()
