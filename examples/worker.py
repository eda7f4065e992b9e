"""An AMQP worker. Start several: each group goes to one of them at a time, in order."""

import argparse

from proton.utils import BlockingConnection


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("queue")
    parser.add_argument("--url", default="amqp://127.0.0.1:5672")
    parser.add_argument("--count", type=int, help="stop after this many messages")
    arguments = parser.parse_args()

    connection = BlockingConnection(arguments.url)
    # It asks for one message at a time, so an alarm waits behind nothing that was fetched ahead.
    receiver = connection.create_receiver(arguments.queue)
    handled = 0
    while handled != arguments.count:
        message = receiver.receive(timeout=None)
        body = message.body if isinstance(message.body, str) else bytes(message.body).decode()
        print(f"{message.group_id} #{message.group_sequence} priority {message.priority}: {body}", flush=True)
        receiver.accept()
        handled += 1
    connection.close()


if __name__ == "__main__":
    main()
