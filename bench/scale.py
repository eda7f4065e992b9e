#!/usr/bin/env python3
"""How lanemq's cost grows with backlogs, groups, subscriptions, retained messages and sessions."""

import argparse
import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import brokers
import load
from compare import LANEMQ, PROJECT
from wire import Connection, portions, publish, subscribe
from workloads import CPU, WORKLOADS

MIB = 1 << 20
DURABLE = "--url AMQP --durable --groups 1000"


@contextmanager
def directory() -> Iterator[Path]:
    with brokers.scratch() as path:
        brokers.certificates(LANEMQ, path)
        yield path


def memory(broker: brokers.Running, field: str = "VmRSS") -> float:
    return int(Path(f"/proc/{broker.pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def cpu_seconds(broker: brokers.Running) -> float:
    threads = Path(f"/proc/{broker.pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def disk(broker: brokers.Running) -> float:
    """Files come and go meanwhile, so `du` may complain."""
    return int(subprocess.run(["du", "-sm", broker.directory], capture_output=True).stdout.split()[0])


def cost(broker: brokers.Running, arguments: str) -> str:
    return f"{load.run(LANEMQ, broker, arguments)['broker_cpu_us_per_message']:.2f} µs"


def report_shrinking(broker: brokers.Running) -> None:
    drained_at = time.monotonic()
    while disk(broker) >= 200 and time.monotonic() < drained_at + 120:
        time.sleep(1)
    print(f"  {disk(broker)} MiB on disk {time.monotonic() - drained_at:.0f} s after draining")


def backlog() -> None:
    for count in (1_000_000, 10_000_000):
        with directory() as path:
            with brokers.lanemq(LANEMQ, path) as broker:
                filling = cost(broker, f"{DURABLE} --consumers 0 --count {count}")
                print(f"{count:,} waiting: {filling} to send, {memory(broker):.0f} MiB, {disk(broker)} MiB on disk")
            killed_at = time.monotonic()
            with brokers.lanemq(LANEMQ, path) as broker:
                load.run(LANEMQ, broker, f"{DURABLE} --producers 0 --count 1")
                print(f"  served {time.monotonic() - killed_at:.1f} s after kill -9, in {memory(broker):.0f} MiB")
                draining = cost(broker, f"{DURABLE} --producers 0 --consumers 1 --count {count - 1}")
                print(f"  {draining} to receive, {memory(broker, 'VmHWM'):.0f} MiB at most")
                report_shrinking(broker)


def larger_than_memory() -> None:
    count, pieces = 5 * 1024 * MIB // 4096, 16
    with directory() as path, brokers.lanemq(LANEMQ, path, '[limits]\nmemory = "256MiB"') as broker:
        for piece in range(pieces):
            load.run(
                LANEMQ, broker, f"--url AMQP --durable --consumers 0 --to left-behind --count 1 --size {100 + piece}"
            )
            load.run(LANEMQ, broker, f"{DURABLE} --consumers 0 --size 4096 --to q{piece} --count {count // pieces}")
        print(f"5 GiB under a 256 MiB limit, with {pieces} messages left for good: {disk(broker)} MiB on disk")
        for piece in range(pieces):
            load.run(LANEMQ, broker, f"{DURABLE} --producers 0 --to q{piece} --count {count // pieces}")
        print(f"  all received, {memory(broker, 'VmHWM'):.0f} MiB at most")
        report_shrinking(broker)


def groups() -> None:
    for kind in ("", "--durable"):
        for count in (1000, 1_000_000):
            with directory() as path, brokers.lanemq(LANEMQ, path) as broker:
                flow = f"--url AMQP --consumers 4 --priorities 10 --groups {count} --warm-up 4s --duration 4s {kind}"
                print(f"{count:,} live groups {kind}: {cost(broker, flow)}, {memory(broker):.0f} MiB")


def listing() -> None:
    with directory() as path, brokers.lanemq(LANEMQ, path) as broker, ThreadPoolExecutor() as pool:
        load.run(LANEMQ, broker, "--url AMQP --durable --consumers 0 --to crowd --groups 1000000 --count 1000000")
        flow = "--url AMQP --groups 100 --rate 5000"
        print(f"Latency in µs beside a million waiting groups: {load.run(LANEMQ, broker, flow)['latency_us']}")
        flowing, lists = pool.submit(load.run, LANEMQ, broker, flow), 0
        while not flowing.done():
            lists += len(json.loads(ask(broker, "GET", "/api/v1/queues/crowd/groups?order=depth"))["items"]) > 0
        print(f"  while all are searched for the deepest, {lists} times over: {flowing.result()['latency_us']}")


def ask(broker: brokers.Running, method: str, path: str, body: object = None) -> str:
    with closing(HTTPConnection("127.0.0.1", broker.ports["http"])) as api:
        api.request(method, path, json.dumps(body) if body else None)
        return api.getresponse().read().decode()


def finding() -> None:
    with directory() as path, brokers.lanemq(LANEMQ, path) as broker, ThreadPoolExecutor() as pool:

        def command(*words: str) -> str:
            api = f"http://127.0.0.1:{broker.ports['http']}"
            started_at = time.monotonic()
            printed = subprocess.run([LANEMQ, *words, "--api", api], capture_output=True, text=True, check=True).stdout
            print(f"  lanemq {' '.join(words)}: {time.monotonic() - started_at:.2f} s")
            return printed

        half = f"{DURABLE} --consumers 0 --to orders --count 500000"
        load.run(LANEMQ, broker, half)
        ask(broker, "POST", "/api/v1/messages", {"to": "orders", "body": "the one", "properties": {"order_id": 4711}})
        load.run(LANEMQ, broker, half)
        ask(broker, "PUT", "/api/v1/queues/held")
        flow = "--url AMQP --groups 100 --rate 5000 --warm-up 100ms --duration 3s"
        print(f"Latency in µs beside a million waiting messages: {load.run(LANEMQ, broker, flow)['latency_us']}")
        for search in (["--selector", "order_id = 4711"], ["--text", "the one"], ["--selector", "order_id > 0"]):
            flowing = pool.submit(load.run, LANEMQ, broker, flow)
            if search[1].endswith("> 0"):
                assert command("messages", "orders", *search, "--move-to", "held").strip() == "1 moved."
            else:
                assert "the one" in command("messages", "orders", *search)
            print(f"    latency meanwhile: {flowing.result()['latency_us']}")


def core_share() -> None:
    def busy_seconds(broker: brokers.Running) -> float:
        return sum(
            map(float, re.findall(r"(?m)^lanemq_core_busy_seconds_total\S* (\S+)", ask(broker, "GET", "/metrics")))
        )

    for workload in (each for each in WORKLOADS if each.figure is CPU and not each.with_users):
        arguments = workload.load + " --duration 1500ms" * ("--duration" not in workload.load)
        shares = []
        for _ in range(3):
            with directory() as path, brokers.lanemq(LANEMQ, path, workload.config) as broker:
                load.run(LANEMQ, broker, arguments)
                shares.append(busy_seconds(broker) / cpu_seconds(broker))
        print(f"{workload.name}: {median(shares):.1%} of the broker's CPU time is in the core's task")


def idle() -> None:
    with directory() as path, brokers.lanemq(LANEMQ, path) as broker:
        load.run(LANEMQ, broker, f"{DURABLE} --consumers 0 --count 100000")

        def cpu_ms() -> float:
            # The id of a process's CPU clock, as clock_getcpuclockid(3) makes it.
            return time.clock_gettime(~broker.pid << 3 | 2) * 1000

        time.sleep(3)
        before = cpu_ms()
        time.sleep(10)
        print(f"Idle with 100,000 waiting: {(cpu_ms() - before) / 10:.2f} ms of CPU a second")


def subscriptions() -> None:
    for count in (100, 100_000):
        with directory() as path, brokers.lanemq(LANEMQ, path) as broker:
            filters = (f"site/{n}/+/temp" if n % 2 else f"site/{n}/#" for n in range(count))
            with closing(Connection(broker, "many", lasts=True)) as device:
                for portion in portions(subscribe(each, qos=0) for each in filters):
                    device.ask(portion)
            print(f"{count:,} subscriptions: {cost(broker, '--url MQTT --qos 0 --to site/own/7/temp')}")


def held_and_reopened(what: str, counts: Iterable[int], fill: Callable[[brokers.Running, int], None]) -> None:
    for count in counts:
        with directory() as path:
            with brokers.lanemq(LANEMQ, path) as broker:
                fill(broker, count)
                held = memory(broker)
            killed_at = time.monotonic()
            with brokers.lanemq(LANEMQ, path) as broker:
                reopened = f"reopened in {time.monotonic() - killed_at:.2f} s and {memory(broker):.0f} MiB"
                print(f"{count:,} {what}: {held:.0f} MiB, {reopened}")


def retained() -> None:
    def fill(broker: brokers.Running, count: int) -> None:
        with closing(Connection(broker)) as device:
            device.publish_all(publish(f"site/{n // 1000}/{n}", bytes(100), retain=True) for n in range(count))

    held_and_reopened("retained messages", (100_000, 1_000_000), fill)


def sessions() -> None:
    def fill(broker: brokers.Running, count: int) -> None:
        for n in range(count):
            with closing(Connection(broker, f"device-{n}", lasts=True)) as device:
                device.ask([subscribe(f"commands/{n}/#")])

    held_and_reopened("offline sessions", (10_000, 100_000), fill)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="only the measurements whose names match")
    only = parser.parse_args().only
    subprocess.run(["cargo", "build", "--release"], cwd=PROJECT, check=True)
    of_queues = (backlog, larger_than_memory, groups, listing, finding, core_share, idle)
    for measurement in (*of_queues, subscriptions, retained, sessions):
        if re.search(only, measurement.__name__):
            os.sync()
            measurement()


if __name__ == "__main__":
    main()
