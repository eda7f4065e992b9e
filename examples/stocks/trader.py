"""Sends trades over AMQP 1.0, each in the group of its stock. The last one is urgent."""

import argparse

from proton import Message
from proton.utils import BlockingConnection

TRADES = [
    ("IBM", "buy 100", 4),
    ("SAP", "buy 20", 4),
    ("ARM", "buy 7", 4),
    ("IBM", "sell 50", 4),
    ("SAP", "sell 5", 4),
    ("ARM", "cancel", 9),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="amqp://127.0.0.1:5672")
    connection = BlockingConnection(parser.parse_args().url)
    sender = connection.create_sender("trades")
    for stock, order, priority in TRADES:
        sender.send(Message(order, group_id=stock, priority=priority, durable=True))
    connection.close()


if __name__ == "__main__":
    main()
