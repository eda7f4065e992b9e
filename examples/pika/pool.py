"""Three pika workers share one queue, and each stock's orders are still booked in order."""

import argparse
import queue
import threading
from typing import Any

import pika

STOCKS, ORDERS = ["ARM", "IBM"], ["buy 100", "sell 40", "sell 60"]


def work(url: str, booked: "queue.Queue[tuple[str, str]]") -> None:
    channel = pika.BlockingConnection(pika.URLParameters(url)).channel()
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

    with pika.BlockingConnection(pika.URLParameters(url)) as connection:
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
    book = [booked.get() for _ in range(len(STOCKS) * len(ORDERS))]
    for stock in STOCKS:
        print(f"{stock}: {', '.join(order for name, order in book if name == stock)}")


if __name__ == "__main__":
    main()
