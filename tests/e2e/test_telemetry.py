"""Spans, as a collector receives them."""

import contextlib
import http.server
import threading

import pytest
from harness import Amqp, Mqtt, Tcp, lanemq, until
from harness.amqp091 import Pika
from harness.openwire import openwire_listener, receiving
from harness.stomp import Stomp, stomp_listener
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

PARENT = "b7ad6b7169203331"


def traceparent(number, flags="01"):
    return f"00-{number:032x}-{PARENT}-{flags}"


def attributes(holder):
    return {each.key: each.value.string_value or each.value.int_value for each in holder.attributes}


class Collector(http.server.ThreadingHTTPServer):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
            self.server.is_answering.wait()
            for each in request.resource_spans:
                self.server.asked = self.path, self.headers["x-api-key"], attributes(each.resource)["service.name"]
                self.server.spans += [span for scope in each.scope_spans for span in scope.spans]
            with contextlib.suppress(OSError):
                self.send_response(200)
                self.end_headers()

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.spans, self.is_answering = [], threading.Event()
        self.is_answering.set()
        self.config = f'[telemetry]\notlp = "http://127.0.0.1:{self.server_port}"\nheaders = {{ x-api-key = "k%41" }}\n'

    def of(self, number):
        return [span for span in self.spans if int.from_bytes(span.trace_id) == number]

    def trace(self, number, count):
        until(lambda: len(self.of(number)) >= count, f"{count} spans")
        return self.of(number)

    def outcomes(self, number, count):
        return [(span.name, attributes(span)["lanemq.outcome"]) for span in self.trace(number, count)]


@pytest.fixture
def collector():
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.is_answering.set()
        server.shutdown()


def test_one_trace_runs_from_an_mqtt_5_sender_to_a_jms_consumer(start, collector):
    broker = start(collector.config + openwire_listener())
    context = [("traceparent", traceparent(1)), ("tracestate", "vendor=a"), ("group-id", "IBM")]
    Mqtt(broker, "device-7").publish("$queue/orders", "buy 5", UserProperty=context)
    with receiving(broker, "orders", 1) as messages:
        assert next(messages)["traceparent"] == traceparent(1)
    arrival, wait, delivery = spans = collector.trace(1, 3)
    assert [(span.name, span.kind) for span in spans] == [
        ("receive orders", Span.SPAN_KIND_CONSUMER),
        ("wait orders", Span.SPAN_KIND_INTERNAL),
        ("deliver orders", Span.SPAN_KIND_PRODUCER),
    ]
    assert {(span.parent_span_id.hex(), span.trace_state) for span in spans} == {(PARENT, "vendor=a")}
    assert arrival.start_time_unix_nano == wait.start_time_unix_nano < wait.end_time_unix_nano
    assert wait.end_time_unix_nano == delivery.start_time_unix_nano <= delivery.end_time_unix_nano
    assert attributes(arrival)["messaging.client.id"] == "device-7"
    assert {
        "messaging.system": "lanemq",
        "messaging.destination.name": "orders",
        "messaging.destination.partition.id": "IBM",
        "messaging.operation.type": "send",
        "lanemq.outcome": "accepted",
    }.items() <= attributes(delivery).items()
    assert collector.asked == ("/v1/traces", "k%41", "lanemq")


def test_every_protocol_brings_its_context_and_what_is_not_sampled_gets_no_span(start, collector):
    broker = start(collector.config + stomp_listener())
    worker = Tcp(broker).subscribe("q")
    for header in [traceparent(9, "00"), "00-nonsense", 7]:
        Tcp(broker).send("q", "traceparent", properties={"traceparent": header})
    Amqp(broker).send("q", "", properties={"traceparent": traceparent(1)})
    Pika(broker).confirming().publish("q", headers={"traceparent": traceparent(2)})
    Stomp(broker).send("/queue/q", "", traceparent=traceparent(3))
    Tcp(broker).send("q", "", properties={"traceparent": traceparent(4)})
    broker.http("/api/v1/messages", "POST", headers={"traceparent": traceparent(5)}, body={"to": "q"})
    worker.take(8, ack=True)
    broker.until_queue("q", in_flight=0)
    broker.stop()
    assert [[span.name for span in collector.of(n)] for n in range(1, 6)] == [["receive q", "wait q", "deliver q"]] * 5
    assert len(collector.spans) == 15


def test_each_delivery_has_a_span_with_its_outcome_also_after_a_restart(start, collector):
    broker = start(collector.config)
    Tcp(broker).send("q", "", group="g", properties={"traceparent": traceparent(1)})
    collector.trace(1, 1)
    broker.crash_and_restart()
    worker = Tcp(broker).subscribe("q")
    for outcome in ["retry", "reject"]:
        worker.settle(worker.one(), outcome)
    Tcp(broker).subscribe("q.dlq").take(1, ack=True)
    assert collector.outcomes(1, 6) == [
        ("receive q", "taken"),
        ("wait q", "delivered"),
        ("deliver q", "failed"),
        ("deliver q", "rejected"),
        ("wait q.dlq", "delivered"),
        ("deliver q.dlq", "accepted"),
    ]
    assert [span.status.code == Status.STATUS_CODE_ERROR for span in collector.of(1)] == [0, 0, 1, 1, 0, 0]


def test_a_message_that_fans_out_expires_or_is_refused_says_so(start, collector):
    broker = start(collector.config + '[[queues]]\nname = "strict"\nrequire_group = true')
    for qos in (0, 1):
        Mqtt(broker).subscribe("a/#", qos)
    Mqtt(broker).publish("a/b", UserProperty=[("traceparent", traceparent(1))])
    Tcp(broker).send("q", "", ttl_ms=200, properties={"traceparent": traceparent(2)})
    Tcp(broker).refusal("send", to="strict", properties={"traceparent": traceparent(3)})
    fanned_out = [("deliver", "accepted"), ("deliver", "delivered"), ("receive", "taken"), ("wait", "delivered")]
    assert sorted(collector.outcomes(1, 4)) == fanned_out
    assert collector.outcomes(2, 2) == [("receive q", "taken"), ("wait q", "expired")]
    assert "requires a group" in collector.trace(3, 1)[0].status.message


def test_a_collector_that_hangs_or_is_gone_harms_no_traffic(start, collector):
    broker = start(collector.config)
    sender, worker = Tcp(broker), Tcp(broker).subscribe("q")

    def pass_messages(number, count):
        message = {"body": "", "durable": False, "properties": {"traceparent": traceparent(number)}}
        sender.send_all("q", [message] * count)
        worker.take(count, ack=True)

    collector.is_answering.clear()
    pass_messages(1, 8000)
    broker.until_logged("spans are dropped")
    assert not collector.spans
    collector.is_answering.set()
    broker.until_logged("takes spans again")
    until(lambda: pass_messages(2, 1) or collector.of(2), "new spans")
    collector.shutdown()
    collector.server_close()
    pass_messages(3, 100)
    broker.until_logged("spans are dropped", times=2)
    broker.stop()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('otlp = "localhost:4318"', "telemetry.otlp: write it as https://"),
        ('otlp = "http://localhost"\nheaders = { "a b" = "c" }', "telemetry.headers"),
        ('service_name = "a"', "telemetry.otlp: is missing"),
    ],
)
def test_a_bad_table_names_its_key(tmp_path, keys, cause):
    (tmp_path / "bad.toml").write_text(f"[telemetry]\n{keys}")
    assert cause in lanemq("check", "--config", tmp_path / "bad.toml", check=False).stderr
