"""Three pika workers share one queue, and each stock's orders are still booked in order."""

import argparse
import queue
import sys
import threading
import warnings
from typing import Any

import pika
from pika.adapters.utils.connection_workflow import AMQPConnectorException
from pika.exceptions import AMQPError, ProbableAccessDeniedError, ProbableAuthenticationError

STOCKS, ORDERS = ["ARM", "IBM"], ["buy 100", "sell 40", "sell 60"]
CONNECT_SECONDS, RECEIVE_SECONDS = 10, 30

# Most programs for pika use this class, so the example does too.
warnings.filterwarnings("ignore", "BlockingConnection is deprecated")


def connect(url: str) -> pika.BlockingConnection:
    parameters = pika.URLParameters(url)
    parameters.stack_timeout = CONNECT_SECONDS
    address = f"{parameters.host}:{parameters.port}"
    try:
        return pika.BlockingConnection(parameters)
    except (ProbableAuthenticationError, ProbableAccessDeniedError):
        sys.exit(f"the broker at {address} refused the login. Put USER:PASSWORD@ before the host in --url.")
    except (AMQPError, AMQPConnectorException, OSError):
        sys.exit(f"no broker at {address}. Start one with `lanemq`, or give its AMQP address with --url.")


def work(url: str, booked: "queue.Queue[tuple[str, str]]") -> None:
    channel = connect(url).channel()
    channel.basic_qos(prefetch_count=10)

    def book(_channel: object, method: Any, _properties: object, body: bytes) -> None:
        booked.put((method.routing_key, body.decode()))
        # Only now does any worker get this stock's next order.
        channel.basic_ack(method.delivery_tag)

    channel.basic_consume("bookings", book)
    channel.start_consuming()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="amqp://127.0.0.1:5672")
    url = parser.parse_args().url

    with connect(url) as connection:
        channel = connection.channel()
        channel.exchange_declare("stocks", "topic")
        # This one argument is all that differs from a program for RabbitMQ.
        channel.queue_declare("bookings", auto_delete=True, arguments={"x-auto-group": "routing-key"})
        channel.queue_bind("bookings", "stocks", "#")
        for order in ORDERS:
            for stock in STOCKS:
                channel.basic_publish("stocks", stock, order)

    booked: queue.Queue[tuple[str, str]] = queue.Queue()
    for _ in range(3):
        threading.Thread(target=work, args=(url, booked), daemon=True).start()
    try:
        book = [booked.get(timeout=RECEIVE_SECONDS) for _ in range(len(STOCKS) * len(ORDERS))]
    except queue.Empty:
        sys.exit("some orders have not come. Has the broker stopped, or does another program read `bookings`?")
    for stock in STOCKS:
        print(f"{stock}: {', '.join(order for name, order in book if name == stock)}")


if __name__ == "__main__":
    main()
