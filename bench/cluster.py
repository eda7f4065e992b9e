#!/usr/bin/env python3
"""A cluster: how long a failover takes, catching up, its CPU beside RabbitMQ's, gateways and namespaces."""

import argparse
import json
import os
import re
import shutil
import signal
import socket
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
from scale import DURABLE, MIB, cpu_seconds, directory, disk, memory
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
    def __init__(
        self, directory: Path, running: ExitStack, config: str, binary: str = LANEMQ, names: str = "abc"
    ) -> None:
        self.directory, self.running, self.config, self.binary = directory, running, config, binary
        self.ports = brokers.free_ports(*names)
        self.nodes: dict[str, brokers.Running] = {}
        for name in self.ports:
            self.start(name)

    def start(self, name: str) -> brokers.Running:
        """A name that is no member's makes a gateway."""
        if not (self.directory / name).exists():
            (self.directory / name).mkdir()
            brokers.certificates(LANEMQ, self.directory / name)
        members = ", ".join(f'{{ name = "{each}", address = "127.0.0.1:{port}" }}' for each, port in self.ports.items())
        table = f'[cluster]\nnode = "{name}"\nsecret = "known to the benchmark"\nmembers = [{members}]'
        table += '\nrole = "gateway"' * (name not in self.ports)
        node = self.running.enter_context(brokers.lanemq(self.binary, self.directory / name, f"{self.config}\n{table}"))
        if name in self.ports:
            self.nodes[name] = node
        return node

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
def cluster(config: str = "", binary: str = LANEMQ, names: str = "abc") -> Iterator[Cluster]:
    with brokers.scratch() as path, ExitStack() as running:
        yield Cluster(path, running, config, binary, names)


def spread(figures: list[float]) -> str:
    return f"{statistics.median(figures):.2f} ({min(figures):.2f}–{max(figures):.2f})"


def lose_leader(three: Cluster, how: signal.Signals) -> float:
    """The pause of a client that is connected to a follower, and sends one durable message after another."""
    leader, follower, _ = three.roles()
    with socket.create_connection(("127.0.0.1", three.nodes[follower].ports["tcp"])) as client:
        answers = client.makefile("rb")

        def send() -> float:
            started = time.monotonic()
            client.sendall(b'{"op":"send","id":1,"to":"probe"}\n')
            if json.loads(answer := answers.readline())["op"] != "ok":
                raise RuntimeError(answer)
            return time.monotonic() - started

        send()
        os.kill(three.nodes[leader].pid, how)
        until, seconds = time.monotonic() + 1, 0.0
        while time.monotonic() < until:
            seconds = max(seconds, send())
            time.sleep(0.002)
    three.kill(leader)
    three.start(leader)
    return seconds


def failover() -> None:
    for waiting in (1, 1_000_000):
        with cluster() as three:
            load.run(LANEMQ, three.nodes[three.roles()[0]], f"{DURABLE} --consumers 0 --count {waiting}")
            for how in (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM):
                seconds = [lose_leader(three, how) for _ in range(RUNS)]
                print(f"{waiting:,} waiting, {how.name}: a client pauses for {spread(seconds)} s")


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


def cpu(before: str | None) -> None:
    binary = shutil.which("rabbitmq-server")
    if not binary:
        return print("rabbitmq-server is not on the path")
    with brokers.scratch() as path, ExitStack() as running:
        rabbits = running.enter_context(brokers.rabbitmq_nodes(binary, path, 3))
        three = running.enter_context(cluster())
        ours = [three.nodes[name] for name in three.roles()]
        quorum = "--url AMQP --consumers 4 --durable --to /queues/quorum"
        peers = {"lanemq": (ours, f"{LANES} --durable", ""), "RabbitMQ": (rabbits, quorum, "guest:guest@")}
        if before:
            earlier = running.enter_context(cluster(binary=before))
            peers[before] = ([earlier.nodes[name] for name in earlier.roles()], f"{LANES} --durable", "")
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


def fan_out(busiest: brokers.Running, nodes: list[brokers.Running], options: str, count: int) -> float:
    """The µs that `busiest` spends on a delivery to 100 subscribers, who are spread over two nodes."""
    half = f"--url MQTT --consumers 50 --fan-out --count {count} {options}"

    def has_subscribers() -> bool:
        return len(ask(busiest, "subscriptions")["items"]) == 50

    with ThreadPoolExecutor() as pool:
        listening = pool.submit(load.run, LANEMQ, nodes[0], f"{half} --producers 0")
        seconds_until(has_subscribers)
        before = cpu_seconds(busiest)
        load.run(LANEMQ, nodes[1], half)
        listening.result()
    return (cpu_seconds(busiest) - before) * 1e6 / (100 * count)


def gateways(before: str | None) -> None:
    with ExitStack() as running:
        binaries = {"a single node": LANEMQ} | ({before: before} if before else {})
        alone = {
            name: running.enter_context(brokers.lanemq(binary, running.enter_context(directory())))
            for name, binary in binaries.items()
        }
        three = running.enter_context(cluster())
        leader, both = three.nodes[three.roles()[0]], [three.start(name) for name in "gh"]
        seconds_until(lambda: len(ask(leader, "cluster")["gateways"]) == len(both))
        ways = {name: (node, [node, node]) for name, node in alone.items()} | {"the leader": (leader, both)}
        paced = [(f"--qos {qos} --rate {rate}", rate) for rate in (200, 2000) for qos in (0, 1)]
        floods = [("--qos 0 --ahead 500", 100_000), ("--qos 0 --ahead 10000", 100_000), ("--qos 1", 10_000)]
        for options, count in paced + floods:
            costs: dict[str, list[float]] = {name: [] for name in ways}
            for name in list(ways) * RUNS:
                costs[name].append(1000 * fan_out(*ways[name], options, count))
            print(f"100 subscribers, {options}:", ", ".join(f"{name} {spread(costs[name])} ns" for name in ways))


def idle_connections() -> None:
    with cluster() as three:
        leader, gateway = three.nodes[three.roles()[0]], three.start("g")
        seconds_until(lambda: ask(leader, "cluster")["gateways"])
        before = [memory(node) for node in (gateway, leader)]
        load.run(LANEMQ, gateway, "--url MQTT --producers 0 --consumers 5000 --from idle/{n} --duration 1ms")
        grown = [
            (memory(node, "VmHWM") - was) * 1024 / 5000 for node, was in zip((gateway, leader), before, strict=True)
        ]
        print("Each of 5,000 idle connections adds {:.1f} KiB to its gateway, and {:.1f} to the leader".format(*grown))


def listed(count: int) -> str:
    return "".join(f'[[namespaces]]\nname = "n{number}"\n' for number in range(count))


def leaders(members: Cluster, count: int) -> list[brokers.Running]:
    """The leader of each namespace, once they are spread evenly."""
    members.roles()
    led_by: list[str] = []

    def is_even() -> bool:
        places = ask(members.nodes["a"], "cluster")["namespaces"][1:]
        by_name = {
            each["name"]: each["leader"] for each in places if len(each["replicas"]) == 3 and not each["learners"]
        }
        led_by[:] = [by_name.get(f"n{number}") or "" for number in range(count)]
        shares = [[sum(name in each["replicas"] for each in places), led_by.count(name)] for name in members.nodes]
        return all(led_by) and all(max(loads) - min(loads) <= 1 for loads in zip(*shares, strict=True))

    seconds_until(is_even)
    return [members.nodes[name] for name in led_by]


def busiest(members: Cluster, targets: list[tuple[brokers.Running, str]], options: str, count: int) -> float:
    """The µs that the busiest member spends for each message. Each target gets a load of its own, and all at once."""

    def run(number: int, node: brokers.Running, namespace: str) -> None:
        lanes = LANES.replace("AMQP", f"amqp://127.0.0.1:{node.ports['amqp']}/{namespace}")
        load.run(LANEMQ, node, f"{lanes} --durable --to q{number} --count {count} {options}")

    before = {name: cpu_seconds(node) for name, node in members.nodes.items()}
    with ThreadPoolExecutor(len(targets)) as pool:
        for each in [pool.submit(run, number, *target) for number, target in enumerate(targets)]:
            each.result()
    return max(cpu_seconds(node) - before[name] for name, node in members.nodes.items()) * 1e6 / (count * len(targets))


def six_namespaces() -> None:
    with cluster(listed(6), names="abcdef") as six, cluster() as three:
        spread_out = [(node, f"n{number}") for number, node in enumerate(leaders(six, 6))]
        together = [(three.nodes[three.roles()[0]], "")] * 6
        for options, count in [("", 60_000), ("--rate 1000", 3000)]:
            pairs = [
                (busiest(three, together, options, count), busiest(six, spread_out, options, count))
                for _ in range(RUNS)
            ]
            one, most = ([pair[side] for pair in pairs] for side in range(2))
            print(f"Six loads {options}: one namespace's leader {spread(one)} µs, the busiest of six {spread(most)} µs")


def at_rest(node: brokers.Running) -> tuple[float, float]:
    """Its memory in MiB, and its share of a core in percent."""
    time.sleep(3)
    before = cpu_seconds(node)
    time.sleep(5)
    return memory(node), (cpu_seconds(node) - before) * 100 / 5


def idle_namespaces() -> None:
    for count in (0, 100):
        with directory() as path, brokers.lanemq(LANEMQ, path, listed(count)) as alone:
            print("{} namespaces on a single node: {:.0f} MiB, {:.1f} % of a core".format(count, *at_rest(alone)))
        with cluster(listed(count)) as three:
            started, nodes = time.monotonic(), leaders(three, count)
            print(f"  on three members they are spread after {time.monotonic() - started:.0f} s")
            sent = [ask(node, f"messages?namespace=n{number}", {"to": "q"}) for number, node in enumerate(nodes)]
            print(
                "  {} take a message; a member has {:.0f} MiB, {:.1f} % of a core".format(
                    sent.count({}), *at_rest(three.nodes["a"])
                )
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="only the measurements whose names match")
    parser.add_argument("--before", metavar="BINARY", help="an earlier lanemq, whose CPU is measured in the same run")
    arguments = parser.parse_args()
    subprocess.run(["cargo", "build", "--release"], cwd=PROJECT, check=True)
    measurements: dict[str, Callable[[], None]] = {
        "failover": failover,
        "catching_up": catching_up,
        "cpu": lambda: cpu(arguments.before),
        "gateways": lambda: gateways(arguments.before),
        "idle_connections": idle_connections,
        "six_namespaces": six_namespaces,
        "idle_namespaces": idle_namespaces,
    }
    for name, measurement in measurements.items():
        if re.search(arguments.only, name):
            os.sync()
            measurement()


if __name__ == "__main__":
    main()
