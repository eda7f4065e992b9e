"""The soak's clients. Each connects under a new name, sends, receives, and leaves or vanishes."""

import contextlib
import socket
import ssl
import time

from harness import PATIENCE, Amqp, Broker, Mqtt, Tcp
from harness.amqp_jms import Node, Transaction
from soak_verdict import WORK_QUEUES, Note

LOGIN, ADMIN = ("app", "app"), ("admin", "admin")
QUEUES = [*WORK_QUEUES, *(f"{queue}.dlq" for queue in WORK_QUEUES)]
FATES = {"ack": 14, "release": 1, "retry": 2, "reject": 1, "poison": 1, "expire": 1}
CREDIT, LINGER = 100, 0.1


class Door(Broker):
    """The plain or the TLS listeners of a broker, with a list of clients that lasts for one visit."""

    def __init__(self, broker, tls):
        self.directory, self.tls, self.clients = broker.directory, tls, []
        self.listeners = broker.listeners[5:10] if tls else broker.listeners[:5]
        self.raw_port, self.udp_port = self.port(4), broker.port("udp")

    @property
    def api_url(self):
        return self.url("http")

    def close(self):
        for client in self.clients:
            # One that has vanished still holds descriptors, and Proton would spin while it waits for a goodbye.
            with contextlib.suppress(Exception):
                client.discard() if isinstance(client, Amqp) else client.close()


class Client:
    has_fields = can_refuse = True

    def __init__(self, door, ledger, chance, name, vanishes):
        self.door, self.ledger, self.chance, self.name, self.vanishes = door, ledger, chance, name, vanishes
        self.connect()

    def connect(self):
        pass

    def litter(self):
        """Leaves behind what the broker has to forget."""

    def notes(self, queue):
        fates = [fate for fate in FATES if self.has_fields or fate != "expire"]
        chosen = self.chance.choices(fates, [FATES[fate] for fate in fates], k=self.chance.randint(5, 20))
        return [Note(queue, self.name, number, fate) for number, fate in enumerate(chosen)]

    def visit(self):
        for note in self.notes(self.chance.choice(WORK_QUEUES)):
            self.send(note, self.chance.randrange(10))
            self.ledger.acknowledged.add(note)
            if self.has_fields and self.chance.random() < 0.1:
                self.send(note, 0)
                self.ledger.count("duplicates")
        self.litter()
        self.consume(self.chance.choice([*WORK_QUEUES, *QUEUES]))

    def consume(self, queue):
        arrived = [(Note.parse(body), handle) for body, handle in self.receive(queue)]
        outcomes = [(note, handle, self.ledger.outcome(queue, note, self.can_refuse)) for note, handle in arrived]
        settled = outcomes[: len(outcomes) // 2] if self.vanishes else outcomes
        self.settle(queue, [(handle, outcome) for _, handle, outcome in settled])
        for note, _, outcome in settled:
            self.ledger.note_settled(queue, note, outcome)
        self.ledger.count("abandoned", len(outcomes) - len(settled))
        self.leave()

    def leave(self):
        self.client.vanish() if self.vanishes else self.client.close()


class AmqpClient(Client):
    def connect(self):
        self.client = Amqp(self.door, login=LOGIN)

    def send(self, note, priority):
        fields = {"group_id": note.lane, "priority": priority, "properties": {"dedup-id": str(note)}}
        self.client.send(note.queue, str(note), ttl=note.ttl, durable=self.chance.random() < 0.7, **fields)

    def litter(self):
        temporary = self.client.receiver(None, dynamic=True).link.remote_source.address
        self.client.receiver(f"passing/{self.name}", self.name, Node("topic", "shared"))
        for address in (temporary, f"topic://passing/{self.name}"):
            self.client.send(address, "unread", group_id=self.name)
            self.ledger.count("litter")
        for ending in ("commit", "roll back", "leave open"):
            transaction, note = Transaction(self.client), Note("sticky", f"{self.name}-{ending}", 0, "ack")
            transaction.send(note.queue, str(note), group_id=note.lane)
            if ending == "commit":
                transaction.commit()
                self.ledger.acknowledged.add(note)
            elif ending == "roll back":
                transaction.roll_back()

    def receive(self, queue):
        return [(each.body, each) for each in self.client.receiver(queue).drain(CREDIT)]

    def settle(self, queue, outcomes):
        for each, outcome in outcomes:
            {"ack": each.accept, "release": each.release, "retry": each.fail, "reject": each.reject}[outcome]()
        self.client.sync()


class Mqtt5Client(Client):
    version, transport, can_refuse = 5, "tcp", False

    def connect(self):
        will = Note("sticky", f"{self.name}-will", 0, "ack")
        told = {"topic": f"sticky/{will.lane}", "payload": str(will), "qos": 1, "properties": {"WillDelayInterval": 1}}
        options = {"login": LOGIN, "will": told, "manual_ack": True, "transport": self.transport}
        self.client = Mqtt(self.door, self.name, self.version, clean=False, SessionExpiryInterval=5, **options)
        if self.vanishes:
            self.ledger.acknowledged.add(will)

    def send(self, note, priority):
        fields = {"UserProperty": [("priority", str(priority)), ("dedup-id", str(note))]}
        qos = self.chance.choice([1, 2])
        self.client.publish(f"{note.queue}/{note.lane}", str(note), qos, MessageExpiryInterval=note.ttl, **fields)

    def litter(self):
        topic = f"passing/{self.name}"
        self.client.subscribe(topic).subscribe(f"$share/{self.name}/{topic}")
        self.client.publish(topic, "unread", retain=True)
        self.client.take(2)
        self.ledger.count("litter")

    def receive(self, queue):
        self.client.subscribe(f"$queue/{queue}")
        time.sleep(LINGER)
        return [(each.payload, each) for each in self.client.take(self.client.messages.qsize())]

    def settle(self, queue, outcomes):
        for message, _ in outcomes:
            self.client.ack(message)
        self.client.sync()


class Mqtt3Client(Mqtt5Client):
    version, has_fields = 3, False


class WebSocketClient(Mqtt5Client):
    transport = "websockets"

    def leave(self):
        if not self.vanishes:
            return self.client.close()
        socket.socket.shutdown(self.client.paho.socket()._socket, socket.SHUT_RDWR)
        self.client.until_disconnected()


def json_fields(note, priority):
    fields = {"to": note.queue, "body": str(note), "group": note.lane, "dedup_id": str(note)}
    return {**fields, "priority": priority, "ttl_ms": 1000 * note.ttl}


class TcpClient(Client):
    def connect(self):
        self.client = Tcp(self.door, LOGIN)

    def send(self, note, priority):
        self.client.send(**json_fields(note, priority))

    def receive(self, queue):
        self.client.subscribe(queue, credit=CREDIT)
        time.sleep(LINGER)
        self.client.do("ping")
        return [(each["body"], each["tag"]) for each in self.client.messages]

    def settle(self, queue, outcomes):
        for request in [self.client.offer(outcome, tag=tag) for tag, outcome in outcomes]:
            assert (answer := self.client.answer(request))["op"] == "ok", answer

    def leave(self):
        if not self.vanishes:
            self.client.do("unsubscribe")
        self.client.close()


class HttpClient(Client):
    def post(self, route, **body):
        return self.door.api(route, "POST", body, LOGIN)

    def send(self, note, priority):
        self.post("messages", **json_fields(note, priority))

    def receive(self, queue):
        answer = self.post(f"queues/{queue}/receive", max=CREDIT, wait_ms=100, lease_ms=10_000)
        return [(each["body"], each["tag"]) for each in answer["messages"]]

    def settle(self, queue, outcomes):
        for route in sorted({outcome for _, outcome in outcomes}):
            self.post(f"queues/{queue}/{route}", tags=[tag for tag, outcome in outcomes if outcome == route])

    def leave(self):
        """What is unsettled comes back when its lease runs out."""


class RawClient(Client):
    has_fields, kind = False, socket.SOCK_STREAM

    def visit(self):
        notes = self.notes("sticky")
        with socket.socket(type=self.kind) as sender:
            # Its address is its group, so that has to be new too.
            sender.bind(("127." + ".".join(str(self.chance.randint(1, 254)) for _ in range(3)), 0))
            sender.settimeout(PATIENCE)
            self.transmit(sender, [f"{note}\n".encode() for note in notes])
        self.ledger.acknowledged.update(notes)

    def transmit(self, sender, lines):
        """The broker's close is the acknowledgement."""
        sender.connect(("127.0.0.1", self.door.raw_port))
        if self.door.tls:
            sender = ssl.create_default_context(cafile=self.door.ca).wrap_socket(sender, server_hostname="localhost")
        with sender:
            sender.sendall(b"".join(lines))
            sender.unwrap() if self.door.tls else sender.shutdown(socket.SHUT_WR)
            assert sender.recv(1) == b""


class UdpClient(RawClient):
    kind = socket.SOCK_DGRAM

    def transmit(self, sender, lines):
        """Nothing is acknowledged, but loopback loses none of so few."""
        for line in lines:
            sender.sendto(line, ("127.0.0.1", self.door.udp_port))


CLIENTS = [AmqpClient, Mqtt3Client, Mqtt5Client, WebSocketClient, TcpClient, HttpClient, RawClient, UdpClient]
