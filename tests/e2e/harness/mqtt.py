"""Eclipse Paho, with each step waited for."""

import queue
import socket
import uuid

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties, VariableByteIntegers

from .waiting import PATIENCE, until

VERSIONS = {3.1: paho.MQTTv31, 3: paho.MQTTv311, 5: paho.MQTTv5}


def properties(kind, values):
    made = Properties(kind)
    for name, value in (values or {}).items():
        setattr(made, name, value)
    return made


class Mqtt:
    """`version` is 3.1, 3 for 3.1.1, or 5. Keyword arguments in capitals are MQTT 5 properties."""

    def __init__(
        self, broker, client=None, version=5, clean=True, login=None, will=None, manual_ack=False, port=None,
        certificate=None, keep_alive=60, transport="tcp", refused=False, **connect_properties,
    ):  # fmt: skip
        self.is_v5 = version == 5
        self.paho = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            uuid.uuid4().hex[:20] if client is None else client,
            clean_session=None if self.is_v5 else clean,
            protocol=VERSIONS[version],
            transport=transport,
            reconnect_on_failure=False,
            manual_ack=manual_ack,
        )
        self.messages, self.answers, self.connack, self.ending = queue.Queue(), {}, None, None
        self.paho.on_connect = lambda _, __, flags, code, told: setattr(self, "connack", (flags, code, told))
        self.paho.on_disconnect = lambda _, __, ___, code, told: setattr(self, "ending", self.ending or (code, told))
        self.paho.on_message = lambda _, __, message: self.messages.put(message)
        self.paho.on_publish = self.paho.on_subscribe = self.paho.on_unsubscribe = self.note_answer
        self.paho.max_inflight_messages = 1000
        if broker.tls or certificate:
            self.paho.tls_set(broker.ca, *([f"{certificate}.crt", f"{certificate}.key"] if certificate else []))
        if login:
            self.paho.username_pw_set(*login)
        if will:
            will = dict(will)
            told = properties(PacketTypes.WILLMESSAGE, will.pop("properties", None))
            self.paho.will_set(**will, properties=told if self.is_v5 else None)
        extra = {"clean_start": clean, "properties": properties(PacketTypes.CONNECT, connect_properties)}
        self.paho.connect("localhost", port or broker.port("mqtt"), keep_alive, **(extra if self.is_v5 else {}))
        self.paho.loop_start()
        broker.clients.append(self)
        until(lambda: self.connack or self.ending, "the CONNACK")
        flags, self.code, self.told = self.connack or (None, *self.ending)
        assert self.code.is_failure == refused, self.code
        self.session_present = flags and flags.session_present

    def note_answer(self, _client, _data, packet_id, codes, _properties):
        self.answers[packet_id] = codes

    def answer(self, packet_id):
        until(lambda: packet_id in self.answers or self.ending, "an answer")
        assert packet_id in self.answers, f"disconnected: {self.ending}"
        return self.answers.pop(packet_id)

    def offer(self, topic, body=b"", qos=1, retain=False, **values):
        """Publishes without waiting, and gives the packet id."""
        told = properties(PacketTypes.PUBLISH, values) if self.is_v5 else None
        return self.paho.publish(topic, body, qos, retain, told).mid

    def publish(self, *arguments, **options):
        code = self.answer(self.offer(*arguments, **options))
        assert not code.is_failure, code

    def publish_all(self, topic, bodies, **options):
        for packet_id in [self.offer(topic, body, **options) for body in bodies]:
            assert not self.answer(packet_id).is_failure

    def try_subscribe(self, topic, qos=1, identifier=None, **options):
        """The code in the SUBACK."""
        if self.is_v5:
            told = properties(PacketTypes.SUBSCRIBE, identifier and {"SubscriptionIdentifier": identifier})
            _, packet_id = self.paho.subscribe(topic, options=paho.SubscribeOptions(qos, **options), properties=told)
        else:
            _, packet_id = self.paho.subscribe(topic, qos)
        return self.answer(packet_id)[0]

    def subscribe(self, *arguments, **options):
        code = self.try_subscribe(*arguments, **options)
        assert not code.is_failure, code
        return self

    def unsubscribe(self, topic):
        return self.answer(self.paho.unsubscribe(topic)[1])

    def sync(self):
        """Returns once the core has handled all that this client has sent so far."""
        self.unsubscribe("never/subscribed")

    def one(self):
        return self.messages.get(timeout=PATIENCE)

    def take(self, count):
        return [self.one() for _ in range(count)]

    def ack(self, message):
        self.paho.ack(message.mid, message.qos)

    def until_disconnected(self):
        return until(lambda: self.ending, "the disconnect")[0]

    def vanish(self):
        """Ends the socket without a word, as a crash does."""
        socket.socket.shutdown(self.paho.socket(), socket.SHUT_RDWR)
        self.until_disconnected()

    def close(self):
        self.paho.disconnect()
        self.paho.loop_stop()

    def discard(self):
        """Its thread ends by itself once the broker has gone."""


def user_properties(message):
    return getattr(message.properties, "UserProperty", [])


def field(value):
    value = value.encode() if isinstance(value, str) else value
    return len(value).to_bytes(2) + value


class Bare:
    """MQTT 5 on a bare socket, for the steps that Paho takes by itself. It reads only when asked."""

    PUBACK, PUBREC, PUBREL, PUBCOMP = 0x40, 0x50, 0x62, 0x70

    def __init__(self, broker, client, keep_alive=0, **connect_properties):
        self.socket = broker.connect("mqtt")
        self.input = self.socket.makefile("rb")
        told = properties(PacketTypes.CONNECT, connect_properties).pack()
        self.send(0x10, field("MQTT") + b"\x05\x00" + keep_alive.to_bytes(2) + told + field(client))
        kind, body = self.read()
        assert (kind, body[1]) == (0x20, 0), body
        self.session_present = body[0] == 1

    def send(self, first, body=b""):
        self.socket.sendall(bytes([first]) + VariableByteIntegers.encode(len(body)) + body)

    def read(self):
        """The first byte of the next packet, and what follows its length."""
        [first], length = self.input.read(1), 0
        for shift in (0, 7, 14, 21):
            [byte] = self.input.read(1)
            length |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        return first, self.input.read(length)

    def subscribe(self, topic, qos):
        self.send(0x82, b"\x00\x01\x00" + field(topic) + bytes([qos]))
        assert self.read() == (0x90, b"\x00\x01\x00" + bytes([qos]))
        return self

    def publish(self, topic, body, qos, packet_id, dup=False):
        self.send(0x30 | dup << 3 | qos << 1, field(topic) + packet_id.to_bytes(2) + b"\x00" + body)

    def ack(self, kind, packet_id, code=0):
        self.send(kind, packet_id.to_bytes(2) + bytes([code]))

    def expect(self, kind, packet_id):
        assert self.read() == (kind, packet_id.to_bytes(2))

    def one(self):
        return self.parse(*self.read())

    def parse(self, first, body):
        assert first >> 4 == 3, (first, body)
        message = paho.MQTTMessage(topic=body[2 : (end := 2 + int.from_bytes(body[:2]))])
        message.dup, message.qos, message.properties = bool(first & 8), first >> 1 & 3, Properties(PacketTypes.PUBLISH)
        if message.qos:
            message.mid = int.from_bytes(body[end : (end := end + 2)])
        message.payload = body[end + message.properties.unpack(body[end:])[1] :]
        return message

    def expect_nothing(self):
        """Two answers from the core, for a delivery may follow the answer of its own turn."""
        for _ in range(2):
            self.send(0xA2, b"\x00\x01\x00" + field("never/subscribed"))
            assert self.read() == (0xB0, b"\x00\x01\x00\x11")

    def vanish(self):
        self.socket.shutdown(socket.SHUT_RDWR)


def figure(broker, name):
    """One of the figures under $SYS/broker, as a new subscriber gets it."""
    client = Mqtt(broker).subscribe(f"$SYS/broker/{name}")
    value = client.one().payload.decode()
    client.close()
    return value
