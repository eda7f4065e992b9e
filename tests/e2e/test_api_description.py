"""Every route, as the OpenAPI description lists them: its rights, and that it does what is described."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from harness import Mqtt, Tcp

USERS = """
users = [
  { name = "root", password = "root", admin = true },
  { name = "ann", password = "ann", send = ["queue://own"], receive = ["queue://own"] },
  { name = "bob", password = "bob", receive = ["queue://own"] },
]
limits = { failed_logins = 1000 }
"""
ROOT, ANN, BOB = ("root", "root"), ("ann", "ann"), ("bob", "bob")


def test_every_route_checks_rights(start):
    broker = start(USERS)
    Tcp(broker, ROOT).send("1", "", group="1")
    paths = broker.api("openapi.json", login=ANN)["paths"]
    routes = [
        (re.sub("{.*?}", "1", path), method.upper(), told["tags"])
        for path in paths
        for method, told in paths[path].items()
        if told["tags"] != ["login"]
    ]
    assert len(routes) > 30
    for path, method, tags in [*routes, ("/metrics", "GET", [])]:
        body = {"to": "1"} if path.endswith("messages") else {} if path.endswith("receive") else {"tags": [1]}
        body = None if method == "GET" else body
        statuses = [broker.http(path, method, login, body=body)[0] for login in (None, ("root", "wrong"), ANN)]
        is_settling = tags == ["messages"] and method == "POST" and "tags" in body
        assert statuses == [401, 401, 200 if path.endswith("/namespaces") else 409 if is_settling else 403], path
        assert broker.http(path, method, ROOT, {"Origin": "http://example.org"}, body)[0] == 403, path
    assert [broker.http(path)[0] for path in ("/", "/console/main.js", "/api/v1/openapi.json")] == [200, 200, 401]
    assert broker.queue("1", ROOT)["ready"] == 1


def test_a_user_sends_and_receives_by_its_rights_and_settles_only_its_own(start):
    broker = start(USERS)
    broker.api("messages", "POST", {"to": "own"}, ANN)
    tags = {"tags": [broker.api("queues/own/receive", "POST", login=ANN)["messages"][0]["tag"]]}
    assert [broker.http("/api/v1/queues/own/ack", "POST", login, body=tags)[0] for login in (BOB, ANN)] == [409, 200]


def test_no_route_passes_over_a_parameter_that_it_does_not_know(broker):
    Tcp(broker).send("1", "", group="1")
    for path, methods in broker.api("openapi.json")["paths"].items():
        for method in methods:
            status, answer = broker.http(re.sub("{.*?}", "1", path) + "?grup=1", method.upper())
            assert status == 400 and '"grup"' in answer["error"], (method, path)


@pytest.mark.timeout(400)
def test_the_api_agrees_with_its_description(broker, tmp_path):
    Tcp(broker).send_all("q", ({"body": "x", "group": f"g{n % 3}", "properties": {"n": n}} for n in range(50)))
    Tcp(broker).subscribe("q", credit=1).one()
    Mqtt(broker).subscribe("a/#").publish("a/b", "kept", retain=True)
    # Fixed names lead it to things that exist.
    (tmp_path / "schemathesis.toml").write_text("""
        [[operations]]
        include-path-regex = "/queues/."
        include-method = "GET"
        parameters = { name = "q", "path.group" = "g1" }
    """)
    # It would otherwise wait as long as the API allows.
    (tmp_path / "hooks.py").write_text("""
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    if isinstance(case.body, dict) and type(wait := case.body.get("wait_ms")) is int and 1 < wait <= 300_000:
        case.body["wait_ms"] = 1
""")
    checks = "not_a_server_error status_code_conformance content_type_conformance response_schema_conformance"
    checks += " negative_data_rejection unsupported_method"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{broker.api_url}/api/v1/openapi.json"]
    command += ["--checks", checks.replace(" ", ","), "--seed", "1", "--phases", "coverage,fuzzing"]
    command += ["--max-examples", os.environ.get("LANEMQ_API_EXAMPLES", "10"), "--suppress-health-check", "all"]
    environment = {**os.environ, "SCHEMATHESIS_HOOKS": "hooks", "NO_PROXY": "127.0.0.1"}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
