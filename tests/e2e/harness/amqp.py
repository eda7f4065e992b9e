"""Qpid Proton, with credit and settling left to the test."""

import socket
from dataclasses import dataclass

from proton import Delivery, Endpoint, Message, SSLDomain
from proton.handlers import MessagingHandler
from proton.utils import BlockingConnection

from .waiting import PATIENCE


@dataclass
class Received:
    message: Message
    delivery: Delivery
    client: "Amqp"

    @property
    def body(self):
        body = self.message.body
        return bytes(body) if isinstance(body, memoryview) else body

    def annotation(self, name):
        return (self.message.annotations or {}).get(name)

    def settle(self, state=Delivery.ACCEPTED, failed=False, undeliverable=False, annotations=None):
        """It leaves with the client's next step."""
        local = self.delivery.local
        local.failed, local.undeliverable, local.annotations = failed, undeliverable, annotations
        self.delivery.update(state)
        self.delivery.settle()
        return self

    def accept(self):
        return self.settle()

    def release(self):
        return self.settle(Delivery.RELEASED)

    def reject(self):
        return self.settle(Delivery.REJECTED)

    def fail(self, annotations=None):
        return self.settle(Delivery.MODIFIED, failed=True, annotations=annotations)


class Receiver(MessagingHandler):
    def __init__(self, client, address, name, options, dynamic):
        super().__init__(prefetch=0, auto_accept=False)
        self.client, self.arrived = client, []
        # Proton forgets the handler when this object goes.
        self.blocking = client.connection.create_receiver(address, 0, dynamic, self, name, options)
        self.link = self.blocking.link

    def on_message(self, event):
        self.arrived.append(Received(event.message, event.delivery, self.client))

    def on_link_error(self, event):
        """Proton would close the whole connection."""

    def take(self, count):
        """Gives credit for that many, and waits for them."""
        self.link.flow(max(0, count - len(self.arrived) - self.link.credit))
        self.client.wait(lambda: len(self.arrived) >= count)
        taken, self.arrived = self.arrived[:count], self.arrived[count:]
        return taken

    def one(self):
        return self.take(1)[0]

    def accept(self, count):
        """Takes that many, one after the other."""
        return [self.one().accept() for _ in range(count)]

    def drain(self, credit=1000):
        """All that the broker has for this consumer now."""
        # Proton sends a flow before the dispositions that were made earlier.
        self.client.sync()
        self.link.drain(credit)
        self.client.wait(lambda: self.link.credit == 0)
        self.link.drain_mode = False
        taken, self.arrived = self.arrived, []
        return taken

    def close(self):
        self.client.sync()
        self.blocking.close()


class Amqp:
    def __init__(self, broker, url=None, login=None, certificate=None, connect=BlockingConnection, **options):
        url = url or broker.url("amqp")
        if url.startswith("amqps"):
            domain = options["ssl_domain"] = SSLDomain(SSLDomain.MODE_CLIENT)
            domain.set_trusted_ca_db(broker.ca)
            domain.set_peer_authentication(SSLDomain.VERIFY_PEER_NAME)
            if certificate:
                domain.set_credentials(f"{certificate}.crt", f"{certificate}.key", None)
        if login:
            options.update(user=login[0], password=login[1], allowed_mechs="PLAIN", allow_insecure_mechs=True)
        self.connection = connect(url.replace("localhost", "127.0.0.1"), PATIENCE, sni="localhost", **options)
        self.senders, self.links = {}, 0
        broker.clients.append(self)

    def wait(self, condition):
        self.connection.wait(condition)

    def sync(self):
        """Returns once the broker has read all that this client has done so far."""
        for _ in range(2):
            session = self.connection.conn.session()
            session.open()
            self.wait(lambda session=session: session.state & Endpoint.REMOTE_ACTIVE)
            session.close()

    def sender(self, address, **options):
        self.links += 1
        return self.connection.create_sender(address, name=f"link-{self.links}", **options)

    def offer(self, address, messages):
        """Sends without waiting, and gives the deliveries."""
        if address not in self.senders:
            self.senders[address] = self.sender(address)
        return [self.senders[address].link.send(message) for message in messages]

    def outcomes(self, deliveries):
        for delivery in reversed(deliveries):
            self.wait(lambda delivery=delivery: delivery.settled)
        outcomes = [(delivery.remote_state, delivery.remote.condition) for delivery in deliveries]
        for delivery in deliveries:
            delivery.settle()
        return outcomes

    def send_all(self, address, messages):
        refused = [why for state, why in self.outcomes(self.offer(address, messages)) if state != Delivery.ACCEPTED]
        assert not refused, refused[0]

    def send(self, to, body, **fields):
        self.send_all(to, [Message(body, **{"durable": True, **fields})])

    def refusal(self, to, body, **fields):
        """The condition with which a message is rejected."""
        [(state, condition)] = self.outcomes(self.offer(to, [Message(body, **{"durable": True, **fields})]))
        assert state == Delivery.REJECTED
        return condition

    def receiver(self, address, name=None, options=None, dynamic=False):
        self.links += 1
        return Receiver(self, address, name or f"link-{self.links}", options, dynamic)

    def vanish(self):
        """Ends the socket without a word, as a crash does."""
        self.sync()
        self.connection.conn.transport._selectable._delegate.shutdown(socket.SHUT_RDWR)

    def close(self):
        self.connection.close()

    def discard(self):
        """Frees a client whose broker has gone, without waiting for an answer."""
        self.connection.timeout = 0.001
        self.connection.close()
