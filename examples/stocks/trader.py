"""Sends trades over AMQP 1.0, each in the group of its stock. The last one is urgent."""

import argparse
import sys

from proton import Message, ProtonException
from proton.utils import BlockingConnection

CONNECT_SECONDS, SEND_SECONDS = 10, 30
TRADES = [
    ("IBM", "buy 100", 4),
    ("SAP", "buy 20", 4),
    ("ARM", "buy 7", 4),
    ("IBM", "sell 50", 4),
    ("SAP", "sell 5", 4),
    ("ARM", "cancel", 9),
]


def connect(url: str) -> BlockingConnection:
    try:
        return BlockingConnection(url, timeout=CONNECT_SECONDS)
    except ProtonException as error:
        address = url.rpartition("@")[2]  # without a password
        if "amqp:unauthorized-access" in str(error):
            sys.exit(f"the broker at {address} refused the login. Put USER:PASSWORD@ before the host in --url.")
        sys.exit(f"no broker at {address}. Start one with `lanemq`, or give its AMQP address with --url.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="amqp://127.0.0.1:5672")
    connection = connect(parser.parse_args().url)
    connection.timeout = SEND_SECONDS
    try:
        sender = connection.create_sender("trades")
        for stock, order, priority in TRADES:
            sender.send(Message(order, group_id=stock, priority=priority, durable=True))
        connection.close()
    except ProtonException as error:
        sys.exit(f"the broker has not taken all trades: {error}")


if __name__ == "__main__":
    main()
