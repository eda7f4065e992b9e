"""Devices that publish readings over MQTT 3.1.1. The last one then raises an alarm."""

import argparse
import json

from paho.mqtt import publish


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=1883)
    parser.add_argument("--devices", type=int, default=10)
    parser.add_argument("--readings", type=int, default=5)
    arguments = parser.parse_args()

    for device in (f"d{number}" for number in range(1, arguments.devices + 1)):
        messages = [(f"devices/{device}/temp", json.dumps({"reading": n}), 1, False) for n in range(arguments.readings)]
        if device == f"d{arguments.devices}":
            messages.append((f"devices/{device}/alarm", json.dumps({"alarm": "too hot"}), 1, False))
        publish.multiple([*messages], hostname="127.0.0.1", port=arguments.port, client_id=device)


if __name__ == "__main__":
    main()
