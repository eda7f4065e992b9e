"""The lane rules hold for a worker of each protocol, on a queue and on a share."""

import time
from collections import defaultdict
from dataclasses import dataclass
from urllib.parse import quote

from harness import PATIENCE, Amqp, Mqtt, Tcp
from harness.mqtt import Bare
from proton import Delivery


@dataclass
class Job:
    """What a protocol does not tell is None."""

    body: str
    handle: object
    is_repeat: bool
    is_first: bool | None = None
    seconds_left: float | None = None


def json_job(message):
    told = message["delivery_count"] > 0, message.get("group_first", False), message.get("ttl_ms", 0) / 1000
    return Job(message["body"], message["tag"], *told)


class AmqpWorker:
    """Each worker holds at most `credit` unsettled messages."""

    STATES = {"ack": Delivery.ACCEPTED, "retry": Delivery.MODIFIED, "reject": Delivery.REJECTED}

    def __init__(self, broker, source, credit=100):
        self.receiver = Amqp(broker).receiver(source)
        self.receiver.link.flow(credit)
        self.receiver.client.sync()

    def one(self):
        self.receiver.client.wait(lambda: self.receiver.arrived)
        received = self.receiver.arrived.pop(0)
        message, is_first = received.message, bool(received.annotation("x-opt-group-first"))
        return Job(received.body, received, message.delivery_count > 0, is_first, message.ttl)

    def settle(self, job, verb="ack"):
        job.handle.settle(self.STATES[verb], failed=verb == "retry").client.sync()
        self.receiver.link.flow(1)
        self.receiver.client.sync()

    def vanish(self):
        self.receiver.client.vanish()


class Mqtt5Worker:
    def __init__(self, broker, source, credit=100):
        self.client = Bare(broker, "", ReceiveMaximum=credit).subscribe(source, 1)

    def one(self):
        message = self.client.one()
        seconds_left = getattr(message.properties, "MessageExpiryInterval", 0)
        return Job(message.payload.decode(), message.mid, message.dup, seconds_left=seconds_left)

    def settle(self, job, verb="ack"):
        self.client.ack(Bare.PUBACK, job.handle, {"ack": 0, "reject": 0x80}[verb])

    def vanish(self):
        self.client.vanish()


class Mqtt3Worker:
    """Its credit is always 100."""

    def __init__(self, broker, source, credit=100):
        self.client = Mqtt(broker, version=3, manual_ack=True).subscribe(source)

    def one(self):
        message = self.client.one()
        return Job(message.payload.decode(), message, bool(message.dup))

    def settle(self, job):
        self.client.ack(job.handle)

    def vanish(self):
        self.client.sync()
        self.client.vanish()


class TcpWorker:
    def __init__(self, broker, source, credit=100):
        self.client = Tcp(broker).subscribe(source, credit=credit)

    def one(self):
        return json_job(self.client.one())

    def settle(self, job, verb="ack"):
        self.client.do(verb, tag=job.handle)

    def vanish(self):
        self.client.close()


class HttpWorker:
    """It asks for one message at a time."""

    def __init__(self, broker, source, credit=100):
        self.broker, self.route = broker, route(source)

    def one(self):
        answer = self.broker.post(f"{self.route}/receive", wait_ms=PATIENCE * 900, lease_ms=3_600_000)
        return json_job(answer["messages"][0])

    def settle(self, job, verb="ack"):
        self.broker.post(f"{self.route}/{verb}", tags=[job.handle])


CONNECTED = [AmqpWorker, Mqtt5Worker, Mqtt3Worker, TcpWorker]
ALL = [*CONNECTED, HttpWorker]


def name_of(source):
    return source.removeprefix("$queue/")


def route(source):
    return f"queues/{quote(name_of(source), safe='')}"


class Place:
    """A queue or a share for one kind of worker. An offline member keeps the share alive."""

    def __init__(self, broker, kind, is_share):
        name = kind.__name__
        self.broker, self.kind, self.producer = broker, kind, Tcp(broker)
        self.source, self.to = (f"$share/{name}/{name}", f"topic://{name}") if is_share else (f"$queue/{name}", name)
        if is_share:
            Mqtt(broker, version=3, clean=False).subscribe(self.source).close()
            self.until(consumers=0)

    def worker(self, **options):
        return self.kind(self.broker, self.source, **options)

    def fill(self, bodies, **fields):
        """The group of "a-1" is "a"."""
        self.producer.send_all(self.to, ({"body": body, "group": body.split("-")[0], **fields} for body in bodies))

    def lane(self, group):
        return self.broker.api(f"{route(self.source)}/groups/{group}")

    def until(self, **figures):
        self.broker.until_queue(name_of(self.source), **figures)


def places(broker, kinds):
    return [Place(broker, kind, is_share) for kind in kinds for is_share in (False, True)]


def work(worker, count):
    jobs = []
    for _ in range(count):
        jobs.append(worker.one())
        worker.settle(jobs[-1])
    return jobs


def bodies(jobs):
    return [job.body for job in jobs]


def test_a_stuck_worker_keeps_its_lane_and_holds_up_no_other(broker):
    for place in places(broker, ALL):
        place.fill(["hot-0"])
        stuck = place.worker(credit=1)
        held = stuck.one()
        place.fill(f"hot-{number}" for number in range(1, 500))
        place.fill(["cold"])
        place.producer.send(place.to, "loose")
        other = place.worker()
        assert bodies(work(other, 2)) == ["cold", "loose"], place.source
        place.fill(["cold-again"])
        assert other.one().body == "cold-again", place.source
        stuck.settle(held)
        assert stuck.one().body == "hot-1", place.source


def test_a_worker_that_comes_and_goes_pauses_no_lane_behind_an_unsettled_message(broker):
    for place in places(broker, CONNECTED):
        first = place.worker()
        place.fill(["g0-0"])
        held = first.one()
        owner = place.lane("g0")["owner"]

        def stream(step, place=place, first=first):
            sent = [f"g{number}-{step}" for number in range(1, 51)]
            place.fill(sent)
            assert sorted(bodies(work(first, 50))) == sorted(sent), place.source

        stream(0)
        second = place.worker()
        stream(1)
        second.vanish()
        stream(2)
        place.until(consumers=1)
        second = place.worker()
        stream(3)
        place.fill(["g0-1", "new"])
        first.settle(held)
        assert (first.one().body, second.one().body) == ("g0-1", "new"), place.source
        assert place.lane("g0")["owner"] == owner


def test_a_newcomer_to_a_balanced_queue_gains_lanes_but_none_that_is_unsettled(start):
    broker = start('[queue_defaults]\naffinity = "balanced"')
    for place in places(broker, CONNECTED):
        first = place.worker()
        place.fill(f"g{number}-0" for number in range(20))
        held = first.one()
        work(first, 19)
        place.until(in_flight=1)
        owner, second = place.lane("g0")["owner"], place.worker()
        place.fill(f"g{number}-1" for number in range(20))
        # The held lane's next message goes out only to a worker that cannot overtake.
        place.until(ready=int(isinstance(first, (AmqpWorker, TcpWorker))))
        lanes = place.broker.items(f"{route(place.source)}/groups")
        moved = {f"{lane['group']}-1" for lane in lanes if lane["owner"] != owner}
        gained = work(second, len(moved))
        assert moved and set(bodies(gained)) == moved and f"{held.body[:-1]}1" not in moved, place.source
        assert False not in [job.is_first for job in gained], place.source


def test_a_retry_holds_its_own_lane_and_no_other(start):
    broker = start('[queue_defaults]\nretry_delay = "2s"')
    waiting = []
    for place in places(broker, [AmqpWorker, TcpWorker, HttpWorker]):
        place.fill(f"a-{number}" for number in range(3))
        worker = place.worker()
        worker.settle(worker.one(), "retry")
        failed, failed_at = worker.one(), time.time()
        worker.settle(failed, "retry")
        place.fill(f"b-{number}" for number in range(3))
        assert place.lane("b")["waiting_for"] != "retry", place.source
        waiting.append((place, worker, failed_at))
    for place, worker, failed_at in waiting:
        handled = defaultdict(list)
        for _ in range(6):
            job = worker.one()
            if job.body == "a-0":
                assert job.is_repeat and time.time() - failed_at > 1.99, place.source
                assert (place.lane("a")["in_flight"], place.lane("a")["ready"]) == (1, 2), place.source
            handled[job.body[0]].append(job.body[2])
            worker.settle(job)
        assert handled == {"a": list("012"), "b": list("012")}, place.source


def test_a_rejection_parks_its_lane_until_the_replay(start):
    broker = start('[queue_defaults]\non_dead_letter = "park"')
    for place in places(broker, [AmqpWorker, Mqtt5Worker, TcpWorker, HttpWorker]):
        place.fill(["a-1", "a-2", "a-3", "b-1"])
        worker = place.worker(credit=1)
        worker.settle(worker.one(), "reject")
        assert bodies(work(worker, 1)) == ["b-1"] and place.lane("a")["parked"], place.source
        broker.post(f"{route(place.source)}/groups/a/replay")
        assert bodies(work(worker, 3)) == ["a-1", "a-2", "a-3"], place.source


def test_after_a_crash_the_alarm_comes_first_and_what_has_expired_never(broker):
    all_places = places(broker, ALL)
    for place in all_places:
        place.fill([f"d1-{number}" for number in range(20)], ttl_ms=3_600_000)
        place.fill(["d2-alarm"], priority=9)
        place.fill(["d1-late", "d3-late"], priority=9, ttl_ms=1000)
    filled_at = time.time()
    broker.crash_and_restart()
    for place in all_places:
        place.until(ready=21)
        waited = time.time() - filled_at
        alarm, *readings = work(place.worker(credit=1), 21)
        assert bodies([alarm, *readings]) == ["d2-alarm", *(f"d1-{number}" for number in range(20))], place.source
        assert place.kind is Mqtt3Worker or 0 < readings[0].seconds_left < 3601 - waited, place.source
