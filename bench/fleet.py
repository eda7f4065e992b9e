#!/usr/bin/env python3
"""What 100,000 stored users cost, and how soon 10,000 devices with passwords are back, beside Mosquitto."""

import argparse
import json
import os
import re
import resource
import select
import shutil
import socket
import statistics
import subprocess
import time
from base64 import b64encode
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import brokers
from compare import LANEMQ, PROJECT
from scale import cpu_seconds, directory, memory
from wire import packet, text

RUNS = 5
DEVICES = 10_000
LONGEST_WAIT = 120
CONFIG = """
users = [{ name = "root", password = "root", admin = true }]
roles = [{ name = "device", send = ["topic://devices/{user}/#"] }]
"""


def password_file(path: Path, count: int) -> dict[str, str]:
    """Each device's password is its name. Returns their hashes, as Mosquitto's own tool makes them."""
    (path / "passwords").write_text("".join(f"device-{n}:device-{n}\n" for n in range(count)))
    (path / "passwords").chmod(0o600)
    subprocess.run(["mosquitto_passwd", "-U", "passwords"], cwd=path, check=True)
    return dict(line.split(":") for line in (path / "passwords").read_text().splitlines())


class Api:
    def __init__(self, broker: brokers.Running) -> None:
        self.connection = HTTPConnection("127.0.0.1", broker.ports["http"], timeout=LONGEST_WAIT)

    def change(self, method: str, user: str, password_hash: str = "") -> float:
        """Returns the milliseconds that it took."""
        body = json.dumps({"password_hash": password_hash, "roles": ["device"]}).encode() if password_hash else None
        headers, started = {"Authorization": f"Basic {b64encode(b'root:root').decode()}"}, time.monotonic()
        self.connection.request(method, f"/api/v1/users/{user}", body, headers)
        response = self.connection.getresponse()
        answer = response.read()
        if response.status >= 300:
            raise RuntimeError(answer)
        return (time.monotonic() - started) * 1000

    def close(self) -> None:
        self.connection.close()


def store(broker: brokers.Running, hashes: list[tuple[str, str]], at_once: int = 32) -> None:
    def store_share(first: int) -> None:
        with closing(Api(broker)) as api:
            for name, password_hash in hashes[first::at_once]:
                api.change("PUT", name, password_hash)

    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(store_share, range(at_once)))


def connect_packet(name: str) -> bytes:
    """MQTT 3.1.1, for a session that lasts."""
    return packet(0x10, text("MQTT") + b"\4\xc0\0\0" + text(name) * 3)


def seconds_until_all_are_in(broker: brokers.Running, count: int) -> float:
    with ExitStack() as sockets, select.epoll() as poll:
        started, waiting = time.monotonic(), {}
        for n in range(count):
            device = sockets.enter_context(socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
            device.connect_ex(("127.0.0.1", broker.ports["mqtt"]))
            waiting[device.fileno()] = device, f"device-{n}"
            poll.register(device, select.EPOLLOUT)
        while waiting:
            if not (events := poll.poll(LONGEST_WAIT)):
                raise RuntimeError(f"{len(waiting)} devices got no answer")
            for descriptor, event in events:
                device, name = waiting[descriptor]
                if event & select.EPOLLOUT:
                    device.send(connect_packet(name))
                    poll.modify(device, select.EPOLLIN)
                elif device.recv(4) in (b"\x20\2\0\0", b"\x20\2\1\0"):
                    poll.unregister(device)
                    del waiting[descriptor]
                else:
                    raise RuntimeError(f"{name} was refused")
        return time.monotonic() - started


def spread(figures: list[float]) -> str:
    return f"{statistics.median(figures):.2f} ({min(figures):.2f}–{max(figures):.2f})"


def stored_users() -> None:
    with directory() as path:
        hashes, stored = list(password_file(path, 100_000).items()), 0
        for count in (100, 100_000):
            with brokers.lanemq(LANEMQ, path, CONFIG) as broker, closing(Api(broker)) as api:
                store(broker, hashes[stored:count])
                adding = [api.change("PUT", f"new-{n}", hashes[0][1]) for n in range(500)]
                removing = [api.change("DELETE", f"new-{n}") for n in range(500)]
            stored, starts = count, []
            for _ in range(RUNS):
                killed_at = time.monotonic()
                with brokers.lanemq(LANEMQ, path, CONFIG) as broker:
                    seconds_until_all_are_in(broker, 1)
                    starts.append(time.monotonic() - killed_at)
                    held = memory(broker)
            print(f"{count:,} users: ms to add one {spread(adding)}, to remove one {spread(removing)}")
            print(f"  s from a start to a login {spread(starts)}, in {held:.0f} MiB")


@contextmanager
def mosquitto(path: Path) -> Iterator[brokers.Running]:
    ports = brokers.free_ports("mqtt")
    lines = [f"listener {ports['mqtt']} 127.0.0.1", "password_file passwords", "log_type error", "set_tcp_nodelay true"]
    (path / "mosquitto.conf").write_text("\n".join(lines + ["user root"] * (os.geteuid() == 0)) + "\n")
    command = [shutil.which("mosquitto") or "mosquitto", "-c", "mosquitto.conf"]
    with brokers.launched(command, path, ports) as running:
        yield running


def reconnecting() -> None:
    """Each broker has just started, so it has checked no hash yet."""
    with directory() as path:
        hashes = password_file(path, DEVICES)
        with brokers.lanemq(LANEMQ, path, CONFIG) as broker:
            store(broker, list(hashes.items()))
        peers: dict[str, Callable[[], AbstractContextManager[brokers.Running]]] = {
            "lanemq": lambda: brokers.lanemq(LANEMQ, path, CONFIG),
            "Mosquitto": lambda: mosquitto(path),
        }
        seconds: dict[str, list[float]] = {name: [] for name in peers}
        cpu: dict[str, list[float]] = {name: [] for name in peers}
        for _ in range(RUNS):
            for name, start in peers.items():
                with start() as broker:
                    seconds_until_all_are_in(broker, 1)
                    before = cpu_seconds(broker)
                    seconds[name].append(seconds_until_all_are_in(broker, DEVICES))
                    cpu[name].append(cpu_seconds(broker) - before)
        for name in peers:
            print(
                f"{name}: {DEVICES:,} devices are back in {spread(seconds[name])} s, for {spread(cpu[name])} s of CPU"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="only the measurements whose names match")
    only = parser.parse_args().only
    subprocess.run(["cargo", "build", "--release"], cwd=PROJECT, check=True)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    for measurement in (stored_users, reconnecting):
        if re.search(only, measurement.__name__):
            os.sync()
            measurement()


if __name__ == "__main__":
    main()
