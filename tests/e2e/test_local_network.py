"""Multicast and discovery, between two network namespaces that are joined to nothing else."""

import json
import os
import subprocess
import sys

import pytest
from harness import BINARY, PATIENCE, lanemq, until
from harness.bridges import bridge

NO_RIGHT = "multicast and discovery were NOT tested: this user may not make network namespaces (unshare -rn)"
OPEN = "auth = { anonymous = true }\n"
HTTP = '[[listeners]]\nprotocol = "http"\nbind = "127.0.0.1:8161"\n'
AMQP = '[[listeners]]\nprotocol = "amqp"\nbind = "127.0.0.1:5672"\n'


class Machine:
    """A namespace, which lasts as long as the process that holds it."""

    def __init__(self, making):
        command = [*making, "sh", "-c", "ip link set lo up && echo && exec cat"]
        self.holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.holder.stdout.readline(), NO_RIGHT
        self.prefix = ["nsenter", f"--target={self.holder.pid}", "--user", "--net", "--preserve-credentials"]

    def run(self, *command):
        command = [*self.prefix, *map(str, command)]
        return subprocess.run(command, check=True, capture_output=True, text=True, timeout=PATIENCE).stdout

    def plug_in(self, address):
        self.run(
            "sh", "-ec", f"ip address add {address}/24 dev wire; ip link set wire up; ip route add 224.0.0.0/4 dev wire"
        )


@pytest.fixture
def machines():
    if subprocess.run(["unshare", "-rn", "true"], capture_output=True).returncode and not os.environ.get("CI"):
        pytest.skip(NO_RIGHT)
    one = Machine(["unshare", "-rn"])
    two = Machine([*one.prefix, "unshare", "--net"])
    one.run("ip", "link", "add", "wire", "type", "veth", "peer", "name", "wire", "netns", two.holder.pid)
    one.plug_in("10.7.0.1")
    two.plug_in("10.7.0.2")
    until(lambda: all("LOWER_UP" in machine.run("ip", "link", "show", "wire") for machine in (one, two)))
    yield one, two
    for machine in (one, two):
        machine.holder.communicate()


@pytest.mark.parametrize("interface", ["", 'interface = "10.7.0.1"'])
def test_a_multicast_datagram_reaches_every_broker_of_its_group(machines, start, interface):
    here, there = machines
    udp = f'[[listeners]]\nprotocol = "udp"\nbind = "239.7.7.7:5700"\nto = "topic://t"\n{interface}\n'
    rules = 'topics = [{ match = "t", group = "{client}" }]\nqueues = [{ name = "q", topics = ["t"] }]\n'
    for port in ("5672", "5673"):
        start(OPEN + rules + udp + AMQP.replace("5672", port), prefix=here.prefix, listeners=False)
    sending = "import socket; s = socket.socket(type=socket.SOCK_DGRAM)\n"
    sending += "s.sendto(b'other group', ('239.7.7.8', 5700)); s.sendto(b'hello', ('239.7.7.7', 5700))"
    there.run(sys.executable, "-c", sending)
    for port in ("5672", "5673"):
        message = json.loads(here.run(BINARY, "receive", "q", "--count=1", "--json", f"--url=amqp://127.0.0.1:{port}"))
        assert (message["body"], message["group"]) == ("hello", "10.7.0.2")


def test_a_bridge_finds_its_peer_by_name_and_trusts_only_its_certificate(machines, start, tmp_path):
    here, there = machines

    def announced(name, port):
        tls = 'tls = { cert = "certs/server.crt", key = "certs/server.key" }'
        public = f'[[listeners]]\nprotocol = "amqp"\nbind = "0.0.0.0:{port}"\n{tls}\n'
        discovery = f'[discovery]\nname = "{name}"\n' if name else ""
        config = OPEN + public + AMQP.replace("5672", str(port + 100)) + discovery
        return start(config, tmp_path / str(port), prefix=there.prefix, listeners=False)

    def found():
        return [(each["name"], each["url"]) for each in json.loads(here.run(BINARY, "discover", "--json"))["items"]]

    for port in (6000, 6001, 6002):
        lanemq("certs", "--dir", tmp_path / f"{port}/certs", "--host", "centre.invalid")
    announced(None, 6000)
    impostor = announced("centre", 6001)
    assert until(found) == [("centre", "amqps://10.7.0.2:6001")]
    link = bridge(
        "amqps://centre.invalid", "out", "q", "q", more='discover = "centre"\ntls = { ca = "../6002/certs/ca.crt" }'
    )
    start(HTTP + AMQP + link, prefix=here.prefix, listeners=False)
    here.run(BINARY, "send", "q", "hello")
    until(lambda: "TLS failed" in here.run(BINARY, "bridges"))
    announced("centre", 6002)
    assert there.run(BINARY, "receive", "q", "--count=1", "--url=amqp://127.0.0.1:6102") == "hello\n"
    impostor.stop()
