#!/usr/bin/env python3
"""lanemq at its limits: the memory that clients can make it take, and what its long jobs cost a bystander."""

import argparse
import multiprocessing
import os
import re
import selectors
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path
from typing import Any

import brokers
from cluster import Cluster, ask, seconds_until
from compare import LANEMQ, PROJECT
from scale import MIB, directory, memory
from wire import Connection, packet, portions, publish, subscribe

Running = brokers.Running
SMALL = '[limits]\nmemory = "64MiB"'
BODY = bytes(100)
#: Sets a job up, yields, and then runs it.
Job = Callable[[Running, int], Iterator[None]]


def round_trips(broker: Running, is_flushed: bool) -> Iterator[None]:
    connection, topic = Connection(broker), f"$queue/bystander-{is_flushed}"
    connection.ask([subscribe(topic, qos=0)])
    while True:
        connection.ask([publish(topic, b"", qos=int(is_flushed))])
        if is_flushed:
            connection.read()
        yield


def bare_flushes(path: Path) -> Iterator[None]:
    """The control: what the disk and the scheduler make a flush wait, with no broker in its way."""
    with open(path, "wb", buffering=0) as file:
        while True:
            file.write(BODY)
            os.fdatasync(file.fileno())
            yield


def time_each(steps: Callable[[], Iterator[None]], longest: "Synchronized[float]") -> None:
    started = time.monotonic()
    for _ in steps():
        longest.value = max(longest.value, time.monotonic() - started)
        time.sleep(0.002)
        started = time.monotonic()


@contextmanager
def bystanders(broker: Running) -> Iterator[list[float]]:
    """Gives the longest round trip in memory, the longest with a flush, and the longest bare flush, in ms."""
    loops = [partial(round_trips, broker, is_flushed) for is_flushed in (False, True)]
    loops.append(partial(bare_flushes, broker.directory / "control"))
    values, longest = [multiprocessing.Value("d", 0.0) for _ in loops], list[float]()
    processes = [
        multiprocessing.Process(target=time_each, args=each, daemon=True) for each in zip(loops, values, strict=True)
    ]
    for process in processes:
        process.start()
    seconds_until(lambda: all(value.value for value in values))
    for value in values:
        value.value = 0.0
    yield longest
    time.sleep(0.5)
    if not all(process.is_alive() for process in processes):
        raise RuntimeError("a bystander has lost its connection")
    for process in processes:
        process.kill()
    longest += [1000 * value.value for value in values]


def overview(broker: Running) -> Any:
    return ask(broker, "overview")


def in_background(work: Callable[[], object]) -> None:
    """It ends with the broker."""

    def until_disconnected() -> None:
        with suppress(OSError, ValueError):
            work()

    threading.Thread(target=until_disconnected, daemon=True).start()


def consume(broker: Running, source: str) -> None:
    connection = Connection(broker)
    connection.ask([subscribe(source, qos=0)])
    in_background(lambda: all(iter(lambda: connection.socket.recv(MIB), b"")))


def leave_sessions(broker: Running, count: int) -> None:
    for names in portions((b"%d" % number for number in range(count)), 100):
        connections = [Connection(broker, name.decode(), lasts=True) for name in names]
        for connection in connections:
            with suppress(OSError, ValueError):
                connection.ask([subscribe("t")])
            connection.close()


def until_level(broker: Running) -> None:
    """Until the broker takes no more."""
    before = None
    while (now := overview(broker)["published"]) - (before or -9000) > 5000:
        before = now
        time.sleep(2)


def flood(broker: Running, arguments: str) -> subprocess.Popen[bytes]:
    url = f"amqp://127.0.0.1:{broker.ports['amqp']}"
    command = [LANEMQ, "bench", "--url", url, "--consumers", "0", *arguments.split()]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def nothing(_broker: Running, _times: int) -> Iterator[None]:
    yield
    time.sleep(10)


def offline_session(broker: Running, times: int) -> Iterator[None]:
    count = times * 1_000_000
    leave_sessions(broker, 1)
    yield
    Connection(broker).publish_all(publish("t", b"%0100d" % number) for number in range(count))
    device, acks = Connection(broker, "0", lasts=True), []
    for number in range(count):
        message = device.read()
        if int(message[-100:]) != number:
            raise RuntimeError(f"message {number} is missing or out of order")
        acks.append(b"\x40\2" + message[3:5])
        if len(acks) == 1000:
            device.socket.sendall(b"".join(acks))
            acks.clear()


def full_memory(broker: Running, times: int) -> Iterator[None]:
    leave_sessions(broker, 1)
    Connection(broker).publish_all([publish("t", BODY)] * 1000 * times)
    yield
    filler = flood(broker, "--to other --durable --count 10000000")
    seconds_until(lambda: overview(broker)["memory_full"])
    Connection(broker).publish_all([publish("t", BODY)])
    filler.kill()
    if overview(broker)["dropped"]:
        raise RuntimeError("a message was dropped")


def dedup_ids(broker: Running, times: int) -> Iterator[None]:
    consume(broker, "$queue/q")
    yield
    producer, longest = Connection(broker), 0.0
    for portion in portions(publish("$queue/q", BODY, user=("dedup-id", f"{n:036}")) for n in range(times * 135_000)):
        started = time.monotonic()
        producer.publish_all(portion)
        longest = max(longest, time.monotonic() - started)
    print(f"  the longest wait for 2,000 acknowledgements was {1000 * longest:.0f} ms")


def rejected_bodies(broker: Running, times: int) -> Iterator[None]:
    consumer = Connection(broker)
    consumer.ask([subscribe("$queue/q")])

    def reject_all() -> None:
        while True:
            consumer.socket.sendall(packet(0x40, consumer.read()[10:12] + b"\x80"))

    in_background(reject_all)
    yield
    producer = flood(broker, f"--to q --size 65536 --count {times * 10_000}")
    seconds_until(lambda: overview(broker)["memory_by_category"]["waiting_publishes"])
    until_level(broker)
    producer.kill()


def deep_filters(broker: Running, times: int) -> Iterator[None]:
    yield
    device = Connection(broker)
    for portion in portions(subscribe(f"{n}{'/x' * 127}") for n in range(times * 10_000)):
        device.ask(portion)
    device.close()
    seconds_until(lambda: overview(broker)["memory_by_category"]["topic_trees"] < MIB)


def long_groups(broker: Running, times: int) -> Iterator[None]:
    consume(broker, "$queue/q")
    yield
    groups = (f"{n:01000}" for n in range(times * 300_000))
    Connection(broker).publish_all((publish("$queue/q", b"", user=("group-id", group)) for group in groups), 500)


def all_at_once(broker: Running, times: int) -> Iterator[None]:
    """Each kind of state, until it is refused."""
    readers = [Connection(broker) for _ in range(10 * times)]
    for number, reader in enumerate(readers):
        reader.ask([subscribe(f"slow/{number}", qos=0)])
    yield
    device = Connection(broker)
    for number in range(times * 10_000):
        device.socket.sendall(publish(f"slow/{number % len(readers)}", bytes(4000), qos=0))
    leave_sessions(broker, 3000 * times)
    device.ask([subscribe(f"{n}{'/x' * 127}") for n in range(2000)])
    for portion in portions(publish(f"r/{n}", BODY, qos=0, retain=True) for n in range(times * 30_000)):
        device.socket.sendall(b"".join(portion))
    fillers = [flood(broker, f"--to q{n} --size {100 ** (n % 3 + 1)} --count 10000000") for n in range(6)]
    until_level(broker)
    for filler in fillers:
        filler.kill()


def largest_messages(broker: Running, times: int) -> Iterator[None]:
    yield
    Connection(broker).publish_all([publish("$queue/q", bytes(16 * MIB))] * 10 * times, 1)
    consume(broker, "$queue/q")
    seconds_until(lambda: overview(broker)["messages"] < 2)


def end_of_session(broker: Running, times: int) -> Iterator[None]:
    leave_sessions(broker, 1)
    Connection(broker).publish_all(publish("t", BODY) for _ in range(times * 1_000_000))
    yield
    Connection(broker, "0").close()  # Its session now ends with its connection.
    seconds_until(lambda: overview(broker)["messages"] < 2)


def unacknowledged(broker: Running, times: int) -> Iterator[None]:
    """Clients take all that their windows allow, and leave."""
    leave_sessions(broker, 50 * times)
    Connection(broker).publish_all([publish("t", BODY)] * 10_000)
    yield
    devices = [Connection(broker, str(number), lasts=True) for number in range(50 * times)]
    with selectors.DefaultSelector() as sockets:
        for device in devices:
            sockets.register(device.socket, selectors.EVENT_READ, device.socket)
        while ready := sockets.select(1):
            for key, _ in ready:
                key.data.recv(MIB)
    for device in devices:
        device.close()
    seconds_until(lambda: overview(broker)["memory_by_category"]["indexes"] < 2 * MIB)


def many_publishes(broker: Running, times: int) -> Iterator[None]:
    leave_sessions(broker, 10_000)
    yield
    Connection(broker).publish_all([publish("t", BODY)] * 300 * times, 300)


def many_sessions(broker: Running, times: int) -> Iterator[None]:
    leave_sessions(broker, 10_000 * times)
    yield
    Connection(broker).publish_all([publish("t", BODY)] * 300)


def read_retained(broker: Running, count: int, clients: int, repeats: int) -> Iterator[None]:
    Connection(broker).publish_all(publish(f"r/{n:07}", b"on", retain=True) for n in range(count))
    connections = [Connection(broker) for _ in range(clients)]
    yield
    left = clients * repeats * count * len(publish("r/0000000", b"on", qos=0))
    with selectors.DefaultSelector() as sockets:
        for connection in connections:
            connection.socket.sendall(subscribe(*["#"] * repeats, qos=0))
            sockets.register(connection.socket, selectors.EVENT_READ, connection.socket)
        while left > 0:
            if not (ready := sockets.select(30)):
                raise RuntimeError("retained messages are missing")
            left -= sum(len(key.data.recv(MIB)) for key, _ in ready)


def many_retained(broker: Running, times: int) -> Iterator[None]:
    return read_retained(broker, 100_000 * times, 50, 1)


def many_subscribers(broker: Running, times: int) -> Iterator[None]:
    return read_retained(broker, 100_000, 50 * times, 1)


def repeated_filter(broker: Running, times: int) -> Iterator[None]:
    return read_retained(broker, 100_000, 1, 100 * times)


IN_64_MIB: list[Job] = [nothing, offline_session, full_memory, dedup_ids, rejected_bodies, deep_filters, long_groups]
IN_64_MIB += [all_at_once, largest_messages, end_of_session, unacknowledged, many_publishes]
IN_THE_DEFAULT: list[Job] = [many_sessions, many_retained, many_subscribers, repeated_filter]


def give_way(follower: Running) -> None:
    """On a machine of its own, a follower's store would take no CPU from the leader."""
    for thread in Path(f"/proc/{follower.pid}/task").iterdir():
        with suppress(OSError):
            if (thread / "comm").read_text().strip() not in ("lanemq-raft", "lanemq-log"):
                os.setpriority(os.PRIO_PROCESS, int(thread.name), 10)


def measure(job: Job, times: int, in_cluster: bool) -> None:
    config = SMALL * (job in IN_64_MIB)
    with directory() as path, ExitStack() as running:
        cluster = Cluster(path, running, config) if in_cluster else None
        broker = (
            cluster.nodes[cluster.roles()[0]]
            if cluster
            else running.enter_context(brokers.lanemq(LANEMQ, path, config))
        )
        if cluster:
            for follower in cluster.roles()[1:]:
                give_way(cluster.nodes[follower])
        epoch, steps = ask(broker, "cluster")["epoch"], job(broker, times)
        next(steps)
        with bystanders(broker) as longest:
            took = time.monotonic()
            next(steps, None)
            took = time.monotonic() - took
        changed = ", AND THE LEADER CHANGED" * (ask(broker, "cluster")["epoch"] != epoch)
        print(
            f"{job.__name__} ×{times}: {took:.1f} s, {memory(broker, 'VmHWM'):.0f} MiB at most; a bystander waited"
            f" {longest[0]:.0f} ms, and {longest[1]:.0f} ms with a flush; a bare flush {longest[2]:.0f} ms{changed}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="only the jobs whose names match")
    parser.add_argument("--times", type=int, nargs="+", default=[1, 10], help="the sizes of each job")
    parser.add_argument("--cluster", action="store_true", help="on the leader of three nodes")
    arguments = parser.parse_args()
    subprocess.run(["cargo", "build", "--release"], cwd=PROJECT, check=True)
    for job in IN_64_MIB + IN_THE_DEFAULT:
        for times in arguments.times if re.search(arguments.only, job.__name__) else []:
            os.sync()
            measure(job, times, arguments.cluster)


if __name__ == "__main__":
    main()
