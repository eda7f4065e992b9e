"""Each example runs as its README says, on ports that are free."""

import json
import os
import shutil
import ssl
import subprocess
import sys
import urllib.request

import pytest
from harness import BINARY, PATIENCE, PROJECT, lanemq
from harness.openwire import openwire_listener, url_of

EXAMPLES = PROJECT / "examples"


def python(program, *arguments):
    command = [sys.executable, EXAMPLES / program, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=PATIENCE).stdout.splitlines()


def test_the_fleet(start):
    broker = start((EXAMPLES / "fleet/lanemq.toml").read_text())
    python("fleet/devices.py", "--port", broker.port("mqtt"))
    lines = python("worker.py", "telemetry", "--url", broker.url("amqp"), "--count", 51)
    assert lines[4:6] == ['d10 #5 priority 4: {"reading": 4}', 'd10 #6 priority 9: {"alarm": "too hot"}']


def test_the_stocks(start):
    broker = start((EXAMPLES / "stocks/lanemq.toml").read_text())
    python("stocks/trader.py", "--url", broker.url("amqp"))
    lines = python("worker.py", "trades", "--url", broker.url("amqp"), "--count", 6)
    assert lines[0] == "ARM #1 priority 4: buy 7" and "ARM #2 priority 9: cancel" in lines[1:]


def test_spring(start):
    broker = start(openwire_listener())
    path = f"{PROJECT}/target/jdk/bin{os.pathsep}{os.environ['PATH']}"
    command, environment = [EXAMPLES / "spring/run", url_of(broker)], {**os.environ, "PATH": path}
    output = subprocess.run(command, check=True, capture_output=True, text=True, timeout=4 * PATIENCE, env=environment)
    for stock in ["ARM", "IBM"]:
        booked = [line for line in output.stdout.splitlines() if line.startswith(stock)]
        assert booked == [f"{stock}: {order}" for order in ["buy 100", "sell 40", "sell 60"]]
    broker.until_queue("trades", ready=0, in_flight=0)


def test_tls(start, tmp_path):
    lanemq("certs", "--dir", tmp_path / "certs")
    anywhere = {f"LANEMQ__LISTENERS__{index}__BIND": "127.0.0.1:0" for index in range(4)}
    broker = start((EXAMPLES / "tls/lanemq.toml").read_text(), tmp_path, env=anywhere, listeners=False)
    mqtts, amqps = (
        ["--url", f"{name}s://localhost:{broker.port(name)}", "--ca", broker.ca] for name in ("mqtt", "amqp")
    )
    assert lanemq("send", "queue://orders", "no certificate", *mqtts, check=False).returncode == 1
    lanemq(
        "send",
        "queue://orders",
        "hello",
        *mqtts,
        "--cert",
        "certs/client.crt",
        "--key",
        "certs/client.key",
        cwd=tmp_path,
    )
    assert lanemq("receive", "orders", "--count", 1, *amqps).stdout == "hello\n"

    https = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=broker.ca))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), https)
    assert opener.open(f"https://localhost:{broker.port('http')}/healthz").status == 200


def run_apart(script):
    """In a network of its own, where the example's ports are free."""
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$0"', EXAMPLES / script]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "LANEMQ": str(BINARY)})
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_cluster():
    output = run_apart("cluster/run")
    assert output.count("got: through a, through b, through c\n") == 1 and output.count("got: nothing") == 2
    assert output.endswith("sent before the leader was killed\nsent after it\n")


def test_the_edge():
    received = [json.loads(line) for line in run_apart("edge/run").splitlines()[-6:]]
    pump = [(each["address"], each["body"]) for each in received if each["group"] == "pump"]
    assert pump == [("topic://devices/pump/temp", body) for body in "123"]


def test_the_embedded_broker():
    output = subprocess.run([PROJECT / "target/debug/examples/embedded"], check=True, capture_output=True, text=True)
    assert output.stdout == "ARM: buy 7\nARM: cancel\nIBM: buy 5\n"


@pytest.mark.parametrize("config", sorted(EXAMPLES.glob("*/lanemq.toml")), ids=lambda path: path.parent.name)
def test_every_configuration_passes_the_check(config, tmp_path):
    lanemq("certs", cwd=tmp_path)
    secret = {"LANEMQ__CLUSTER__SECRET": "x" * 16} if config.parent.name == "cluster" else {}
    assert "valid" in lanemq("check", "--config", shutil.copy(config, tmp_path), env=secret).stdout
