"""Starting each broker fairly: on loopback, in an empty directory, without per-message logging."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

START_WITHIN = 120


@dataclass
class Running:
    pid: int
    directory: Path
    ports: dict[str, int]


def free_ports(*names: str) -> dict[str, int]:
    with ExitStack() as sockets:
        return {name: sockets.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def scratch() -> Iterator[Path]:
    """In `BENCH_DIR` or beside the build, because /tmp may be in memory, where a flush costs nothing."""
    parent = os.environ.get("BENCH_DIR") or Path(__file__).resolve().parents[1] / "target"
    with tempfile.TemporaryDirectory(dir=parent) as directory:
        yield Path(directory)


@contextmanager
def launched(
    command: list[str], directory: Path, ports: dict[str, int], env: dict[str, str] | None = None
) -> Iterator[Running]:
    with open(directory / "log", "a") as log:
        process = subprocess.Popen(
            command, cwd=directory, stdout=log, stderr=log, env={**os.environ, **(env or {})}, start_new_session=True
        )
    try:
        deadline = time.monotonic() + START_WITHIN
        while not all(map(is_listening, ports.values())):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{(directory / 'log').read_text()[-2000:]}")
            time.sleep(0.01)
        yield Running(process.pid, directory, ports)
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def certificates(lanemq_binary: str, directory: Path) -> None:
    subprocess.run([lanemq_binary, "certs"], cwd=directory, check=True, capture_output=True)


@contextmanager
def lanemq(binary: str, directory: Path, config: str = "") -> Iterator[Running]:
    ports = free_ports("amqp", "mqtt", "mqtts", "openwire", "tcp", "http")
    tls = ', tls = { cert = "certs/server.crt", key = "certs/server.key" }'
    listeners = [
        f'{{ protocol = "{name.removesuffix("s")}", bind = "127.0.0.1:{port}"{tls * name.endswith("s")} }}'
        for name, port in ports.items()
    ]
    (directory / "lanemq.toml").write_text(f"listeners = [{', '.join(listeners)}]\n{config}")
    with launched([binary, "serve", "--config", "lanemq.toml"], directory, ports) as running:
        yield running


@contextmanager
def mosquitto(binary: str, directory: Path, with_users: bool) -> Iterator[Running]:
    ports = free_ports("mqtt", "mqtts")
    lines = ["max_queued_messages 0", "max_inflight_messages 1000", "set_tcp_nodelay true", "log_type error"]
    lines += ["user root"] * (os.geteuid() == 0) + [f"allow_anonymous {str(not with_users).lower()}"]
    if with_users:
        passwd = shutil.which("mosquitto_passwd") or "mosquitto_passwd"
        subprocess.run([passwd, "-b", "-c", "users", "bench", "bench"], cwd=directory, check=True)
        (directory / "acl").write_text("user bench\ntopic deny bench/secret\ntopic readwrite bench/#\n")
        lines += ["password_file users", "acl_file acl"]
    lines += [f"listener {ports['mqtt']} 127.0.0.1", f"listener {ports['mqtts']} 127.0.0.1"]
    lines += ["certfile certs/server.crt", "keyfile certs/server.key"]
    (directory / "mosquitto.conf").write_text("\n".join(lines) + "\n")
    with launched([binary, "-c", "mosquitto.conf"], directory, ports) as running:
        yield running


@contextmanager
def flashmq(binary: str, directory: Path) -> Iterator[Running]:
    ports = free_ports("mqtt", "mqtts")
    lines = ["thread_count 1", "allow_anonymous true", "log_level error", "max_qos_msg_pending_per_client 65530"]
    lines += ["max_qos_bytes_pending_per_client 1000000000", "client_max_write_buffer_size 100000000"]
    for name, port in ports.items():
        lines += ["listen {", "protocol mqtt", "inet_protocol ip4", "inet4_bind_address 127.0.0.1", f"port {port}"]
        lines += [f"fullchain {directory}/certs/server.crt", f"privkey {directory}/certs/server.key"] * (
            name == "mqtts"
        )
        lines += ["tcp_nodelay true", "}"]
    (directory / "flashmq.conf").write_text("\n".join(lines) + "\n")
    with launched([binary, "--config-file", "flashmq.conf"], directory, ports) as running:
        yield running


@contextmanager
def rumqttd(binary: str, directory: Path) -> Iterator[Running]:
    ports = free_ports("mqtt")
    (directory / "rumqttd.toml").write_text(f"""
        id = 0
        [router]
        max_connections = 20000
        max_outgoing_packet_count = 200
        max_segment_size = 1048576
        max_segment_count = 100
        [v4.1]
        name = "v4"
        listen = "127.0.0.1:{ports["mqtt"]}"
        next_connection_delay_ms = 0
        connections = {{ connection_timeout_ms = 60000, max_payload_size = 20000000, max_inflight_count = 1000 }}
    """)
    with launched([binary, "--quiet", "--config", "rumqttd.toml"], directory, ports) as running:
        yield running


ACTIVEMQ_JARS = Path("/usr/share/java")


@contextmanager
def activemq(java: str, directory: Path) -> Iterator[Running]:
    """It comes from Debian's libactivemq-java."""
    ports = free_ports("openwire")
    names = [f"activemq-{part}" for part in ("client", "broker", "kahadb-store", "protobuf", "openwire-legacy")]
    names += ["hawtbuf", "slf4j-api", "slf4j-nop", "geronimo-jms_1.1_spec", "geronimo-j2ee-management-1.1-spec"]
    names += ["jackson-core", "jackson-databind", "jackson-annotations"]
    jars = os.pathsep.join(str(ACTIVEMQ_JARS / f"{name}.jar") for name in names)
    source = str(Path(__file__).with_name("ActiveMq.java"))
    with launched([java, "-Xmx1g", "-cp", jars, source, str(ports["openwire"])], directory, ports) as running:
        yield running


def rabbitmq_definitions() -> str:
    arguments: dict[str, dict[str, str | int]] = {
        "classic": {},
        "priorities": {"x-max-priority": 9},
        "quorum": {"x-queue-type": "quorum"},
        "fed": {},
    }
    here = {"vhost": "/", "durable": True, "auto_delete": False}
    binding = {"source": "amq.topic", "destination": "fed", "destination_type": "queue", "routing_key": "devices.#"}
    definitions = {
        "vhosts": [{"name": "/"}],
        "users": [{"name": "guest", "password": "guest", "tags": []}],
        "permissions": [{"user": "guest", "vhost": "/", "configure": ".*", "read": ".*", "write": ".*"}],
        "queues": [{"name": name, "arguments": given, **here} for name, given in arguments.items()],
        "bindings": [{"vhost": "/", "arguments": {}, **binding}],
    }
    return json.dumps(definitions)


@contextmanager
def rabbitmq_nodes(binary: str, directory: Path, count: int) -> Iterator[list[Running]]:
    """The first node leads the quorum queue, and all are its members."""
    epmd_port, nodes = free_ports("epmd"), []
    (directory / "definitions.json").write_text(rabbitmq_definitions())
    (directory / "plugins").write_text("[rabbitmq_mqtt].")
    shared = {
        "HOME": str(directory),
        "ERL_EPMD_PORT": str(epmd_port["epmd"]),
        "RABBITMQ_ENABLED_PLUGINS_FILE": f"{directory}/plugins",
        "RABBITMQ_CTL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}",
    }
    with ExitStack() as running:
        # Erlang would start a port mapper that listens everywhere and outlives the run.
        epmd = ["epmd", "-address", "127.0.0.1", "-port", str(epmd_port["epmd"])]
        running.enter_context(launched(epmd, directory, epmd_port))
        for number in range(count):
            (own := directory / str(number)).mkdir()
            name, ports = f"bench{number}@localhost", free_ports("amqp", "mqtt", "distribution")
            lines = [f"listeners.tcp.1 = 127.0.0.1:{ports['amqp']}", "distribution.listener.interface = 127.0.0.1"]
            lines += [f"mqtt.listeners.tcp.1 = 127.0.0.1:{ports['mqtt']}", "log.console.level = error"]
            lines += ["mqtt.prefetch = 1000", "mqtt.mailbox_soft_limit = 0"]
            lines += [f"load_definitions = {directory}/definitions.json"] * (number == 0)
            (own / "rabbitmq.conf").write_text("\n".join(lines) + "\n")
            env = {
                "RABBITMQ_DIST_PORT": str(ports.pop("distribution")),
                "RABBITMQ_NODENAME": name,
                "RABBITMQ_CONFIG_FILE": f"{own}/rabbitmq.conf",
                "RABBITMQ_MNESIA_BASE": f"{own}/data",
                "RABBITMQ_LOG_BASE": f"{own}/logs",
                "RABBITMQ_PID_FILE": f"{own}/pid",
            }
            running.enter_context(launched([binary], own, ports, shared | env))
            nodes.append(Running(int((own / "pid").read_text()), own, ports))
            joining = [["rabbitmqctl", "-n", name, "join_cluster", "bench0@localhost"]]
            joining += [["rabbitmq-queues", "-n", name, "add_member", "quorum", name, "--membership", "voter"]]
            for command in joining * (number > 0):
                subprocess.run(command, env={**os.environ, **shared}, check=True, capture_output=True)
        yield nodes


@contextmanager
def rabbitmq(binary: str, directory: Path) -> Iterator[Running]:
    with rabbitmq_nodes(binary, directory, 1) as [node]:
        yield node
