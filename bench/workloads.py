"""What is compared, with whom, and by which figure."""

from collections.abc import Callable
from dataclasses import dataclass

from load import Report


@dataclass(frozen=True)
class Figure:
    unit: str
    read: Callable[[Report], float]


CPU = Figure("µs CPU", lambda report: report["broker_cpu_us_per_message"])
RATE = Figure("a second", lambda report: report["per_second"])
MEDIAN = Figure("µs", lambda report: report["latency_us"]["p50"])
P99 = Figure("µs", lambda report: report["latency_us"]["p99"])
ALARM = Figure("µs", lambda report: report["alarm_latency_us"]["p50"])
EACH_OF_10_000 = Figure("KiB", lambda report: report["broker_growth_bytes"] / 10_000 / 1024)

MQTT_PEERS = ("flashmq", "rumqttd", "mosquitto")
FULL_MQTT_PEERS = ("flashmq", "mosquitto")


@dataclass(frozen=True)
class Workload:
    name: str
    load: str
    peers: tuple[str, ...] = MQTT_PEERS
    # In place of `load`, where a peer has no groups or other addresses.
    peer_load: str = ""
    config: str = ""
    figure: Figure = CPU
    with_users: bool = False
    # Each broker first shows its peak, and then runs at half of that.
    at_half_peak: bool = False


ONE_TO_ONE = "--url MQTT --window 100 --ahead 1000"
LANES = "--url AMQP --groups 1000 --priorities 10 --consumers 4"
ONE_LANE = "--url AMQP --groups 1"
BY_CREDIT = 'queue_defaults.group_in_flight = "credit"\n'
DEVICES = "--url MQTT --producers 100 --to devices/{n} --from-url AMQP --consumers 4"
FLEET = """
topics = [{ match = "devices/{device}", group = "{device}" }]
queues = [{ name = "fed", topics = ["devices/#"] }]
"""
USER = """
[[users]]
name = "bench"
password = "bench"
send = ["topic://bench/#"]
receive = ["topic://bench/#"]
deny = ["topic://bench/secret"]
"""
RABBITMQ = ("rabbitmq",)
ACTIVEMQ = ("activemq",)
# ActiveMQ flushes one message of a connection at a time, so it needs many producers to share a flush.
JMS_GROUPS = "--url OPENWIRE --producers 20 --groups 50 --consumers 4"
WORK_QUEUE = "--url AMQP091 --consumers 4"
# Like RabbitMQ's, these queues exist before the run.
TWO_QUEUES = 'queues = [{ name = "classic" }, { name = "quorum" }]'

WORKLOADS = [
    Workload("MQTT QoS 0, 1 to 1", "--url MQTT --qos 0 --ahead 2000"),
    Workload("MQTT QoS 1, 1 to 1", ONE_TO_ONE),
    Workload("MQTT QoS 1, 100 to 1", "--url MQTT --window 100 --producers 100"),
    Workload("MQTT QoS 0, 1 to 100", "--url MQTT --qos 0 --consumers 100 --fan-out --ahead 500"),
    Workload("AMQP in memory", LANES, RABBITMQ, "--url AMQP --consumers 4 --to /queues/classic"),
    Workload(
        "AMQP in memory, peer with priorities",
        LANES,
        RABBITMQ,
        "--url AMQP --consumers 4 --priorities 10 --to /queues/priorities",
    ),
    Workload("AMQP flushed", f"{LANES} --durable", RABBITMQ, "--url AMQP --consumers 4 --durable --to /queues/quorum"),
    Workload(
        "AMQP in memory, 1,000 workers and a million lanes",
        "--url AMQP --groups 1000000 --priorities 10 --consumers 1000 --warm-up 3s --duration 2s",
        RABBITMQ,
        "--url AMQP --consumers 1000 --to /queues/classic",
    ),
    Workload("AMQP 0-9-1 in memory", f"{WORK_QUEUE} --to classic", RABBITMQ, config=TWO_QUEUES),
    Workload(
        "AMQP 0-9-1 in memory, with groups",
        f"{WORK_QUEUE} --to classic --groups 1000",
        RABBITMQ,
        f"{WORK_QUEUE} --to classic",
        TWO_QUEUES,
    ),
    Workload("AMQP 0-9-1 flushed", f"{WORK_QUEUE} --to quorum --durable", RABBITMQ, config=TWO_QUEUES),
    Workload("OpenWire in memory", JMS_GROUPS, ACTIVEMQ),
    Workload("OpenWire flushed", f"{JMS_GROUPS} --durable", ACTIVEMQ),
    Workload("OpenWire flushed, one send at a time", f"{JMS_GROUPS} --durable --window 1", ACTIVEMQ),
    Workload("One lane", ONE_LANE, (), figure=RATE),
    Workload("One lane, by credit", ONE_LANE, (), config=BY_CREDIT, figure=RATE),
    Workload("One lane, flushed", f"{ONE_LANE} --durable", (), figure=RATE),
    Workload("One lane, flushed, by credit", f"{ONE_LANE} --durable", (), config=BY_CREDIT, figure=RATE),
    Workload("MQTT QoS 1 to an AMQP queue", f"{DEVICES} --from fed", RABBITMQ, f"{DEVICES} --from /queues/fed", FLEET),
    Workload(
        "The same with window and credit 10",
        f"{DEVICES} --window 10 --from fed",
        RABBITMQ,
        f"{DEVICES} --window 10 --from /queues/fed",
        FLEET,
    ),
    Workload("Round trip, median", "--url MQTT --qos 0 --ahead 1", figure=MEDIAN),
    Workload(
        "10,000 idle connections, each",
        "--url MQTT --producers 0 --consumers 10000 --from idle/{n} --duration 1ms",
        figure=EACH_OF_10_000,
    ),
    Workload(
        "The same under TLS",
        "--url MQTTS --producers 0 --consumers 10000 --from idle/{n} --duration 1ms",
        figure=EACH_OF_10_000,
    ),
    # FlashMQ drops what passes a subscriber's receive maximum.
    Workload(
        "MQTT 5 with properties",
        "--url MQTT --mqtt5 --window 10000 --ahead 1000 --groups 100 --priorities 10",
        FULL_MQTT_PEERS,
    ),
    Workload("TLS", ONE_TO_ONE.replace("MQTT", "MQTTS"), FULL_MQTT_PEERS),
    Workload(
        "Users and permissions",
        f"{ONE_TO_ONE} --to bench/a --from bench/#",
        ("mosquitto",),
        config=USER,
        with_users=True,
    ),
    Workload("4 KiB bodies", f"{ONE_TO_ONE} --size 4096", FULL_MQTT_PEERS),
    Workload("1 MiB bodies", "--url MQTT --window 4 --ahead 8 --size 1048576", FULL_MQTT_PEERS),
    # The warm-up covers each device's first message, after which it is no longer idle.
    Workload(
        "10,000 devices, once a second",
        "--url MQTT --producers 10000 --rate 10000 --to d/{n} --from d/# --warm-up 1500ms --duration 2s",
        FULL_MQTT_PEERS,
    ),
    # Each is idle again before its next message.
    Workload(
        "10,000 devices, every 12 seconds",
        "--url MQTT --producers 10000 --rate 833 --to d/{n} --from d/# --warm-up 10s --duration 2s",
        FULL_MQTT_PEERS,
    ),
    Workload("p99 at half of peak load", ONE_TO_ONE, FULL_MQTT_PEERS, figure=P99, at_half_peak=True),
    Workload(
        "Alarm past 100,000 waiting, median",
        "--url AMQP --backlog 100000 --groups 1000 --window 100",
        RABBITMQ,
        "--url AMQP --backlog 100000 --window 100 --to /queues/priorities",
        figure=ALARM,
    ),
    Workload(
        "Two runtime threads, QoS 1, 100 to 1",
        "--url MQTT --window 100 --producers 100",
        FULL_MQTT_PEERS,
        config="threads = 2",
    ),
]
