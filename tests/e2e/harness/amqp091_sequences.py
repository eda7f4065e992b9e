"""Random sequences of AMQP 0-9-1 methods, and what one broker makes of them."""

import contextlib
from collections import defaultdict

from pika import BasicProperties, spec

from .amqp091 import Frames

CHANNELS = [(0, 1), (0, 2), (1, 1), (1, 2)]
TRANSACTED = (1, 2)
# This connection only counts the messages of the queues.
OBSERVER = (2, 1)
KEYS = ["", "a", "b", "a.b", "a.b.c", "b.b", "a..c"]
PATTERNS = [*KEYS, "#", "*", "a.*", "a.#", "#.c", "*.b.#", "#.b.#", "a.#.c", "#.#"]
HEADERS = [None, {"h": 1}, {"h": 1, "i": "x"}, {"h": "1"}, {"i": "x", "x-j": True}]


def comparable(properties):
    fields = {name: value for name, value in vars(properties).items() if value is not None}
    headers = fields.pop("headers", {})
    deaths = [{**death, "time": None} for death in headers.get("x-death", [])]
    return fields, {**headers, "x-death": deaths}


class Player:
    """Plays steps on one broker. Each channel has lists of what has happened on it, one for each consumer."""

    def __init__(self, port):
        self.port, self.connections, self.open_channels = port, {}, set()
        self.history = defaultdict(list)
        # Brokers may number the deliveries of two consumers in either order.
        self.unacked = defaultdict(dict)
        self.published, self.unconfirmed = {}, defaultdict(set)

    def connection_of(self, channel):
        if channel[0] not in self.connections:
            self.connections[channel[0]] = Frames(self.port)
        connection = self.connections[channel[0]]
        if channel not in self.open_channels:
            self.open_channels.add(channel)
            self.call(channel, spec.Channel.Open())
        return connection

    def forget(self, channel):
        self.open_channels.discard(channel)
        for table in (self.unacked, self.published, self.unconfirmed):
            table.pop(channel, None)

    def call(self, channel, method):
        """Returns the answer's name and fields, or else the code that has closed the channel."""
        connection = self.connection_of(channel)
        connection.send(channel[1], method)
        while True:
            frame = connection.read()
            on, answer = (channel[0], frame.channel_number), frame.method
            assert on[1], f"the connection was closed: {answer}"
            if not self.is_unasked(connection, on, answer) and on == channel:
                fields = {
                    name: value for name, value in vars(answer).items() if name not in ("reply_text", "delivery_tag")
                }
                return answer.NAME, fields

    def is_unasked(self, connection, channel, method):
        match method:
            case spec.Basic.Deliver() | spec.Basic.GetOk():
                properties, body = connection.read_content()
                consumer = getattr(method, "consumer_tag", "get")
                self.unacked[channel][method.delivery_tag] = (consumer, len(self.history[channel, consumer]))
                told = body, method.redelivered, method.exchange, method.routing_key, comparable(properties)
                self.history[channel, consumer].append(told)
                return consumer != "get"
            case spec.Basic.Return():
                self.history[channel, "returns"].append((vars(method), connection.read_content()[1]))
            case spec.Basic.Ack() | spec.Basic.Nack():
                last = method.delivery_tag
                for number in [
                    each for each in self.unconfirmed[channel] if each == last or (method.multiple and each < last)
                ]:
                    self.unconfirmed[channel].remove(number)
                    self.history[channel, "confirms"].append((number, method.NAME))
            case spec.Basic.Cancel():
                self.history[channel, method.consumer_tag].append("cancelled")
            case spec.Channel.Close():
                connection.send(channel[1], spec.Channel.CloseOk())
                self.forget(channel)
                self.history[channel, "errors"].extend(
                    [(method.reply_code, method.class_id, method.method_id)] * (channel != OBSERVER)
                )
                return False
            case _:
                return False
        return True

    def play(self, channel, method, content=None):
        connection = self.connection_of(channel)
        if content:
            if channel in self.published:
                self.published[channel] += 1
                self.unconfirmed[channel].add(self.published[channel])
            return connection.publish(channel[1], method, *content)
        if not method.synchronous:
            return connection.send(channel[1], method)
        answer = self.call(channel, method)
        if answer[0] == "Confirm.SelectOk":
            self.published.setdefault(channel, 0)
        elif answer[0] == "Channel.CloseOk":
            self.forget(channel)
        return answer

    def disconnect(self, number):
        for channel in sorted(self.open_channels):
            if channel[0] == number:
                self.play(channel, spec.Channel.Close(200, "", 0, 0))
        if connection := self.connections.pop(number, None):
            connection.call(0, spec.Connection.Close(200, "", 0, 0))
            connection.close()

    def state(self, queues):
        """All that has happened so far, and the figures of each queue."""
        for channel in sorted(self.open_channels):
            if channel in self.open_channels:
                self.call(channel, spec.Exchange.Declare(exchange="amq.direct", passive=True))
        figures = [self.call(OBSERVER, spec.Queue.Declare(queue=queue, passive=True)) for queue in queues]
        return {key: list(events) for key, events in self.history.items() if events}, figures

    def close(self):
        for connection in self.connections.values():
            with contextlib.suppress(OSError):
                connection.close()


class Sequence:
    """Chooses steps whose outcome neither broker leaves to chance, and avoids the differences that the manual lists."""

    def __init__(self, random, prefix):
        self.random, self.steps = random, 0
        self.queues = [f"{prefix}-q{number}" for number in range(4)]
        self.short_queues = random.sample(self.queues, 1)
        # A message for several queues, or in a transaction, that one of them rejects is one of those differences.
        self.rejecting_queue = f"{prefix}-rejecting"
        self.exchanges = [f"{prefix}-e{number}" for number in range(4)]
        self.is_publishing_in_transaction = False
        self.usual = {name: self.queue_terms(name) for name in self.queues}
        self.usual |= {name: self.exchange_terms(name) for name in self.exchanges}

    def chance(self, share):
        return self.random.random() < share

    def queue_terms(self, name):
        choices = [{}, {}, {"x-max-priority": 3}, {"x-message-ttl": 3_600_000}, {"x-single-active-consumer": True}]
        if name in self.short_queues:
            choices = [{"x-max-length": self.random.randrange(1, 4)}, {"x-max-length-bytes": 7}]
        arguments = self.random.choice(choices)
        # Two queues that dead-letter at once could do so in either order.
        if name == self.queues[0]:
            arguments |= {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": self.queues[1]}
        return {
            "durable": True,
            "exclusive": self.chance(0.1),
            "auto_delete": self.chance(0.15),
            "arguments": arguments,
        }

    def exchange_terms(self, name):
        others = [other for other in self.exchanges if other != name]
        return {
            "type": self.random.choice(["direct", "fanout", "topic", "topic", "headers"]),
            "durable": self.chance(0.5),
            "auto_delete": self.chance(0.15),
            "internal": self.chance(0.1),
            "arguments": {"alternate-exchange": self.random.choice(others)} if self.chance(0.25) else {},
        }

    def opening(self):
        declarations = [spec.Queue.Declare(queue=name, **self.usual[name]) for name in self.queues]
        rejecting = {"x-max-length": 2, "x-overflow": "reject-publish"}
        declarations.append(spec.Queue.Declare(queue=self.rejecting_queue, durable=True, arguments=rejecting))
        return declarations + [spec.Exchange.Declare(exchange=name, **self.usual[name]) for name in self.exchanges]

    def binding(self):
        arguments = self.random.choice(HEADERS) or {}
        matching = {"x-match": self.random.choice(["any", "all", "any-with-x"])} if self.chance(0.5) else {}
        return {"routing_key": self.random.choice(PATTERNS), "arguments": arguments | matching}

    def publish(self, queue, exchange, channel):
        exchange, key = ("", queue) if self.chance(0.5) else (exchange, self.random.choice(KEYS))
        properties = BasicProperties(
            headers=self.random.choice(HEADERS),
            # The messages of one commit arrive together here, so that priority can change their order.
            priority=1 if channel == TRANSACTED else self.random.choice([None, 0, 1, 2, 7]),
            delivery_mode=self.random.choice([None, 1, 2]),
            expiration=self.random.choice([None, None, "3600000"]),
        )
        method = spec.Basic.Publish(exchange=exchange, routing_key=key, mandatory=self.chance(0.5))
        return method, (properties, str(self.steps).encode())

    def channel(self):
        """RabbitMQ routes at the publish and lanemq at the commit, so nothing else happens between the two."""
        return TRANSACTED if self.is_publishing_in_transaction else self.random.choice(CHANNELS)

    def step(self, channel, consumers):
        """Returns a method and its content, or one of the words "settle" and "disconnect"."""
        self.steps += 1
        choose, chance = self.random.choice, self.chance
        queue, exchange, other = choose(self.queues), choose(self.exchanges), choose(self.exchanges)
        queue_terms = self.usual[queue] if chance(0.8) else self.queue_terms(queue)
        exchange_terms = self.usual[exchange] if chance(0.8) else self.exchange_terms(exchange)
        # Consumers of one priority take turns in an order that neither broker promises.
        rank, no_ack = {"x-priority": -self.steps}, chance(0.2) or queue in self.short_queues
        if self.is_publishing_in_transaction and chance(0.5):
            self.is_publishing_in_transaction = False
            return spec.Tx.Commit() if chance(0.8) else spec.Tx.Rollback(), None
        target = self.rejecting_queue if channel != TRANSACTED and chance(0.15) else queue
        consume = spec.Basic.Consume(0, queue, f"c{self.steps}", no_ack=no_ack, exclusive=chance(0.1), arguments=rank)
        weighted = [
            (6, spec.Queue.Declare(queue=queue, passive=chance(0.1), **queue_terms)),
            (5, spec.Exchange.Declare(exchange=exchange, passive=chance(0.1), **exchange_terms)),
            (10, spec.Queue.Bind(queue=queue, exchange=exchange, **self.binding())),
            (3, spec.Exchange.Bind(destination=other, source=exchange, **self.binding())),
            (2, spec.Queue.Unbind(queue=queue, exchange=exchange, **self.binding())),
            (1, spec.Exchange.Unbind(destination=other, source=exchange, **self.binding())),
            (1, spec.Queue.Purge(queue=queue)),
            (1.5, spec.Queue.Delete(queue=queue, if_unused=chance(0.3), if_empty=chance(0.3))),
            (1, spec.Exchange.Delete(exchange=exchange, if_unused=chance(0.5))),
            (35, "publish"),
            (8, spec.Basic.Get(queue=target, no_ack=chance(0.3))),
            (4, consume),
            (2, spec.Basic.Cancel(choose([*consumers, "none"]))),
            (4, spec.Basic.Qos(prefetch_count=choose([0, 1, 1, 2]))),
            (14, "settle"),
            (1, spec.Basic.Recover(requeue=True)),
            (3, spec.Confirm.Select()),
            (15 * (channel == TRANSACTED), spec.Tx.Select()),
            (5 if channel == TRANSACTED else 0.2, spec.Tx.Commit()),
            (0.5, spec.Tx.Rollback()),
            (1, spec.Channel.Close(200, "", 0, 0)),
            (0.3, "disconnect"),
        ]
        [step] = self.random.choices([step for _, step in weighted], [weight for weight, _ in weighted])
        if step != "publish" and not self.is_publishing_in_transaction:
            return step, None
        self.is_publishing_in_transaction = channel == TRANSACTED
        return self.publish(target, exchange, channel)
