"""The client stomp.py, with each step waited for."""

import itertools
import queue

import stomp

from .broker import SERVER_TLS
from .waiting import PATIENCE, until

VERSIONS = {"1.0": stomp.Connection10, "1.1": stomp.Connection11, "1.2": stomp.Connection12}


def stomp_listener(tls=False):
    return f'[[listeners]]\nprotocol = "stomp"\nbind = "127.0.0.1:0"\n{SERVER_TLS * tls}\n'


class Stomp(stomp.ConnectionListener):
    """Bodies arrive as bytes. A text is sent without its length, which marks it as text."""

    def __init__(self, broker, version="1.2", login=(), client_id=None, refused=False, **options):
        hosts = [("localhost", broker.port("stomp"))]
        self.version, self.ids = version, map(str, itertools.count(1))
        self.connection = VERSIONS[version](hosts, auto_decode=False, auto_content_length=False, **options)
        self.messages, self.errors, self.answers = queue.Queue(), queue.Queue(), {}
        self.connected, self.has_ended, self.heartbeats = None, False, 0
        if broker.tls:
            self.connection.set_ssl(hosts, ca_certs=broker.ca)
        self.connection.set_listener("test", self)
        broker.clients.append(self)
        self.connection.connect(*login, headers={"client-id": client_id} if client_id else {})
        until(lambda: self.connected or self.has_ended, "CONNECTED")
        assert (self.connected is None) == refused, refused or self.error()

    def on_connected(self, frame):
        self.connected = frame.headers

    def on_disconnected(self):
        self.has_ended = True

    def on_heartbeat(self):
        self.heartbeats += 1

    def on_message(self, frame):
        self.messages.put(frame)

    def on_receipt(self, frame):
        self.answers[frame.headers["receipt-id"]] = None

    def on_error(self, frame):
        if "receipt-id" in frame.headers:
            self.answers[frame.headers["receipt-id"]] = frame.body.decode()
        else:
            self.errors.put(frame.body.decode())

    def offer(self, command, headers, body=""):
        """Writes a frame without waiting, and gives the id of its receipt."""
        receipt = next(self.ids)
        length = {"content-length": len(body)} if isinstance(body, bytes) else {}
        self.connection.send_frame(command, {**headers, **length, "receipt": receipt}, body)
        return receipt

    def answer(self, receipt):
        """Gives the cause of a refusal, and else nothing."""
        until(lambda: receipt in self.answers or self.has_ended, "a receipt")
        return self.answers.pop(receipt)

    def refusal(self, command, headers, body=""):
        cause = self.answer(self.offer(command, headers, body))
        assert cause is not None, f"{command} was accepted"
        return cause

    def do(self, command, headers, body=""):
        cause = self.answer(self.offer(command, headers, body))
        assert cause is None, cause

    def send(self, destination, body, headers=None, **more):
        self.do("SEND", {"destination": destination, **(headers or {}), **more}, body)

    def subscribe(self, destination, ack="client-individual", headers=None, id="s", **more):
        self.do("SUBSCRIBE", {"destination": destination, "id": id, "ack": ack, **(headers or {}), **more})
        return self

    def naming(self, message):
        """The headers by which ACK and NACK name a message in this version."""
        if self.version == "1.2":
            return {"id": message.headers["ack"]}
        return {name: message.headers[name] for name in ("message-id", "subscription")}

    def ack(self, message, command="ACK", **more):
        self.do(command, {**self.naming(message), **more})

    def one(self):
        return self.messages.get(timeout=PATIENCE)

    def take(self, count):
        return [self.one() for _ in range(count)]

    def error(self):
        """The next error that answers no receipt."""
        return self.errors.get(timeout=PATIENCE)

    def disconnect(self):
        self.do("DISCONNECT", {})
        until(lambda: self.has_ended, "the end of the connection")

    def close(self):
        self.connection.transport.disconnect_socket()
