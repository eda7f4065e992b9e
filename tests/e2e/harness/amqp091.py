"""AMQP 0-9-1 through pika: as programs use it, and frame by frame."""

import contextlib
import socket
import ssl
from typing import NamedTuple

import pika
from pika import frame, spec

from .waiting import PATIENCE, until


class Received(NamedTuple):
    method: object
    properties: pika.BasicProperties
    body: bytes

    @property
    def headers(self):
        return self.properties.headers or {}

    @property
    def tag(self):
        return self.method.delivery_tag


class Pika:
    """A connection with one channel, whose methods it passes on."""

    def __init__(self, broker, login=None, certificate=None, listener="amqp", **options):
        if login:
            options["credentials"] = pika.PlainCredentials(*login)
        if broker.tls or certificate:
            context = ssl.create_default_context(cafile=broker.ca)
            if certificate:
                context.load_cert_chain(*certificate)
            options["ssl_options"] = pika.SSLOptions(context, "localhost")
        self.connection = pika.BlockingConnection(
            pika.ConnectionParameters("127.0.0.1", broker.port(listener), **options)
        )
        self.channel, self.received = self.connection.channel(), []
        broker.clients.append(self)

    def __getattr__(self, name):
        return getattr(self.channel, name)

    def reopen(self):
        self.channel = self.connection.channel()
        return self

    def confirming(self):
        self.channel.confirm_delivery()
        return self

    def declare(self, queue, durable=True, **arguments):
        """`max_length=3` is the argument x-max-length."""
        arguments = {f"x-{name.replace('_', '-')}": value for name, value in arguments.items()}
        self.channel.queue_declare(queue, durable=durable, arguments=arguments)
        return self

    def publish(self, key, body="", exchange="", mandatory=False, **properties):
        self.channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties), mandatory)

    def consume(self, queue, prefetch=None, **options):
        if prefetch is not None:
            self.channel.basic_qos(prefetch_count=prefetch)
        self.tag = self.channel.basic_consume(
            queue, lambda _, *parts: self.received.append(Received(*parts)), **options
        )
        return self

    def wait(self, condition):
        return until(lambda: self.connection.process_data_events(0) or condition())

    def take(self, count):
        self.wait(lambda: len(self.received) >= count)
        taken, self.received = self.received[:count], self.received[count:]
        return taken

    def one(self):
        return self.take(1)[0]

    def sync(self):
        """Returns all that has come before the broker has answered a request."""
        for _ in range(2):
            self.channel.exchange_declare("amq.direct", passive=True)
        self.connection.process_data_events(0)
        return self.take(len(self.received))

    def get(self, queue, auto_ack=True):
        received = Received(*self.channel.basic_get(queue, auto_ack))
        return received if received.method else None

    def drain(self, queue):
        return [message.body.decode() for message in iter(lambda: self.get(queue), None)]

    def count(self, queue):
        return self.channel.queue_declare(queue, passive=True).method.message_count

    def refusal(self, action):
        """The code and the text with which the channel is closed. It then has a new one."""
        try:
            action()
            self.sync()
        except pika.exceptions.ChannelClosedByBroker as error:
            self.reopen()
            return error.reply_code, error.reply_text
        raise AssertionError("the broker has not refused it")

    def close(self):
        self.connection.close()

    def discard(self):
        with contextlib.suppress(Exception):
            self.connection._impl._transport._sock.close()


class Frames:
    """A connection that sends and reads single frames, in pika's encoding."""

    def __init__(self, port, heartbeat=0, frame_max=131072, mechanism="PLAIN", response=b"\0guest\0guest"):
        self.socket, self.input = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE), b""
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.sendall(frame.ProtocolHeader().marshal())
        self.start = self.read().method
        properties = {"capabilities": {"consumer_cancel_notify": True, "connection.blocked": True}}
        self.send(0, spec.Connection.StartOk(properties, mechanism, response))
        self.tune = self.read().method
        self.send(0, spec.Connection.TuneOk(self.tune.channel_max, frame_max, heartbeat))
        assert isinstance(self.call(0, spec.Connection.Open()), spec.Connection.OpenOk)

    def send(self, channel, method):
        self.socket.sendall(frame.Method(channel, method).marshal())

    def publish(self, channel, method, properties, body):
        frames = [
            frame.Method(channel, method),
            frame.Header(channel, len(body), properties),
            frame.Body(channel, body),
        ]
        self.socket.sendall(b"".join(each.marshal() for each in frames[: 2 + bool(body)]))

    def read(self):
        """The next frame, or None at the end."""
        while not (decoded := frame.decode_frame(self.input))[1]:
            if not (more := self.socket.recv(1 << 16)):
                return None
            self.input += more
        self.input = self.input[decoded[0] :]
        return decoded[1]

    def read_content(self):
        header, body = self.read(), b""
        while len(body) < header.body_size:
            body += self.read().fragment
        return header.properties, body

    def call(self, channel, method):
        self.send(channel, method)
        return self.read().method

    def close(self):
        self.socket.close()
