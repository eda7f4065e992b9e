"""Keeps a broker busy on every protocol, and checks that it stays level and that the counts add up."""

import argparse
import contextlib
import gc
import itertools
import json
import os
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event

from harness import Broker, lanemq
from harness.broker import SERVER_TLS
from soak_clients import ADMIN, CLIENTS, LOGIN, QUEUES, Door, TcpClient
from soak_verdict import Ledger, Sample, account_checks, level_checks, metrics, rest_checks

RAW = 'to = "sticky"\nuser = "app"'
SETTINGS = """
topics = [{ match = "sticky/{device}", group = "{device}" }, { match = "balanced/{device}", group = "{device}" },
          { match = "passing/#", ttl = "5s" }]
queues = [{ name = "sticky", topics = ["sticky/#"], auto_group = "producer" }, { name = "sticky.dlq" },
          { name = "balanced", topics = ["balanced/#"], affinity = "balanced", dead_letter_expired = true },
          { name = "balanced.dlq" }, { name = "bench" }]
queue_defaults = { group_idle = "5s", dedup_window = "15s", retry_delay = "200ms", max_deliveries = 4 }
subscriptions = { session_expiry = "5s" }
users = [{ name = "admin", password = "admin", admin = true },
         { name = "app", password = "app", send = ["queue://*", "topic://#"], receive = ["queue://*", "topic://#"] }]
"""
BENCH_RATE, BENCH_COUNT = 2000, 20_000
BENCH_RUNS = [
    ("amqp", "--durable --groups 500 --priorities 10 --consumers 2"),
    ("mqtt", "--mqtt5 --to queue://bench --groups 500"),
    ("amqp", "--groups 5000 --consumers 2"),
    ("mqtt", "--to load/{n} --from load/#"),
    ("amqp", "--durable --producers 2"),
]


def configuration():
    """`Door` finds the listeners by this order."""
    kinds = [("amqp", ""), ("mqtt", ""), ("tcp", ""), ("http", ""), ("tcp", RAW)]
    listeners = [(protocol, f"{more}\n{tls}") for tls in ("", SERVER_TLS) for protocol, more in kinds] + [("udp", RAW)]
    tables = (f'[[listeners]]\nprotocol = "{protocol}"\nbind = "127.0.0.1:0"\n{more}\n' for protocol, more in listeners)
    return SETTINGS + "".join(tables)


def come_and_go(kind, broker, ledger, stop, seed):
    for number in itertools.count():
        # Seeded for each visit, because what arrives, and so how many choices a visit makes, depends on timing.
        chance = random.Random(f"{seed}-{kind.__name__}-{number}")
        with contextlib.closing(Door(broker, tls=chance.random() < 0.5)) as door:
            kind(door, ledger, chance, f"{kind.__name__}-{number}", vanishes=chance.random() < 0.3).visit()
        ledger.count("visits")
        if stop.wait(chance.uniform(0.2, 1)):
            return


def load(broker, ledger, stop):
    for (protocol, options), tls in zip(itertools.cycle(BENCH_RUNS), itertools.cycle([False, True])):
        url = Door(broker, tls).url(protocol).replace("//", f"//{':'.join(LOGIN)}@")
        common = f"--url {url} --rate {BENCH_RATE} --count {BENCH_COUNT} --size 500 --json"
        run = lanemq("bench", *f"{common} {options}".split(), *["--ca", broker.ca] * tls)
        ledger.count("bench", json.loads(run.stdout)["messages"])
        if stop.is_set():
            return


def soak(broker, ledger, minutes, seed):
    samples, stop, end = [], Event(), time.monotonic() + 60 * minutes
    with ThreadPoolExecutor(len(CLIENTS) + 1) as pool:
        workers = [pool.submit(come_and_go, kind, broker, ledger, stop, seed) for kind in CLIENTS]
        workers.append(pool.submit(load, broker, ledger, stop))
        try:
            while time.monotonic() < end and not any(worker.done() for worker in workers):
                time.sleep(1)
                samples.append(Sample.of(broker))
                if len(samples) % 10 == 0:
                    # Paho closes its sockets only when it is collected, which a large ledger makes rare.
                    gc.collect()
                if len(samples) % 60 == 0:
                    print(f"minute {len(samples) // 60:2}, peaks: {Sample.peak(samples[-60:])}", flush=True)
        finally:
            stop.set()
    for worker in workers:
        worker.result()
    return samples


def state(broker):
    return Sample.of(broker), metrics(Door(broker, tls=False), ADMIN)


def drain(broker, ledger, idle):
    """The broker's state once it has forgotten everything, or has had a minute to."""
    deadline = time.monotonic() + 60
    while True:
        for queue in QUEUES:
            with contextlib.closing(Door(broker, tls=False)) as door:
                TcpClient(door, ledger, random.Random(0), "drain", vanishes=False).consume(queue)
        time.sleep(0.5)
        end = state(broker)
        if all(check.holds for check in rest_checks(idle, end)) or time.monotonic() > deadline:
            return end


def run(broker, minutes, seed):
    ledger, idle = Ledger(), state(broker)
    samples = soak(broker, ledger, minutes, seed)
    end = drain(broker, ledger, idle)
    checks = [*level_checks(samples), *rest_checks(idle, end), *account_checks(ledger, end[1])]
    print(*checks, sep="\n")
    print(", ".join(f"{count:,} {what}" for what, count in sorted(ledger.totals.items())))
    broker.stop()
    return all(check.holds for check in checks) and "panicked" not in broker.log


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="a run of a few minutes ends before it is level")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="lanemq-soak-") as directory:
        broker = Broker(Path(directory), configuration(), tls=True, listeners=False).start()
        # The harness's HTTP client takes no CA.
        os.environ["SSL_CERT_FILE"] = broker.ca
        passed = False
        try:
            passed = run(broker, arguments.minutes, arguments.seed)
        finally:
            broker.kill()
            print("PASSED" if passed else f"FAILED. The log ends:\n{broker.log[-1500:]}")
    sys.exit(not passed)
