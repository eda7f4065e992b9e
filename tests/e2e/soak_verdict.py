"""What the soak's clients saw, what the broker used, and whether the two are as they should be."""

import contextlib
import operator
import os
import threading
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

WORK_QUEUES = ["sticky", "balanced"]
MIB = 1 << 20


class Note(NamedTuple):
    """A message, which says what its consumer is to do with it."""

    queue: str
    lane: str
    number: int
    fate: str

    def __str__(self):
        return "|".join(map(str, self))

    @classmethod
    def parse(cls, body):
        queue, lane, number, fate = (body if isinstance(body, str) else body.decode()).strip().split("|")
        return cls(queue, lane, int(number), fate)

    @property
    def ttl(self):
        """In seconds: less than its retries take."""
        return 1 if self.fate == "expire" else 0


class Ledger:
    def __init__(self):
        self.lock, self.totals = threading.RLock(), Counter()
        self.acknowledged, self.seen, self.overtaken = set(), set(), []
        self.highest, self.consumed = {}, defaultdict(list)

    def count(self, what, amount=1):
        with self.lock:
            self.totals[what] += amount

    def outcome(self, queue, note, can_refuse):
        """Notes a delivery, and says how to settle it."""
        if queue.endswith(".dlq"):
            return "ack"
        with self.lock:
            is_first = note not in self.seen
            self.seen.add(note)
            if is_first and note.number < self.highest.get(note.lane, 0):
                self.overtaken.append(note)
            self.highest[note.lane] = max(note.number, self.highest.get(note.lane, 0))
        if not can_refuse:
            return "ack"
        if note.fate in ("poison", "expire"):
            return "retry"
        return note.fate if is_first or note.fate == "reject" else "ack"

    def note_settled(self, queue, note, outcome):
        with self.lock:
            self.count(outcome)
            if outcome == "ack":
                self.consumed[queue].append(note)


def unless_gone(read, paths):
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            yield read(path)


class Sample(NamedTuple):
    memory: float
    descriptors: int
    disk: float
    # The store opens more tables than an empty one has.
    descriptors_outside_store: int

    def __str__(self):
        return f"{self.memory:.1f} MiB resident, {self.descriptors} descriptors, {self.disk:.1f} MiB on disk"

    @classmethod
    def of(cls, broker):
        process, data = Path(f"/proc/{broker.process.pid}"), broker.directory.resolve() / "lanemq-data"
        files = (Path(directory, name) for directory, _, names in os.walk(data) for name in names)
        disk = sum(512 * status.st_blocks for status in unless_gone(Path.stat, files))
        opened = list(unless_gone(Path.readlink, (process / "fd").iterdir()))
        resident = int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        return cls(resident / MIB, len(opened), disk / MIB, sum(not each.is_relative_to(data) for each in opened))

    @classmethod
    def peak(cls, samples):
        return cls(*map(max, zip(*samples, strict=True)))


def metrics(broker, login):
    """Each figure under its full name, and summed over its labels under its bare name."""
    figures = Counter()
    for line in broker.http("/metrics", login=login)[1].splitlines():
        if not line.startswith("#"):
            name, value = line.removeprefix("lanemq_").rsplit(" ", 1)
            figures.update(dict.fromkeys([name, name.split("{")[0]], float(value)))
    # A plain dict, so that a figure that is renamed does not read as 0.
    return dict(figures)


class Check(NamedTuple):
    what: str
    found: float
    relation: str
    wanted: float

    @property
    def holds(self):
        return {"=": operator.eq, "<=": operator.le, ">": operator.gt}[self.relation](self.found, self.wanted)

    def __str__(self):
        figures = f"{self.found:>10,.0f} {self.relation:>2} {self.wanted:<10,.0f}"
        return f"{self.what:<50}{figures} {'ok' if self.holds else 'FAILED'}"


def level_checks(samples):
    """The first quarter is warm-up. Peaks, because the store fills and empties its journal and its memtables."""
    quarter = max(1, len(samples) // 4)
    early, late = Sample.peak(samples[quarter : 2 * quarter]), Sample.peak(samples[-quarter:])
    yield Check(f"late peak of resident MiB (early {early.memory:.0f})", late.memory, "<=", 1.1 * early.memory)
    yield Check(f"late peak of disk MiB (early {early.disk:.0f})", late.disk, "<=", 1.1 * early.disk)
    yield Check(f"late peak of descriptors (early {early.descriptors})", late.descriptors, "<=", early.descriptors + 10)


def rest_checks(idle, end):
    (idle_sample, idle_figures), (sample, figures) = idle, end
    found, wanted = sample.descriptors_outside_store, idle_sample.descriptors_outside_store
    yield Check("at rest: descriptors outside the store", found, "<=", wanted)
    for name in ("messages", "queues", "queue_groups", "sessions", "subscriptions", "retained_messages"):
        yield Check(f"at rest: {name}", figures[name], "=", idle_figures[name])
    # The figures under $SYS get longer.
    yield Check("at rest: memory_bytes", figures["memory_bytes"], "<=", idle_figures["memory_bytes"] + 4096)


def account_checks(ledger, figures):
    totals, consumed = ledger.totals, Counter(note for notes in ledger.consumed.values() for note in notes)
    missing = ledger.acknowledged - consumed.keys()
    # "balanced" dead-letters what expires.
    expired = {note for note in missing if note.ttl and note.queue == "sticky"}
    yield Check("lost", len(missing - expired), "=", 0)
    yield Check("consumed twice", consumed.total() - len(consumed), "=", 0)
    yield Check(
        "delivered but never sent or committed", len((ledger.seen | set(consumed)) - ledger.acknowledged), "=", 0
    )
    yield Check("first deliveries out of lane order", len(ledger.overtaken), "=", 0)
    counted = {
        "published_total": len(ledger.acknowledged) + totals["duplicates"] + totals["litter"] + totals["bench"],
        "accepted_total": totals["ack"] + totals["bench"],
        "duplicates_total": totals["duplicates"],
        'queue_expired_total{queue="sticky"}': len(expired),
    }
    for queue in WORK_QUEUES:
        counted[f'queue_enqueued_total{{queue="{queue}"}}'] = sum(note.queue == queue for note in ledger.acknowledged)
        counted[f'queue_accepted_total{{queue="{queue}"}}'] = len(ledger.consumed[queue])
        counted[f'queue_dead_lettered_total{{queue="{queue}"}}'] = len(ledger.consumed[f"{queue}.dlq"])
    for name, count in {**counted, "refused_total": 0, "dropped_total": 0}.items():
        yield Check(name, figures[name], "=", count)
    rarest = min(*counted.values(), *(totals[what] for what in ("retry", "release", "reject", "abandoned")))
    yield Check("the rarest kind of event happened", rarest, ">", 0)
