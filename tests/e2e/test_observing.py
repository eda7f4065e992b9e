"""Metrics, traces, logs and the commands that show a running broker."""

import json
import re
import subprocess

import pytest
from harness import BINARY, PROJECT, Amqp, Mqtt, Tcp, lanemq, until
from proton import ConnectionException

NASTY = 'x"\\<b>\n\r\x1b[31m\x9b{}'
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]")
RULES = PROJECT / "examples/prometheus/alerts.yml"


def metrics(broker):
    text = broker.http("/metrics")[1]
    subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    assert not CONTROLS.search(text)
    return {name: float(value) for name, value in re.findall(r"(?m)^(lanemq.*) (\S+)$", text)}


def test_metrics_count_what_happened(start):
    broker = start('[[queues]]\nname = "small"\nmax_messages = 1\nwhen_full = "drop-oldest"')
    client = Tcp(broker)
    client.send_all("q", ({"body": "", "group": "g", "priority": 9, "dedup_id": str(n % 3)} for n in range(4)))
    client.send_all("small", [{}, {}])
    client.send_all("topic://nobody", [{}])
    client.send_all(NASTY, [{}])
    client.settle(client.subscribe("q", credit=1).one(), "reject")
    expected = {
        'lanemq_queue_ready{queue="q"}': 1,
        'lanemq_queue_in_flight{queue="q"}': 1,
        'lanemq_queue_depth{priority="9",queue="q"}': 2,
        'lanemq_queue_dead_lettered_total{queue="q"}': 1,
        'lanemq_dropped_total{cause="full"}': 1,
        'lanemq_connections{protocol="tcp"}': 1,
        "lanemq_duplicates_total": 1,
        "lanemq_unrouted_total": 1,
    }
    figures = metrics(broker)
    assert {name: figures[name] for name in expected} == expected
    assert figures['lanemq_queue_oldest_age_seconds{queue="q"}'] > 0 and figures["lanemq_flush_seconds_count"] > 0
    subprocess.run(["promtool", "check", "rules", RULES], check=True)
    names = {name.split("{")[0] for name in figures}
    assert set(re.findall(r"lanemq_(?!cluster|bridge|certificate|namespace\b)\w+", RULES.read_text())) <= names


def test_clients_cannot_grow_the_metrics_without_bound(broker):
    client = Tcp(broker)
    for request in [client.offer("send", to=f"{number}{'x' * 1000}") for number in range(1100)]:
        client.answer(request)
    ready = [name for name in metrics(broker) if name.startswith("lanemq_queue_ready{")]
    assert len(ready) == 1000 and max(map(len, ready)) < 300


@pytest.mark.parametrize("choice", [{"queue": "q"}, {"group": "d7"}, {"topic": "devices/d7"}, {"client": "d7"}])
def test_a_trace_follows_a_message_from_arrival_to_settlement(start, choice):
    broker = start("""
        topics = [{ match = "devices/{device}", group = "{device}" }]
        queues = [{ name = "q", topics = ["devices/+"], retry_delay = "0s" }]
    """)
    trace = f"traces/{broker.post('traces', **choice)['id']}"
    Tcp(broker).send("other", "")
    Mqtt(broker, "d7").publish("devices/d7", UserProperty=("traceparent", "00-1"))
    worker = Tcp(broker).subscribe("q")
    worker.settle(worker.one(), "retry")
    worker.settle(worker.one())
    events = broker.api(trace)["items"]
    assert [event["step"] for event in events] == ["enqueued", "delivered", "failed", "delivered", "accepted"]
    assert (events[0]["client"], events[0]["traceparent"], len({event["seq"] for event in events})) == ("d7", "00-1", 1)
    broker.api(trace, "DELETE")
    assert broker.http(f"/api/v1/{trace}")[0] == 404


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_commands_show_lanes_and_keep_text_as_text(broker, flags):
    api = ["--api", broker.api_url, *flags]
    command = [BINARY, "trace", "--queue", NASTY, "--count", "1", *api]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tracing:
        assert tracing.stderr.readline().startswith(b"Tracing")
        Tcp(broker).send(NASTY, NASTY, group=NASTY)
        traced = tracing.stdout.read().decode()
    queues, groups = lanemq("queues", *api).stdout, lanemq("groups", NASTY, *api).stdout
    assert not CONTROLS.search(traced + queues + groups)
    if flags:
        assert json.loads(traced)["group"] == json.loads(queues)["items"][0]["name"] == NASTY
        assert json.loads(groups)["items"][0]["waiting_for"] == "consumer"
    else:
        assert [text.count("\n") for text in (traced, queues, groups)] == [1, 2, 2]
        assert "enqueued" in traced and "WAITING FOR" in groups and groups.endswith("consumer\n")
    assert 'no queue "nothing"' in lanemq("groups", "nothing", *api, check=False).stderr


def test_the_commands_log_in_and_never_show_the_password(start):
    broker = start('users = [{ name = "root", password = "s3cret", admin = true }]')
    assert "no such queue" in lanemq("queues", "--api", broker.api_url.replace("//", "//root:s3cret@")).stdout
    for url, cause in [(broker.api_url, "wrong user"), ("http://127.0.0.1:1", "cannot use the API")]:
        error = lanemq("queues", "--api", url.replace("//", "//root:hunter2@"), check=False).stderr
        assert cause in error and "hunter2" not in error


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_users_text_stays_within_its_log_line(start, log_format):
    broker = start('[queue_defaults]\non_dead_letter = "park"', flags=["--log-format", log_format])
    client = Tcp(broker)
    client.send(NASTY, "", group=NASTY)
    client.settle(client.subscribe(NASTY).one(), "reject")
    victim = Amqp(broker)
    broker.api(f"connections/{broker.items('connections')[1]['id']}", "DELETE")
    with pytest.raises(ConnectionException, match="operator"):
        victim.sync()
    until(lambda: "parked" in broker.log and "made a change" in broker.log)
    lines = (broker.directory / "log").read_bytes().decode().split("\n")[:-1]
    if log_format == "json":
        assert NASTY in [json.loads(line).get("group") for line in lines]
    assert all(re.match(r'{"|\d{4}-', line) and not CONTROLS.search(line) for line in lines)


def test_completions_load_in_bash():
    script = lanemq("completions", "bash").stdout + "COMP_WORDS=(lanemq gr); COMP_CWORD=1; _lanemq lanemq gr lanemq"
    assert subprocess.check_output(["bash"], input=f"{script}; echo $COMPREPLY", text=True) == "groups\n"
