"""Configuring bridges, and the other brokers that they are tested against."""

import json
import os
import shutil
import subprocess

from .broker import PROJECT
from .ports import ReservedPorts, is_listening
from .waiting import until


def bridge(url, direction, local, remote, name="link", more=""):
    fields = {"name": name, "url": url, "direction": direction, "local": local, "remote": remote}
    return "[[bridges]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items()) + more + "\n"


def listeners_at(host):
    """Ports that stay the same through a restart."""
    return "".join(
        f'[[listeners]]\nprotocol = "{name}"\nbind = "{host}:{port}"\n'
        for name, port in [("amqp", 5672), ("mqtt", 1883)]
    )


def status(broker, name="link", login=None):
    return next(each for each in broker.api("bridges", login=login)["items"] if each["name"] == name)


def until_status(broker, name="link", **figures):
    until(lambda: figures.items() <= status(broker, name).items(), f"{figures} in the bridge {name}")


def until_error(broker, text, name="link"):
    until(lambda: text in (status(broker, name)["last_error"] or ""), f"{text!r} in the bridge {name}")


class Other:
    """Mosquitto or rumqttd, with a port for each version of MQTT."""

    tls = False

    def __init__(self, kind, directory, settings="", after=""):
        self.reserved = ReservedPorts(2)
        ports = self.reserved.numbers
        self.ports, self.clients = dict(zip(("3.1.1", "5"), ports, strict=True)), []
        if kind == "mosquitto":
            lines = ["allow_anonymous true", "max_queued_messages 0", "set_tcp_nodelay true", settings]
            lines += ["user root"] * (os.geteuid() == 0) + [f"listener {port} 127.0.0.1" for port in ports]
            binary = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        else:
            limits = "connection_timeout_ms = 60000, max_payload_size = 1000000, max_inflight_count = 100"
            lines = ["id = 0", "[router]", "max_connections = 100", "max_outgoing_packet_count = 200"]
            lines += ["max_segment_size = 1048576", "max_segment_count = 100"]
            for version, port in zip(("v4", "v5"), ports, strict=True):
                lines += [f"[{version}.1]", f'name = "{version}"', f'listen = "127.0.0.1:{port}"']
                lines += ["next_connection_delay_ms = 0", f"connections = {{ {limits} }}"]
            binary = PROJECT / "target/tools/bin/rumqttd"
        (config := directory / f"{kind}.toml").write_text("\n".join([*lines, after]) + "\n")
        self.log_file = directory / f"{kind}.log"
        with open(self.log_file, "w") as log:
            self.process = subprocess.Popen([binary, "-c", config], stdout=log, stderr=log)
        until(lambda: all(map(is_listening, ports)), kind)

    @property
    def log(self):
        return self.log_file.read_text()

    def port(self, _protocol):
        return self.ports["5"]

    def bridge(self, version, *arguments, **options):
        return bridge(
            f"mqtt://127.0.0.1:{self.ports[version]}", *arguments, more=f'mqtt_version = "{version}"', **options
        )

    def close(self):
        self.process.kill()
        self.process.wait()
        self.reserved.close()
