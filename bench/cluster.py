#!/usr/bin/env python3
"""A cluster of three: how long a failover takes, catching up, and the CPU of all nodes beside RabbitMQ's."""

import argparse
import json
import os
import re
import shutil
import signal
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any

import brokers
import load
from compare import LANEMQ, PROJECT
from scale import DURABLE, MIB, disk, memory
from workloads import LANES

RUNS = 5
LONGEST_WAIT = 300


def ask(node: brokers.Running, route: str, body: object = None) -> Any:
    """`None` unless it succeeds."""
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", node.ports["http"], timeout=10)) as api:
        api.request("POST" if body else "GET", f"/api/v1/{route}", json.dumps(body) if body else None)
        response = api.getresponse()
        return json.load(response) if response.status == 200 else None


def seconds_until(condition: Callable[[], object]) -> float:
    started = time.monotonic()
    while not condition():
        if time.monotonic() > started + LONGEST_WAIT:
            raise RuntimeError("the cluster did not recover")
        time.sleep(0.01)
    return time.monotonic() - started


class Cluster:
    def __init__(self, directory: Path, running: ExitStack, config: str) -> None:
        self.directory, self.running, self.config = directory, running, config
        self.ports = brokers.free_ports(*"abc")
        self.nodes: dict[str, brokers.Running] = {}
        for name in self.ports:
            (directory / name).mkdir()
            brokers.certificates(LANEMQ, directory / name)
            self.start(name)

    def start(self, name: str) -> brokers.Running:
        members = ", ".join(f'{{ name = "{each}", address = "127.0.0.1:{port}" }}' for each, port in self.ports.items())
        table = f'[cluster]\nnode = "{name}"\nsecret = "known to the benchmark"\nmembers = [{members}]'
        node = brokers.lanemq(LANEMQ, self.directory / name, f"{self.config}\n{table}")
        self.nodes[name] = self.running.enter_context(node)
        return self.nodes[name]

    def kill(self, name: str) -> None:
        os.kill(self.nodes[name].pid, signal.SIGKILL)
        os.waitid(os.P_PID, self.nodes[name].pid, os.WEXITED | os.WNOWAIT)

    def roles(self) -> list[str]:
        """The leader and then the followers, once all have a vote."""
        views: list[Any] = []

        def is_whole() -> bool:
            views[:] = [ask(node, "cluster") for node in self.nodes.values()]
            members = [member for view in views for member in view["members"]]
            has_one_leader = len({view["leader"] for view in views}) == 1 and views[0]["leader"]
            return bool(has_one_leader) and all(each["role"] != "learner" and each["reachable"] for each in members)

        seconds_until(is_whole)
        return sorted(self.nodes, key=lambda name: name != views[0]["leader"])


@contextmanager
def cluster(config: str = "") -> Iterator[Cluster]:
    with brokers.scratch() as directory, ExitStack() as running:
        yield Cluster(directory, running, config)


def spread(figures: list[float]) -> str:
    return f"{statistics.median(figures):.2f} ({min(figures):.2f}–{max(figures):.2f})"


def lose_leader(three: Cluster, how: signal.Signals) -> float:
    leader, follower, _ = three.roles()
    os.kill(three.nodes[leader].pid, how)
    seconds = seconds_until(lambda: ask(three.nodes[follower], "messages", {"to": "probe"}) is not None)
    three.kill(leader)
    three.start(leader)
    return seconds


def failover() -> None:
    for waiting in (1, 1_000_000):
        with cluster() as three:
            load.run(LANEMQ, three.nodes[three.roles()[0]], f"{DURABLE} --consumers 0 --count {waiting}")
            for how in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
                seconds = [lose_leader(three, how) for _ in range(RUNS)]
                print(f"{waiting:,} waiting, {how.name}: a send is accepted after {spread(seconds)} s")


def catching_up() -> None:
    with cluster('[limits]\nmemory = "256MiB"') as three, ThreadPoolExecutor() as pool:
        name, _, blank = three.roles()
        leader = three.nodes[name]
        load.run(LANEMQ, leader, f"{DURABLE} --consumers 0 --to backlog --size 4096 --count {2048 * MIB // 4096}")
        three.kill(blank)
        shutil.rmtree(three.directory / blank / "lanemq-data")
        flowing = pool.submit(load.run, LANEMQ, leader, f"{DURABLE} --rate 5000 --warm-up 0s --duration 60s")
        node = three.start(blank)
        print(f"A blank node has its vote after {seconds_until(three.roles):.0f} s, with {disk(node)} MiB on disk")
        print(f"  at most {memory(node, 'VmHWM'):.0f} MiB in it, and {memory(leader, 'VmHWM'):.0f} MiB in the leader")
        print(f"  traffic is still flowing: {not flowing.done()}")
        print(f"  {flowing.result()['per_second']:.0f} messages a second, latency {flowing.result()['latency_us']} µs")


def cpu() -> None:
    binary = shutil.which("rabbitmq-server")
    if not binary:
        return print("rabbitmq-server is not on the path")
    with brokers.scratch() as directory, brokers.rabbitmq_nodes(binary, directory, 3) as rabbits, cluster() as three:
        ours = [three.nodes[name] for name in three.roles()]
        quorum = "--url AMQP --consumers 4 --durable --to /queues/quorum"
        peers = {"lanemq": (ours, f"{LANES} --durable", ""), "RabbitMQ": (rabbits, quorum, "guest:guest@")}
        for index, place in enumerate(("the leader", "a follower")):
            reports: dict[str, list[load.Report]] = {name: [] for name in peers}
            for name in list(peers) * RUNS:
                nodes, arguments, login = peers[name]
                others = [node for node in nodes if node is not nodes[index]]
                reports[name].append(load.run(LANEMQ, nodes[index], arguments, login, others))
            for name, runs in reports.items():
                costs, rates = ([run[key] for run in runs] for key in ("broker_cpu_us_per_message", "per_second"))
                print(f"Clients on {place}, {name}: {spread(costs)} µs, {statistics.median(rates):.0f} a second")
        time.sleep(10)
        print(f"lanemq at rest: {[disk(node) for node in ours]} MiB on disk")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="only the measurements whose names match")
    only = parser.parse_args().only
    subprocess.run(["cargo", "build", "--release"], cwd=PROJECT, check=True)
    for measurement in (failover, catching_up, cpu):
        if re.search(only, measurement.__name__):
            os.sync()
            measurement()


if __name__ == "__main__":
    main()
