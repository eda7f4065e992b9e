"""AMQP frames on a bare socket, for the steps that no client takes. Proton encodes the values."""

import socket
import struct
import uuid
from dataclasses import dataclass

from proton import Data, Described, Message, ubyte, uint, ulong

HEADER = b"AMQP\x00\x01\x00\x00"
# The descriptor and the fields of each performative.
PERFORMATIVES = {
    "open": (0x10, "container hostname max_frame channel_max idle_timeout _ _ offered desired properties"),
    "begin": (0x11, "remote_channel next_outgoing_id incoming_window outgoing_window"),
    "attach": (0x12, "name handle role send_mode receive_mode source target _ _ count max_message offered desired"),
    "flow": (
        0x13,
        "next_incoming_id incoming_window next_outgoing_id outgoing_window handle count credit _ drain echo",
    ),
    "transfer": (0x14, "handle id tag format settled more _ state _ aborted"),
    "disposition": (0x15, "role first last settled state"),
    "detach": (0x16, "handle closed error"),
    "end": (0x17, "error"),
    "close": (0x18, "error"),
}
KINDS = {code: kind for kind, (code, _) in PERFORMATIVES.items()}
WRAP = 1 << 32


def described(code, *fields):
    return Described(ulong(code), list(fields))


ACCEPTED, REJECTED, RELEASED = described(0x24), described(0x25), described(0x26)


def encode(value):
    data = Data()
    data.put_object(value)
    return bytes(data.encode())


def copied(value):
    """Proton's binaries are views of memory that it frees."""
    if isinstance(value, Described):
        return Described(value.descriptor, copied(value.value))
    if isinstance(value, list):
        return [copied(item) for item in value]
    return bytes(value) if isinstance(value, memoryview) else value


def section(code, value):
    return encode(Described(ulong(code), value))


def text(body, **fields):
    return bytes(Message(body, **fields).encode())


def frame(kind, payload=b"", channel=0, **values):
    code, names = PERFORMATIVES[kind]
    assert values.keys() <= set(names.split())
    fields = [uint(value % WRAP) if type(value) is int else value for value in map(values.get, names.split())]
    body = encode(described(code, *fields)) + payload
    return struct.pack(">IBBH", 8 + len(body), 2, 0, channel) + body


@dataclass
class Frame:
    kind: str
    size: int
    fields: dict
    payload: bytes

    def __getitem__(self, name):
        return self.fields.get(name)

    @property
    def condition(self):
        return self["error"].value[0]

    @property
    def body(self):
        message = Message()
        message.decode(self.payload)
        return message.body


class Frames:
    """An open connection without SASL, with a session on channel 0."""

    def __init__(self, broker, window=100_000, first_id=0, **open_fields):
        self.socket = broker.connect("amqp")
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input, self.unclaimed, self.handles = self.socket.makefile("rb"), [], 0
        self.window, self.sent, self.received, self.next_id = window, first_id, 0, first_id
        self.socket.sendall(HEADER + frame("open", **{"container": uuid.uuid4().hex, **open_fields}))
        assert self.input.read(8) == HEADER
        self.opened = self.expect("open")
        if "amqp:connection-establishment-failed" not in self.opened["properties"]:
            self.write("begin", next_outgoing_id=first_id, incoming_window=window, outgoing_window=100_000)
            self.expect("begin")

    def write(self, kind, payload=b"", **values):
        self.sent += kind == "transfer"
        self.socket.sendall(frame(kind, payload, **values))

    def read(self):
        header = self.input.read(8)
        assert header, f"the broker closed the socket after {self.unclaimed}"
        size = int.from_bytes(header[:4], "big")
        if size == 8:
            return Frame("heartbeat", size, {}, b"")
        body, data = self.input.read(size - 8), Data()
        used = data.decode(body)
        performative = copied(data.get_object())
        kind = KINDS[performative.descriptor]
        self.received += kind == "transfer"
        fields = dict(zip(PERFORMATIVES[kind][1].split(), performative.value, strict=False))
        return Frame(kind, size, fields, body[used:])

    def expect(self, kind, **values):
        """The first frame of this kind with these values. Those before it stay in `unclaimed`."""
        place = 0
        while True:
            if place == len(self.unclaimed):
                self.unclaimed.append(self.read())
            found = self.unclaimed[place]
            if found.kind == kind and all(found[name] == value for name, value in values.items()):
                return self.unclaimed.pop(place)
            place += 1

    def claim(self, kind):
        """Those of this kind that have been read so far."""
        found = [each for each in self.unclaimed if each.kind == kind]
        self.unclaimed = [each for each in self.unclaimed if each.kind != kind]
        return found

    def flow_frame(self, **values):
        session = {"next_incoming_id": self.received, "incoming_window": self.window, "next_outgoing_id": self.sent}
        return frame("flow", **{**session, "outgoing_window": 100_000, **values})

    def flow(self, **values):
        self.socket.sendall(self.flow_frame(**values))

    def sync(self):
        """Reads all that the broker has written in answer to the frames so far."""
        self.write("begin", channel=1, next_outgoing_id=0, incoming_window=1, outgoing_window=1)
        self.write("end", channel=1)
        self.expect("begin")
        self.expect("end", error=None)

    def attach(self, name=None, **values):
        self.handles += 1
        self.write("attach", name=name or f"link-{self.handles}", handle=self.handles, **values)
        return self.expect("attach", handle=self.handles)

    def sender(self, address, count=0, target=None):
        handle = self.attach(role=False, target=target or described(0x29, address), count=count)["handle"]
        self.expect("flow", handle=handle)
        return handle

    def receiver(self, address, send_mode=0, receive_mode=0, **values):
        modes = {"send_mode": ubyte(send_mode), "receive_mode": ubyte(receive_mode)}
        return self.attach(role=True, source=described(0x28, address), **modes, **values)["handle"]

    def transfer(self, handle, payload, **values):
        """Begins a delivery, and gives its id."""
        number, self.next_id = self.next_id % WRAP, self.next_id + 1
        self.write("transfer", payload, handle=handle, id=number, tag=b"", format=0, **values)
        return number

    def outcome(self, number):
        return self.expect("disposition", role=True, first=number)["state"]

    def until_closed(self):
        """The condition of the broker's close, after which the socket must end."""
        condition = self.expect("close").condition
        assert self.input.read() == b""
        return condition
