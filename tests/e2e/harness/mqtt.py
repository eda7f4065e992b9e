"""Eclipse Paho, with each step waited for."""

import queue
import socket
import uuid

from paho.mqtt import client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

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
