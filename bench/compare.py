#!/usr/bin/env python3
"""Runs the workloads on lanemq and on each peer that is installed, and writes a table and a chart."""

import argparse
import re
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import brokers
import load
import results
from workloads import WORKLOADS, Workload

PROJECT = Path(__file__).resolve().parents[1]
LANEMQ = str(PROJECT / "target/release/lanemq")


# These take long to start, and are faster once they are warm. The others start afresh for each run.
LONG_LIVED = ("rabbitmq", "activemq")


@contextmanager
def started(name: str, binary: str, workload: Workload) -> Iterator[brokers.Running]:
    with brokers.scratch() as directory:
        brokers.certificates(LANEMQ, directory)
        starters = {
            "lanemq": lambda: brokers.lanemq(binary, directory, workload.config),
            "mosquitto": lambda: brokers.mosquitto(binary, directory, workload.with_users),
            "flashmq": lambda: brokers.flashmq(binary, directory),
            "rumqttd": lambda: brokers.rumqttd(binary, directory),
            "activemq": lambda: brokers.activemq(binary, directory),
            "rabbitmq": lambda: brokers.rabbitmq(binary, directory),
        }
        with starters[name]() as running:
            yield running


def measure(name: str, broker: brokers.Running, workload: Workload, seconds: float) -> float:
    arguments = workload.peer_load if name != "lanemq" and workload.peer_load else workload.load
    if "--duration" not in arguments:
        arguments += f" --duration {round(seconds * 1000)}ms --warm-up {round(seconds * 333)}ms"
    login = "guest:guest@" if name == "rabbitmq" else "bench:bench@" * workload.with_users
    report = load.run(LANEMQ, broker, arguments, login)
    if workload.at_half_peak:
        report = load.run(LANEMQ, broker, f"{arguments} --rate {round(report['per_second'] / 2)}", login)
    return workload.figure.read(report)


def compare(workloads: list[Workload], binaries: dict[str, str], runs: int, seconds: float) -> results.Figures:
    """The brokers take turns, so that a change in the machine's mood meets them all."""
    figures: results.Figures = {workload: defaultdict(list) for workload in workloads}
    with ExitStack() as lasting:
        warm: dict[str, brokers.Running] = {}
        for workload in workloads:
            names = ["lanemq", *(peer for peer in workload.peers if peer in binaries)]
            for name in set(names).intersection(LONG_LIVED):
                if name not in warm:
                    warm[name] = lasting.enter_context(started(name, binaries[name], workload))
                measure(name, warm[name], workload, 3 * seconds)
            for name in names * runs:
                with ExitStack() as fresh:
                    broker = warm.get(name) or fresh.enter_context(started(name, binaries[name], workload))
                    try:
                        figures[workload][name].append(measure(name, broker, workload, seconds))
                    except RuntimeError as error:
                        if name == "lanemq":
                            raise
                        print(f"{workload.name}: a run of {name} failed and is left out: {error}", file=sys.stderr)
            print(results.row(workload, figures[workload]), file=sys.stderr)
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--flashmq", metavar="PATH", help="a FlashMQ binary; the other peers are looked for on the PATH"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--only", metavar="REGEX", default="", help="only the workloads whose names match")
    parser.add_argument("--out", type=Path, default=PROJECT / "target/comparison", help="where the results go")
    arguments = parser.parse_args()

    subprocess.run(["cargo", "build", "--release"], cwd=PROJECT, check=True)
    commands = {"mosquitto": "mosquitto", "rumqttd": "rumqttd", "rabbitmq": "rabbitmq-server"}
    found = {name: shutil.which(command) for name, command in commands.items()}
    found["activemq"] = shutil.which("java") if (brokers.ACTIVEMQ_JARS / "activemq-broker.jar").exists() else None
    found["flashmq"] = arguments.flashmq and str(Path(arguments.flashmq).resolve())
    binaries = {"lanemq": LANEMQ, **{name: path for name, path in found.items() if path}}
    print("Comparing", ", ".join(binaries), file=sys.stderr)

    workloads = [workload for workload in WORKLOADS if re.search(arguments.only, workload.name)]
    figures = compare(workloads, binaries, arguments.runs, arguments.seconds)
    arguments.out.mkdir(parents=True, exist_ok=True)
    (arguments.out / "table.md").write_text(results.table(figures))
    (arguments.out / "chart.svg").write_text(results.chart(figures))
    print(f"Wrote table.md and chart.svg in {arguments.out}", file=sys.stderr)


if __name__ == "__main__":
    main()
