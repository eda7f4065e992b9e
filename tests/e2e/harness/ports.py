"""Ports for servers that cannot pick their own."""

import socket


class ReservedPorts:
    """Ports that stay bound, but not listening, so that the system gives them to no other test.

    A server that sets SO_REUSEADDR can still listen on them.
    """

    def __init__(self, count):
        self.sockets = [socket.socket() for _ in range(count)]
        for each in self.sockets:
            each.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            each.bind(("127.0.0.1", 0))
        self.numbers = [each.getsockname()[1] for each in self.sockets]

    def close(self):
        for each in self.sockets:
            each.close()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
