"""Devices that publish readings over MQTT 3.1.1. The last one then raises an alarm."""

import argparse
import json
import sys
import time
from collections.abc import Callable

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode
from paho.mqtt.reasoncodes import ReasonCode

CONNECT_SECONDS, SEND_SECONDS = 10, 30


def run_until(client: Client, is_done: Callable[[], object], seconds: int) -> bool:
    """Lets the client read and write. Paho's own loops would try again for ever."""
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        if client.loop(timeout=0.1) != MQTTErrorCode.MQTT_ERR_SUCCESS:
            break
    return bool(is_done())


def connect(device: str, host: str, port: int) -> Client:
    no_broker = f"no broker at {host}:{port}. Start one with `lanemq`, or give its MQTT address with --host and --port."
    answers: list[ReasonCode] = []
    client = Client(CallbackAPIVersion.VERSION2, client_id=device)
    client.on_connect = lambda _client, _data, _flags, answer, _properties: answers.append(answer)
    try:
        client.connect(host, port)
    except OSError:
        sys.exit(no_broker)
    if not run_until(client, lambda: answers, CONNECT_SECONDS):
        sys.exit(no_broker)
    if answers[0].is_failure:
        sys.exit(f"the broker at {host}:{port} refused the login: {answers[0]}")
    return client


def publish(client: Client, topic: str, content: object) -> None:
    sent = client.publish(topic, json.dumps(content), qos=1)
    if sent.rc != MQTTErrorCode.MQTT_ERR_SUCCESS or not run_until(client, sent.is_published, SEND_SECONDS):
        sys.exit(f"the broker has not taken a message for {topic}. Its log says why.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=1883)
    parser.add_argument("--devices", type=int, default=10)
    parser.add_argument("--readings", type=int, default=5)
    arguments = parser.parse_args()

    for device in (f"d{number}" for number in range(1, arguments.devices + 1)):
        client = connect(device, arguments.host, arguments.port)
        for reading in range(arguments.readings):
            publish(client, f"devices/{device}/temp", {"reading": reading})
        if device == f"d{arguments.devices}":
            publish(client, f"devices/{device}/alarm", {"alarm": "too hot"})
        client.disconnect()


if __name__ == "__main__":
    main()
