"""JSON lines on a bare socket."""

import json
import socket


class Tcp:
    def __init__(self, broker, login=None):
        self.socket = broker.connect("tcp")
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.lines = self.socket.makefile("rb")
        self.messages, self.answers, self.errors, self.last_id = [], {}, [], 0
        if login:
            self.do("auth", user=login[0], password=login[1])

    def write(self, op, **fields):
        self.socket.sendall(json.dumps({"op": op, **fields}).encode() + b"\n")

    def offer(self, op, **fields):
        """Writes a request without waiting, and gives its id."""
        self.last_id += 1
        self.write(op, id=self.last_id, **fields)
        return self.last_id

    def read(self):
        line = self.lines.readline()
        if not line.endswith(b"\n"):
            raise ConnectionError(f"the broker closed the connection: {self.errors}")
        frame = json.loads(line)
        if frame["op"] == "message":
            self.messages.append(frame)
        elif "id" in frame:
            self.answers[frame["id"]] = frame
        else:
            self.errors.append(frame["reason"])

    def answer(self, request_id):
        while request_id not in self.answers:
            self.read()
        return self.answers.pop(request_id)

    def do(self, op, **fields):
        answer = self.answer(self.offer(op, **fields))
        assert answer["op"] == "ok", answer

    def refusal(self, op, **fields):
        return self.answer(self.offer(op, **fields))["reason"]

    def send(self, to, body, **fields):
        self.do("send", to=to, body=body, **fields)

    def send_all(self, to, messages):
        messages = list(messages)
        for start in range(0, len(messages), 1000):
            for request_id in [self.offer("send", to=to, **message) for message in messages[start : start + 1000]]:
                assert (answer := self.answer(request_id))["op"] == "ok", answer

    def subscribe(self, source, **fields):
        self.do("subscribe", **{"from": source}, **fields)
        return self

    def one(self):
        while not self.messages:
            self.read()
        return self.messages.pop(0)

    def take(self, count, ack=False):
        taken = []
        for _ in range(count):
            taken.append(self.one())
            if ack:
                self.write("ack", tag=taken[-1]["tag"])
        return taken

    def settle(self, message, op="ack"):
        self.do(op, tag=message["tag"])

    def error(self):
        """The next error that answers no request."""
        while not self.errors:
            self.read()
        return self.errors.pop(0)

    def close(self):
        self.lines.close()
        self.socket.close()
