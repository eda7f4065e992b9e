"""Each example runs as its README says, on ports that are free."""

import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from harness import BINARY, PATIENCE, PROJECT, Tcp, lanemq, until
from harness.bridges import bridge
from harness.cluster import namespaces
from harness.openwire import openwire_listener, url_of

EXAMPLES = PROJECT / "examples"
WITH_JAVA = {**os.environ, "PATH": f"{PROJECT}/target/jdk/bin{os.pathsep}{os.environ['PATH']}"}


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
    command = [EXAMPLES / "spring/run", url_of(broker)]
    output = subprocess.run(command, check=True, capture_output=True, text=True, timeout=4 * PATIENCE, env=WITH_JAVA)
    for stock in ["ARM", "IBM"]:
        booked = [line for line in output.stdout.splitlines() if line.startswith(stock)]
        assert booked == [f"{stock}: {order}" for order in ["buy 100", "sell 40", "sell 60"]]
    broker.until_queue("trades", ready=0, in_flight=0)


def clients(amqp, mqtt, openwire):
    """Each example's command for a broker at these ports, with the port that it uses."""
    url, options = f"amqp://someone:hunter2@127.0.0.1:{amqp}", "?jms.userName=someone&jms.password=hunter2"
    return [
        ([sys.executable, EXAMPLES / "worker.py", "trades", "--url", url], amqp),
        ([sys.executable, EXAMPLES / "stocks/trader.py", "--url", url], amqp),
        ([sys.executable, EXAMPLES / "pika/pool.py", "--url", url], amqp),
        ([sys.executable, EXAMPLES / "fleet/devices.py", "--port", str(mqtt)], mqtt),
        ([EXAMPLES / "spring/run", f"tcp://127.0.0.1:{openwire}{options}"], openwire),
    ]


def assert_all_fail(cases, expected):
    """They run at once, because some wait for seconds."""

    def run(command):
        return subprocess.run(command, capture_output=True, text=True, timeout=4 * PATIENCE, env=WITH_JAVA)

    with ThreadPoolExecutor(len(cases)) as pool:
        results = pool.map(run, [command for command, _ in cases])
    for result, (command, port) in zip(results, cases, strict=True):
        line = expected.replace("ADDRESS", rf"\S*127\.0\.0\.1:{port}\)?")
        assert result.returncode == 1 and re.fullmatch(f"{line}\n", result.stderr), (command, result.stderr)
        assert "hunter2" not in result.stderr


def test_each_client_says_that_no_broker_is_there():
    with socket.socket() as refusing, socket.create_server(("127.0.0.1", 0)) as silent:
        refusing.bind(("127.0.0.1", 0))
        closed, mute = (each.getsockname()[1] for each in (refusing, silent))
        cases = [*clients(closed, closed, closed), *clients(mute, mute, mute)[:-1]]
        cases.append(([EXAMPLES / "spring/run", f"failover:(tcp://127.0.0.1:{closed})"], closed))
        programs = {path for pattern in ("*.py", "*/*.py") for path in EXAMPLES.glob(pattern)}
        assert programs <= {word for command, _ in cases for word in command}
        assert_all_fail(cases, r"no broker at ADDRESS\. Start one with `lanemq`, or give .*")


def test_a_refused_login_is_not_taken_for_a_missing_broker(start):
    broker = start(openwire_listener() + '[[users]]\nname = "someone"\npassword = "another"')
    assert_all_fail(
        clients(*map(broker.port, ["amqp", "mqtt", "openwire"])), "the broker at ADDRESS refused the login.*"
    )


@pytest.mark.parametrize("ending", ["the broker dies", "Ctrl-C"])
def test_the_worker_ends_without_a_traceback(broker, ending):
    command = [sys.executable, EXAMPLES / "worker.py", "trades", "--url", broker.url("amqp")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as worker:
        Tcp(broker).send("trades", "buy 5")
        assert worker.stdout.readline().endswith("buy 5\n")
        broker.until_queue("trades", ready=0, in_flight=0)
        if ending == "Ctrl-C":
            worker.send_signal(signal.SIGINT)
            assert (worker.wait(PATIENCE), worker.stderr.read()) == (0, "")
        else:
            broker.kill()
            assert worker.wait(PATIENCE) == 1
            assert re.fullmatch("the broker has stopped serving this worker: .*\n", worker.stderr.read())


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


def run_apart(script, binary=BINARY, status=0):
    """In a network of its own, where the example's ports are free."""
    command = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$0"', EXAMPLES / script]
    result = subprocess.run(command, capture_output=True, text=True, env={**os.environ, "LANEMQ": str(binary)})
    assert result.returncode == status, result.stderr
    return result.stderr if status else result.stdout


@pytest.mark.parametrize(("script", "address"), [("cluster/run", "127.0.0.11:5672"), ("edge/run", "127.0.0.21:1883")])
def test_a_script_says_that_its_broker_did_not_start(script, address):
    hint, cause = run_apart(script, binary="not-installed", status=1).splitlines()
    assert hint.startswith(f"no broker at {address}: ") and "PATH" in hint and "not-installed" in cause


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


def dashboard_queries():
    """Each query with its variables at their defaults, and the labels that its legend or its variable reads."""
    dashboard = json.loads((EXAMPLES / "prometheus/grafana-dashboard.json").read_text())
    variables = [each for each in dashboard["templating"]["list"] if each["type"] == "query"]
    values = {each["name"]: each.get("allValue", "lanemq") for each in variables} | {"__rate_interval": "5m"}
    targets = [target for panel in dashboard["panels"] for target in panel.get("targets", [])]
    queries = [(each["expr"], re.findall(r"{{(\w+)}}", each["legendFormat"])) for each in targets]
    for variable in variables:
        query, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        queries.append((query, [label]))
    return [(re.sub(r"\$(\w+)", lambda name: values[name[1]], query), labels) for query, labels in queries]


def scrape_of_a_cluster_with_everything(plan):
    """The series as Prometheus would store them. Each metric has some in a namespace, if it can have."""
    config = namespaces("shop") + '[[queues]]\nname = "orders"\nnamespace = "shop"\n'
    config += bridge("amqp://127.0.0.1:1", "out", "orders", "orders", more='namespace = "shop"')
    nodes = plan(config, names="a", tls=True, namespace="shop").form().nodes
    until(lambda: "lanemq_bridge_connected" in nodes["a"].http("/metrics")[1], "the namespace")
    Tcp(nodes["a"]).send("orders", "buy 5")
    samples = re.findall(r"(?m)^(lanemq\w+)(?:{(.*)})? (\S+)$", nodes["a"].http("/metrics")[1])
    return [(name, f'job="lanemq",instance="a",{labels}', float(value)) for name, labels, value in samples]


def test_the_dashboard_asks_for_what_a_broker_has(plan, tmp_path):
    samples, queries = scrape_of_a_cluster_with_everything(plan), dashboard_queries()
    labels_of = {}
    for name, labels, _ in samples:
        labels_of.setdefault(name, set()).update(re.findall(r'(\w+)="', labels))
    for query, shown in queries:
        selectors = re.findall(r"(lanemq_(?!namespace\b)\w+)(?:{(.*?)})?", query)
        grouped = re.findall(r"\w+", " ".join(re.findall(r"(?:by|without) \((.*?)\)", query)))
        for name, matchers in selectors:
            assert set(re.findall(r'(\w+)[=!~]+"', matchers)) <= labels_of[name], query
        assert selectors and {*grouped, *shown} <= labels_of[selectors[0][0]], query
        assert "by (" not in query or set(shown) <= set(grouped), query

    # Prometheus's own engine must find something for each, with every series rising from its real value.
    series = [{"series": f"{name}{{{labels}}}", "values": f"{value:f}+1x5"} for name, labels, value in samples]
    found = {"eval_time": "5m", "exp_samples": [{"labels": "{}", "value": 1}]}
    cases = [{"expr": f"count({query}) > bool 0", **found} for query, _ in queries]
    test = {"tests": [{"interval": "1m", "input_series": series, "promql_expr_test": cases}]}
    (tmp_path / "queries.yml").write_text(yaml.safe_dump(test))
    subprocess.run(["promtool", "test", "rules", tmp_path / "queries.yml"], check=True)


def test_the_configuration_for_prometheus_is_valid():
    subprocess.run(["promtool", "check", "config", EXAMPLES / "prometheus/prometheus.yml"], check=True)
