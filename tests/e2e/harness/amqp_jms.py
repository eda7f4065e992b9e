"""What Qpid JMS says on the wire, said through Proton."""

import contextlib

from proton import (
    ConnectionException,
    Data,
    Delivery,
    Described,
    Endpoint,
    Message,
    Terminus,
    symbol,
    ulong,
)
from proton.reactor import Container, LinkOption

from .amqp import Amqp

TRANSACTIONAL_STATE = 0x34


def named(broker, client_id, sole=True):
    container = Container()
    container.container_id = client_id
    desired = [symbol("sole-connection-for-container")] if sole else None
    return Amqp(broker, container=container, desired_capabilities=desired)


class Node(LinkOption):
    """The capabilities and the lifetime of the broker's end of a link."""

    def __init__(self, *capabilities, durable=False, dynamic=False):
        self.capabilities, self.durable, self.dynamic = capabilities, durable, dynamic

    def apply(self, link):
        node = link.source if link.is_receiver else link.target
        node.dynamic = node.dynamic or self.dynamic
        node.capabilities.put_array(False, Data.SYMBOL)
        node.capabilities.enter()
        for capability in self.capabilities:
            node.capabilities.put_symbol(symbol(capability))
        node.capabilities.exit()
        if self.durable:
            node.durability, node.expiry_policy = Terminus.DELIVERIES, Terminus.EXPIRE_NEVER
        if link.is_receiver and "topic" in self.capabilities:
            node.distribution_mode = Terminus.DIST_MODE_COPY


class NoLocal(LinkOption):
    def apply(self, link):
        link.source.filter.put_dict({symbol("no-local"): Described(ulong(0x468C00000003), "NoLocalFilter{}")})


class NoSource(LinkOption):
    def apply(self, link):
        link.source.type = Terminus.UNSPECIFIED


class Coordinator(LinkOption):
    def apply(self, link):
        link.target.type = Terminus.COORDINATOR
        link.target.capabilities.put_object(symbol("amqp:local-transactions"))


def leave(receiver):
    """Detaches without closing, which keeps a durable subscription."""
    receiver.client.sync()
    receiver.link.detach()
    receiver.client.sync()


def unsubscribe(client, name):
    """The stored address, and the condition of the broker's detach."""
    link = client.receiver(None, name, NoSource()).link
    address = link.remote_source.address
    link.close()
    client.wait(lambda: link.state & Endpoint.REMOTE_CLOSED)
    return address, link.remote_condition and link.remote_condition.name


def bodies(received):
    return [each.body for each in received]


class Transaction:
    def __init__(self, client):
        self.client, self.coordinator = client, client.sender(None, options=Coordinator())
        self.id = bytes(self.control("declare", [None]).remote.data[0])
        self.acceptance = [self.id, Described(ulong(0x24), [])]

    def answered(self, delivery):
        """The answer may come in one read with the close. Proton calls a delivery without one settled too."""
        with contextlib.suppress(ConnectionException):
            self.client.wait(lambda: delivery.settled)
        if not delivery.remote_state:
            raise ConnectionException("the connection ended without an answer")
        return delivery

    def control(self, kind, fields):
        return self.answered(self.coordinator.link.send(Message(Described(symbol(f"amqp:{kind}:list"), fields))))

    def send(self, to, body, **fields):
        """The outcome within the broker's transactional state."""
        [delivery] = self.client.offer(to, [Message(body, durable=True, **fields)])
        delivery.local.data = [self.id]
        delivery.update(TRANSACTIONAL_STATE)
        number, outcome = self.answered(delivery).remote.data
        assert (delivery.remote_state, bytes(number)) == (TRANSACTIONAL_STATE, self.id)
        return outcome

    def accept(self, received, settle=True):
        received.delivery.local.data = self.acceptance
        received.delivery.update(TRANSACTIONAL_STATE)
        if settle:
            received.delivery.settle()
        self.client.sync()

    def discharge(self, fail):
        """The name of the condition, if it is rejected."""
        delivery = self.control("discharge", [self.id, fail])
        return None if delivery.remote_state == Delivery.ACCEPTED else delivery.remote.condition.name

    def commit(self):
        assert self.discharge(False) is None

    def roll_back(self):
        assert self.discharge(True) is None
