"""An AMQP worker. Start several: each group goes to one of them at a time, in order."""

import argparse
import sys

from proton import ProtonException
from proton.utils import BlockingConnection

CONNECT_SECONDS = 10


def connect(url: str) -> BlockingConnection:
    try:
        return BlockingConnection(url, timeout=CONNECT_SECONDS)
    except ProtonException as error:
        address = url.rpartition("@")[2]  # without a password
        if "amqp:unauthorized-access" in str(error):
            sys.exit(f"the broker at {address} refused the login. Put USER:PASSWORD@ before the host in --url.")
        sys.exit(f"no broker at {address}. Start one with `lanemq`, or give its AMQP address with --url.")


def work(connection: BlockingConnection, queue: str, count: int | None) -> None:
    # It asks for one message at a time, so an alarm waits behind nothing that was fetched ahead.
    receiver = connection.create_receiver(queue)
    handled = 0
    while handled != count:
        message = receiver.receive(timeout=None)
        body = message.body if isinstance(message.body, str) else bytes(message.body).decode()
        print(f"{message.group_id} #{message.group_sequence} priority {message.priority}: {body}", flush=True)
        receiver.accept()
        handled += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queue")
    parser.add_argument("--url", default="amqp://127.0.0.1:5672")
    parser.add_argument("--count", type=int, help="stop after this many messages")
    arguments = parser.parse_args()

    connection = connect(arguments.url)
    try:
        work(connection, arguments.queue, arguments.count)
        connection.close()
    except ProtonException as error:
        sys.exit(f"the broker has stopped serving this worker: {error}")
    except KeyboardInterrupt:
        connection.close()


if __name__ == "__main__":
    main()
