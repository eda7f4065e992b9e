"""OpenWire with ActiveMQ's own client and with Spring. The scenarios in Java also run on ActiveMQ's broker."""

import contextlib
import json

import pytest
from harness import PROJECT, Amqp, Mqtt, Tcp, lanemq, until
from harness.network import own_subnet
from harness.openwire import openwire_listener, receiving, run_java, url_of
from proton import float32, int32, short

SOURCES = [PROJECT / f"tests/e2e/clients/openwire/{name}.java" for name in ("Common", "Habits", "Branches")]
SCENARIOS = sum(source.read_text().count("\n    public void ") for source in SOURCES)


@pytest.fixture
def serve(start):
    return lambda config="", tls=False: start(openwire_listener(tls) + config, tls=tls)


@pytest.fixture
def broker(serve):
    return serve()


def test_activemq_itself_passes_the_scenarios():
    assert len(run_java(None, "common", "activemq")) == SCENARIOS


@pytest.mark.parametrize(
    ("form", "options", "tls"),
    [
        ("{}", "", False),
        ("{}", "wireFormat.tightEncodingEnabled=false&jms.useCompression=true", False),
        ("{}", "wireFormat.version=9", True),
        ("failover:({})", "", False),
    ],
    ids=["tight", "loose-and-compressed", "version-9-over-tls", "failover"],
)
def test_lanemq_passes_the_scenarios(serve, form, options, tls):
    broker = serve('[queue_defaults]\ndead_letter = "ActiveMQ.DLQ"', tls)
    assert len(run_java(broker, "common", form.format(url_of(broker, options)))) == SCENARIOS
    assert not [queue for queue in broker.items("queues") if queue["in_flight"] or queue["name"].startswith("$")]


def test_what_cannot_be_done_is_refused_by_name(serve):
    user = '[[users]]\nname = "ann"\npassword = "secret"\nsend = ["queue://a*"]\nreceive = ["queue://a*"]\n'
    broker = serve(f'{user}[limits]\nmessage_size = "1MiB"\n[queue_defaults]\nmax_messages = 1\nwhen_full = "reject"')
    run_java(broker, "refusals", url_of(broker))
    broker.reload("[auth]\nanonymous = true")
    assert not (broker.queue("a2") or {}).get("ready"), "part of a transaction was committed"


def test_a_map_is_a_map_in_amqp_and_json_to_a_device(broker):
    for _ in range(2):
        run_java(broker, "send", url_of(broker), "map")
    receiver = Amqp(broker).receiver("orders")
    [body] = [each.body for each in receiver.take(1)]
    assert body == {"count": 5, "stock": "😀"} and isinstance(body["count"], short)
    receiver.client.close()
    assert json.loads(Mqtt(broker).subscribe("$queue/orders").one().payload) == body

    Amqp(broker).send("back", {"count": int32(5), "price": float32(1.5)})
    with receiving(broker, "back", 1) as messages:
        assert {"map.count": "Integer 5", "map.price": "Float 1.5"}.items() <= next(messages).items()


def test_no_name_of_a_topic_upsets_the_client(broker):
    with receiving(broker, "topic://>", 4) as messages:
        for topic in ["plant/eu/7", "a?b=%zz", "a,temp-queue://", " "]:
            Mqtt(broker).publish(topic, "x")
        names = [message["JMSDestination"].removeprefix("topic://") for message in messages]
    assert names == ["plant.eu.7", "a%3Fb=%zz", "a%2Ctemp-queue:..", "%20"]


def test_devices_feed_a_pool_of_workers_in_order(serve):
    rule = '[[topics]]\nmatch = "d/{id}"\ngroup = "{id}"\n'
    broker = serve(f'{rule}[[queues]]\nname = "q"\ntopics = ["d/#"]')
    with receiving(broker, "q", 50) as first, receiving(broker, "q", 50) as second:
        device = Mqtt(broker, version=3)
        for number in range(100):
            device.publish(f"d/{number % 2}", str(number // 2))
        for worker in [list(first), list(second)]:
            assert [int(message["bytes"]) for message in worker] == list(range(50))
            assert len({message["JMSXGroupID"] for message in worker}) == 1


def test_a_failover_client_goes_on_after_a_crash(start):
    address = f"{own_subnet()}.1:7616"
    broker = start(openwire_listener(bind=address))
    with receiving(broker, "q", 2, f"failover:(tcp://{address})?maxReconnectDelay=200") as messages:
        Tcp(broker).send("q", "before", durable=False)
        assert next(messages)["text"] == "before"
        broker.crash_and_restart()
        Tcp(broker).send("q", "after")
        assert next(messages)["text"] == "after"


def test_a_port_that_is_taken_names_its_listener(broker, tmp_path):
    (tmp_path / "second.toml").write_text(openwire_listener(bind=f"127.0.0.1:{broker.port('openwire')}"))
    refused = lanemq("serve", "--config", tmp_path / "second.toml", check=False)
    assert refused.returncode == 1 and f"openwire on 127.0.0.1:{broker.port('openwire')}" in refused.stderr


def test_keep_alives_hold_an_idle_connection(broker):
    with receiving(broker, "q", 1, url_of(broker, "wireFormat.maxInactivityDuration=3000")) as messages:
        Tcp(broker).send("q", "late", delay_ms=8000)
        assert next(messages)["text"] == "late"


def test_any_node_of_a_cluster_serves_it(plan):
    _, first, second = plan(openwire_listener()).form().roles()
    run_java(first, "send", url_of(first), "text")
    with receiving(second, "orders", 1) as messages:
        assert int(next(messages)["JMS_lanemq_epoch"]) > 0


@pytest.mark.parametrize(
    ("sent", "cause"), [(b"GET / HTTP/1.1\r\n\r\n", "does not speak OpenWire"), (b"\0\0\0\2\1A", "WireFormatInfo")]
)
def test_other_input_ends_its_connection_with_a_cause(broker, sent, cause):
    connection = broker.connect("openwire")
    connection.sendall(sent)
    with contextlib.suppress(ConnectionResetError):
        assert connection.recv(1) == b""
    until(lambda: cause in broker.log, cause)
