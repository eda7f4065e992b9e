"""Other people's clients in every version, over TCP and WebSocket on one port, with and without TLS."""

import contextlib
import random
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, Mqtt


@contextlib.contextmanager
def running(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def test_mosquittos_tools_talk_to_each_other(start, tls):
    broker = start(tls=tls)

    def run(tool, version, *arguments):
        server = ["-h", "localhost", "-p", str(broker.port("mqtt")), *(["--cafile", broker.ca] if tls else [])]
        command = [f"mosquitto_{tool}", *server, "-V", version, "-q", "2", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True).stdout

    versions = ["mqttv31", "mqttv311", "mqttv5"]
    for version in versions:
        run("sub", version, "-c", "-i", version, "-t", "live/#", "-E")
    for version in versions:
        run("pub", version, "-t", f"live/{version}", "-m", "hello")
    run("pub", "mqttv5", "-t", "kept", "-r", "-m", "last")
    broker.crash_and_restart()
    expected = [f"live/{version} 2 0 hello" for version in versions] + ["kept 2 1 last"]
    for version in versions:
        printed = run("sub", version, "-c", "-i", version, "-t", "kept", "-C", "4", "-F", "%t %q %r %p")
        assert printed.splitlines() == expected


@pytest.mark.parametrize("level", [3, 4, 5])
def test_mqtt_js_echoes_over_websocket(start, tls, level):
    broker = start(tls=tls)
    peer = Mqtt(broker).subscribe("answer", 2)
    url = f"ws{'s' * tls}://localhost:{broker.port('mqtt')}/mqtt"
    script = Path(__file__).parent / "clients/mqtt_websocket.mjs"
    with running(["node", script, url, str(level), *([broker.ca] if tls else [])]) as node:
        assert peer.one().payload == b"ready"
        for qos, size in enumerate([1, 1000, 1 << 20]):
            body = random.Random(qos).randbytes(size)
            peer.publish("ask", body, qos)
            echo = peer.one()
            assert (echo.qos, echo.payload) == (qos, body)
        peer.publish("ask")
        assert peer.one().payload == b"gone"
        assert node.wait(PATIENCE) == 0


def test_paho_crosses_between_websocket_and_tcp(start, tls):
    broker = start(tls=tls)
    browser, device = Mqtt(broker, transport="websockets").subscribe("up"), Mqtt(broker, version=3.1).subscribe("down")
    device.publish("up", "reading")
    browser.publish("down", "command")
    assert (browser.one().payload, device.one().payload) == (b"reading", b"command")
