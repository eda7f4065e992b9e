"""The test's end of Driver.java."""

import queue
import subprocess
import threading
import time
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote_plus

from harness import PATIENCE, Amqp, until
from harness.network import own_subnet
from proton import Message

TRANSACTED, AUTO_ACKNOWLEDGE, CLIENT_ACKNOWLEDGE = 0, 1, 2
ALWAYS = 2**31 - 1
STEADY_PORT = 7672


def url(broker):
    return f"amqp://127.0.0.1:{broker.port('amqp')}"


def failover(*urls):
    # A growing pause would make the length of an outage decide how far apart the clients come back.
    return f"failover:({','.join(urls)})?failover.useReconnectBackOff=false&failover.reconnectDelay=300"


def steady_listener():
    """The configuration and the URL of a listener that keeps its address across a restart."""
    address = f"{own_subnet()}.1:{STEADY_PORT}"
    return f'[[listeners]]\nprotocol = "amqp"\nbind = "{address}"\n', f"amqp://{address}"


def fill(broker, address, bodies, group=lambda body: None):
    sender = Amqp(broker)
    sender.send_all(address, [Message(body, durable=True, group_id=group(body)) for body in bodies])
    sender.close()


def take_all(broker, name):
    """The bodies in a queue."""
    count = (broker.queue(name) or {}).get("ready", 0)
    return [each.body for each in Amqp(broker).receiver(name).take(count)] if count else []


@dataclass
class Seen:
    """A message as JMS code saw it. `types` has the Java class of each property."""

    worker: str
    body: str
    redelivered: bool
    expiration: float
    properties: dict
    types: dict
    failed: bool

    @classmethod
    def parse(cls, text, failed=False):
        fields = dict(parse_qsl(text, keep_blank_values=True))
        typed = [(*key.split(":", 1), value) for key, value in fields.items() if ":" in key]
        properties = {name: int(value) if kind in ("Integer", "Long") else value for kind, name, value in typed}
        types = {name: kind for kind, name, _ in typed}
        redelivered, expiration = fields["redelivered"] == "true", int(fields["expiration"]) / 1000
        return cls(fields["worker"], fields["body"], redelivered, expiration, properties, types, failed)


class Jms:
    """One Java process. `tries` is all that its listeners have been given, in the order that they finished."""

    def __init__(self, class_path, log):
        # These processes are short-lived, and many run at once.
        command = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m", "-cp", class_path, "Driver"]
        with open(log, "w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.process = subprocess.Popen(command, text=True, **pipes)
        self.log, self.answers, self.tries, self.clients = log, queue.Queue(), [], 0
        self.reader = threading.Thread(target=self.read, daemon=True)
        self.reader.start()

    def read(self):
        for line in self.process.stdout:
            kind, _, text = line.rstrip("\n").partition(" ")
            if kind in ("handled", "failed"):
                self.tries.append(Seen.parse(text, kind == "failed"))
            else:
                self.answers.put((kind, text))
        self.answers.put(("error", "Java has ended"))

    def ask(self, *words):
        print(*words, sep="\t", file=self.process.stdin, flush=True)
        kind, text = self.answers.get(timeout=2 * PATIENCE)
        assert kind == "ok", f"{words}: {unquote_plus(text)}; see {self.log}"
        return text

    def connect(self, url, mode=AUTO_ACKNOWLEDGE):
        self.clients += 1
        client = Client(self, f"client-{self.clients}")
        self.ask("connect", client.name, url, mode)
        return client

    def fail(self, body, times=1):
        """Makes listeners throw on a message."""
        self.ask("fail", body, times)

    def spring(self, url, name, concurrency, work_ms):
        self.ask("spring", name, url, concurrency, work_ms)

    @property
    def handled(self):
        return [each.body for each in self.tries if not each.failed]

    def until_handled(self, count):
        """Patient for as long as there is progress."""
        while (done := len(set(self.handled))) < count:
            until(lambda done=done: len(set(self.handled)) > done, f"message {done + 1} of {count}")
            time.sleep(0.05)

    def close(self):
        self.process.kill()
        self.process.wait()
        self.reader.join()
        self.process.stdin.close()
        self.process.stdout.close()


class Client:
    """A connection with one session, and at most one consumer."""

    def __init__(self, jms, name):
        self.jms, self.name = jms, name

    def do(self, command, *words):
        self.jms.ask(command, self.name, *words)
        return self

    def consume(self, name):
        return self.do("consume", name)

    def listen(self, work_ms=0):
        return self.do("listen", work_ms)

    def poll(self, seconds):
        text = self.jms.ask("receive", self.name, round(seconds * 1000))
        return Seen.parse(text) if text else None

    def receive(self):
        message = self.poll(PATIENCE)
        assert message, "waited in vain for a message"
        return message

    def send(self, name, body, **properties):
        return self.do("send", name, body, *(word for pair in properties.items() for word in pair))

    def commit(self):
        return self.do("commit")

    def roll_back(self):
        return self.do("rollback")

    def finish(self):
        """Ends "produce" after its next commit, and gives the bodies that it has committed."""
        return [f"{self.name}/{number}" for number in range(int(self.jms.ask("finish", self.name)))]
