"""The commands of the binary."""

import json
import re
import subprocess

import pytest
from harness import Amqp, Tcp, lanemq
from harness.manual import play


def test_with_no_configuration_it_serves_on_the_usual_ports(tmp_path):
    steps = ["lanemq", "cat $LOG", "lanemq send orders 'buy 5' --group IBM"]
    steps += ["lanemq receive queue://orders --count 1 --url mqtt://localhost"]
    steps += ["""echo '{"op":"ping","id":1}' | nc -N localhost 5690""", "curl -i localhost:8161/healthz"]
    output = play(steps, tmp_path)
    for expected in ["no --config", ":5672", "lanemq send orders", "\nbuy 5\n", '{"op":"ok","id":1}', "200 OK"]:
        assert expected in output
    assert (tmp_path / "lanemq-data").is_dir()


def test_the_usual_mistakes_in_connecting_are_answered_with_their_remedy(tmp_path):
    (tmp_path / "mutual.toml").write_text(
        "".join(
            f'[[listeners]]\nprotocol = "{protocol}"\nbind = "127.0.0.1:{port}"\n'
            'tls = { cert = "certs/server.crt", key = "certs/server.key", client_ca = "certs/ca.crt" }\n'
            for protocol, port in [("amqp", 5671), ("mqtt", 8883)]
        )
    )
    send, trusting = "lanemq send q x --url", "--ca certs/ca.crt"
    mistakes = {
        "cat $LOG": 'with "mutual.toml".*need an http listener',
        "lanemq queues": "no broker is running there, or it has no such listener",
        f"{send} amqp://localhost": "no broker is running there",
        f"{send} amqp://localhost:5671": "needs amqps://",
        f"{send} mqtt://localhost:8883": "it expects TLS",
        f"{send} amqps://localhost {trusting}": "wants a client certificate",
        f"{send} mqtts://localhost {trusting}": "wants a client certificate",
        f"{send} amqps://localhost {trusting} --cert certs/client.crt --key certs/server.key": "is not the key of",
    }
    steps = [f"{command} >{index}.out 2>&1 || true" for index, command in enumerate(mistakes)]
    play(["lanemq certs", "lanemq serve --config mutual.toml", *steps], tmp_path)
    for index, remedy in enumerate(mistakes.values()):
        assert re.search(remedy, (tmp_path / f"{index}.out").read_text(), re.DOTALL)


def test_the_demo_verifies_itself():
    assert lanemq("demo").stdout.count("Verified:") == 4


@pytest.mark.parametrize("sender", ["amqp", "mqtt"])
@pytest.mark.parametrize("receiver", ["amqp", "mqtt"])
def test_send_and_receive(start, tls, sender, receiver):
    broker = start(tls=tls)
    to, source = (["queue://q", "--url", broker.url(name), *["--ca", broker.ca] * tls] for name in (sender, receiver))
    lanemq(
        "send", *to, "--group", "g", "--priority", 7, "--ttl", "10m", input="\ufeffone\r\n" + "é" * 200_000 + "\nthree"
    )
    first, second = map(json.loads, lanemq("receive", *source, "--count", 2, "--json").stdout.splitlines())
    assert first.items() >= {"address": "q", "body": "one", "group": "g", "group_seq": 1, "priority": 7}.items()
    assert 500_000 < first["ttl_ms"] <= 600_000 and second["body"] == "é" * 200_000
    assert lanemq("receive", *source, "--count", 1).stdout == "three\n"
    broker.until_queue("q", ready=0, in_flight=0)


@pytest.mark.parametrize("protocol", ["amqp", "mqtt"])
def test_a_refused_send_fails_with_the_cause(start, protocol):
    broker = start("[queue_defaults]\nrequire_group = true")
    result = lanemq("send", "queue://q", "x", "--url", broker.url(protocol), check=False)
    assert result.returncode == 1 and "requires a group" in result.stderr


def test_no_part_of_a_password_is_taken_for_the_host():
    result = lanemq("send", "q", "m", "--url", "amqp://ann:hunter@127.0.0.1:1/2@127.0.0.1:1", check=False)
    assert result.returncode == 1 and "%2F" in result.stderr and "hunter" not in result.stderr


def test_an_unreachable_broker_is_named_without_the_password(broker):
    url = broker.url("amqp").replace("//", "//ann:secret@")
    broker.stop()
    error = lanemq("send", "q", "x", "--url", url, check=False).stderr
    assert broker.url("amqp") in error and "secret" not in error


@pytest.mark.parametrize(
    ("protocol", "load"),
    [
        ("amqp", "--groups 50 --priorities 10 --consumers 3 --producers 2 --durable"),
        ("mqtt", "--qos 0 --consumers 3 --fan-out"),
        ("mqtt", "--mqtt5 --groups 9 --consumers 2 --to $queue/q"),
    ],
)
def test_bench_counts_every_message(broker, protocol, load):
    arguments = ["--url", broker.url(protocol), "--count", 3000, "--pid", broker.process.pid, "--json", *load.split()]
    report = json.loads(lanemq("bench", *arguments).stdout)
    assert report["messages"] == (9000 if "fan-out" in load else 3000) and report["broker_resident_bytes"] > 0
    assert (report["lost"], report["duplicated"], report["out_of_order"]) == (0, 0, 0)


def test_bench_notices_loss(start):
    broker = start('[queue_defaults]\nmax_messages = 1\nwhen_full = "drop-oldest"')
    result = lanemq("bench", "--url", broker.url("amqp"), "--count", 2000, "--json", check=False)
    assert (
        result.returncode == 1 and json.loads(result.stdout)["lost"] == broker.queue("bench")["counts"]["dropped"] > 0
    )


def test_certs_adds_clients_and_replaces_nothing(tmp_path):
    lanemq("certs", cwd=tmp_path)
    before = {path: path.read_bytes() for path in (tmp_path / "certs").iterdir()}
    lanemq("certs", "--client", "dev-1", cwd=tmp_path)
    assert all(path.read_bytes() == content for path, content in before.items())
    assert (tmp_path / "certs/dev-1.key").stat().st_mode & 0o077 == 0
    verify = ["openssl", "verify", "-x509_strict", "-CAfile", "ca.crt", "server.crt", "dev-1.crt"]
    subprocess.run(verify, cwd=tmp_path / "certs", check=True)


def test_passwd_makes_a_hash_that_logs_in(start):
    password_hash = lanemq("passwd", input="pä ss\r\n").stdout.strip()
    broker = start(f'[[users]]\nname = "ann"\npassword_hash = "{password_hash}"\nadmin = true')
    Amqp(broker, login=("ann", "pä ss")).send("q", "")
    assert "wrong user or password" in Tcp(broker).refusal("auth", user="ann", password="pä ss ")
