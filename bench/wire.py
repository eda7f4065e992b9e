"""MQTT 5 on a bare socket, in whole portions, so that Python can keep a broker busy."""

import socket
from collections.abc import Iterable, Iterator
from itertools import islice

from brokers import Running

PORTION = 2000
A_DAY = b"\x11" + (86_400).to_bytes(4, "big")


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def text(value: str) -> bytes:
    return len(value).to_bytes(2, "big") + value.encode()


def packet(first: int, body: bytes) -> bytes:
    return bytes([first]) + varint(len(body)) + body


def publish(topic: str, body: bytes, qos: int = 1, retain: bool = False, user: tuple[str, str] | None = None) -> bytes:
    properties = b"\x26" + text(user[0]) + text(user[1]) if user else b""
    head = text(topic) + b"\0\1" * qos + varint(len(properties)) + properties
    return packet(0x30 | qos << 1 | retain, head + body)


def subscribe(*filters: str, qos: int = 1) -> bytes:
    return packet(0x82, b"\0\1\0" + b"".join(text(each) + bytes([qos]) for each in filters))


def portions(packets: Iterable[bytes], size: int = PORTION) -> Iterator[list[bytes]]:
    rest = iter(packets)
    while portion := list(islice(rest, size)):
        yield portion


class Connection:
    def __init__(self, broker: Running, client: str = "", lasts: bool = False) -> None:
        self.socket = socket.create_connection(("127.0.0.1", broker.ports["mqtt"]), timeout=120)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.input = self.socket.makefile("rb")
        properties = A_DAY * lasts
        self.socket.sendall(
            packet(0x10, text("MQTT") + b"\5\0\0\0" + varint(len(properties)) + properties + text(client))
        )
        self.read()  # CONNACK

    def read(self) -> bytes:
        """The next packet, without its first byte and its length."""
        (_, byte), length, shift = self.input.read(2), 0, 0
        while byte >= 128:
            length, shift, [byte] = length | (byte & 127) << shift, shift + 7, self.input.read(1)
        return self.input.read(length | byte << shift)

    def ask(self, packets: list[bytes]) -> list[bytes]:
        self.socket.sendall(b"".join(packets))
        return [self.read() for _ in packets]

    def publish_all(self, packets: Iterable[bytes], size: int = PORTION) -> None:
        for portion in portions(packets, size):
            self.socket.sendall(b"".join(portion))
            if self.input.read(4 * len(portion)) != b"\x40\2\0\1" * len(portion):
                raise RuntimeError("a publish was refused")

    def close(self) -> None:
        self.input.close()
        self.socket.close()
