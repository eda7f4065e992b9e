"""A Mosquitto set-up is imported, and the same clients are tried on both brokers."""

import contextlib
import os
import shutil
import subprocess
import tomllib
from types import SimpleNamespace

import pytest
from harness import Mqtt, lanemq, until
from harness.pki import Ca
from harness.ports import ReservedPorts, is_listening

ACL = """
# Before any user, these are for clients without a name.
topic read public/#
topic write guestbook

user root
topic #

user ann
topic read devices/#
topic deny devices/+/secret
topic readwrite with space/+
topic v1.status

user dev-1
topic write alarms

pattern write devices/%u/#
pattern read commands/%u/#
pattern readwrite clients/%c/#
pattern deny commands/%u/hidden
"""
TOPICS = ["public/a", "guestbook", "alarms", "with space/a", "v1.status", "v1/status", "clients/c/a", "clients/other/a"]
TOPICS += [
    f"{kind}/{name}/{leaf}"
    for kind in ("devices", "commands")
    for name in ("ann", "bob", "dev-1", "dev-2")
    for leaf in ("t", "secret", "hidden")
]


def write_set_up(directory, ca, ports, centre):
    (directory / "conf.d").mkdir()
    (directory / "acl").write_text(ACL)
    (directory / "passwords").touch(0o600)
    for name, algorithm in [("root", "sha512-pbkdf2"), ("ann", "sha512-pbkdf2"), ("bob", "sha512")]:
        subprocess.run(
            ["mosquitto_passwd", "-H", algorithm, "-b", directory / "passwords", name, f"{name}'s"], check=True
        )
    (directory / "mosquitto.conf").write_text(f"""
{"user root" * (os.geteuid() == 0)}
allow_anonymous true
password_file passwords
acl_file acl
set_tcp_nodelay true
max_queued_messages 500
listener {ports[0]} 127.0.0.1
listener {ports[1]} 127.0.0.1
cafile {ca["ca.crt"]}
certfile {ca["server.crt"]}
keyfile {ca["server.key"]}
crlfile {ca["ca.crl"]}
require_certificate true
use_identity_as_username true
include_dir conf.d
""")
    (directory / "conf.d/bridge.conf").write_text(f"""
connection to-centre
address 127.0.0.1:{centre.port("mqtt")}
remote_clientid site-7
remote_username site
remote_password p@ss/word
notification_topic state/site-7
topic # out 1 up/ sites/7/
topic +/open in 1 down/ sites/7/down/
""")


@contextlib.contextmanager
def mosquitto(directory, ports):
    binary = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
    with subprocess.Popen([binary, "-c", "mosquitto.conf"], cwd=directory, stderr=subprocess.DEVNULL) as process:
        try:
            until(lambda: all(map(is_listening, ports)), "Mosquitto")
            yield
        finally:
            process.kill()


def drain(client):
    topics = []
    while (message := client.one()).payload != b"end":
        topics.append(message.topic)
    return sorted(topics)


def what_clients_can_do(ports, ca, centre):
    site = SimpleNamespace(tls=False, ca=str(ca["ca.crt"]), clients=[], port=lambda _: ports[0])
    root = Mqtt(site, login=("root", "root's"))
    root.subscribe("#")
    logins = {name: {"login": (name, f"{name}'s")} for name in ("ann", "bob")} | {"anonymous": {}}
    logins |= {name: {"port": ports[1], "certificate": ca[name]} for name in ("dev-1", "dev-2")}
    seen = {}
    for name, login in logins.items():
        client = Mqtt(site, "c", **login)
        sent = [topic for topic in TOPICS if not client.answer(client.offer(topic)).is_failure]
        client.subscribe("#")
        for topic in TOPICS:
            root.answer(root.offer(topic))
        root.publish("clients/c/end", b"end")
        seen[name] = sent, drain(client)
        drain(root)
        client.close()
    for name, login in [("wrong", ("ann", "bob's")), ("unknown", ("eve", "x")), ("no password", ("dev-1", ""))]:
        seen[name] = Mqtt(site, login=login, refused=True).code.is_failure
    revoked = ["mosquitto_pub", "-p", str(ports[1]), "--cafile", ca["ca.crt"], "-t", "devices/gone/t", "-n", "-q", "1"]
    revoked += ["--cert", ca["gone.crt"], "--key", ca["gone.key"]]
    seen["revoked"] = subprocess.run(revoked, capture_output=True).returncode != 0

    until(lambda: centre.api("subscriptions?search=site-7", login=("site", "p@ss/word"))["items"], "the bridge")
    there = Mqtt(centre, login=("site", "p@ss/word")).subscribe("sites/7/a/#").subscribe("state/#")
    state = there.one().payload
    root.unsubscribe("#")
    root.subscribe("down/#").publish("up/a/b")
    for topic in ("sites/7/down/1/close", "sites/7/down/1/open"):
        there.publish(topic)
    seen["bridge"] = state, there.one().topic, until(lambda: (topic := root.one().topic).startswith("down") and topic)
    root.close()
    return seen


def test_the_same_clients_are_allowed_and_refused_the_same_things(start, tmp_path):
    ca = Ca(tmp_path / "site", "dev-1", "dev-2", "gone")
    ca.revoke("gone")
    centre = start('[[users]]\nname = "site"\npassword = "p@ss/word"\nadmin = true')
    with contextlib.closing(ReservedPorts(2)) as reserved:
        ports = reserved.numbers
        write_set_up(tmp_path, ca, ports, centre)
        with mosquitto(tmp_path, ports):
            expected = what_clients_can_do(ports, ca, centre)
        centre.api("sessions/site-7", "DELETE", login=("site", "p@ss/word"))
        imported = lanemq("import", "mosquitto", "mosquitto.conf", cwd=tmp_path)
        assert "set_tcp_nodelay: lanemq does not have it" in imported.stderr
        start(imported.stdout, tmp_path / "site", listeners=False)
        assert what_clients_can_do(ports, ca, centre) == expected
    assert expected["dev-2"] == (
        ["clients/c/a", "devices/dev-2/t", "devices/dev-2/secret", "devices/dev-2/hidden"],
        ["clients/c/a", "commands/dev-2/secret", "commands/dev-2/t"],
    )
    assert expected["bridge"] == (b"1", "sites/7/a/b", "down/1/open") and expected["revoked"]


def imported(directory, conf, **files):
    for name, text in {"mosquitto.conf": conf, **files}.items():
        (directory / name).write_bytes(text.encode())
    result = lanemq("import", "mosquitto", "mosquitto.conf", cwd=directory, check=False)
    if result.returncode == 0:
        (directory / "lanemq.toml").write_text(result.stdout)
        lanemq("check", "--config", directory / "lanemq.toml")
    return result


@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_files_as_other_systems_save_them_give_the_same(tmp_path, line_end):
    files = {"conf": "listener 1883\nallow_anonymous True\nacl_file acl\n", "acl": ACL}
    saved = {name: "\ufeff" + text.replace("\n", line_end) for name, text in files.items()}
    assert imported(tmp_path, **saved).stdout == imported(tmp_path, **files).stdout != ""


def test_what_binds_a_client_in_mosquitto_binds_it_here(tmp_path):
    Ca(tmp_path)
    tls = "cafile certs/ca.crt\ncertfile certs/server.crt\nkeyfile certs/server.key\nrequire_certificate true"
    conf = f"acl_file acl\nclientid_prefixes d-\nlistener 1883\nuse_username_as_clientid true\n{tls}"
    config = tomllib.loads(imported(tmp_path, conf, acl="pattern write dev/%c").stdout)
    assert config["roles"] == [{"name": "mqtt", "client_id": "d-*", "send": ["topic://dev/{user}"]}]
    assert config["listeners"][0]["certificate_login"] is False


def test_an_empty_file_is_a_broker_for_this_machine_alone(tmp_path):
    config = tomllib.loads(imported(tmp_path, "").stdout)
    assert (config["listeners"], config["auth"]) == (
        [{"protocol": "mqtt", "bind": "127.0.0.1:1883"}],
        {"anonymous": True},
    )


@pytest.mark.parametrize(
    ("conf", "listed"),
    [
        ("listener 1883\nlistener 1884\nmount_point a/", "the listener on port 1884"),
        ("per_listener_settings true\nlistener 1883\nlistener 1884\nallow_anonymous true", "the listener on port 1884"),
        ("listener 1883\nplugin dynsec.so\nplugin_opt_key hunter2", "the plugin"),
        ("max_connections -1\nlistener 1883 127.0.0.1", "before the first listener"),
        ("listener 1883\nconnection c\naddress a\ntopic #\nbridge_psk 00\nremote_password hunter2", "pre-shared"),
        ("listener 1883\nconnection c\naddress a\ntopic a/# in\ntopic a/b both", "overlaps an earlier one"),
        ("listener 1883\npassword_file passwords", 'the password of user "ann"'),
        ("listener 1883\nacl_file odd", "the ACL's topic"),
    ],
)
def test_what_has_no_counterpart_is_listed_and_opens_nothing(tmp_path, conf, listed):
    result = imported(tmp_path, conf, passwords="ann:hunter2\n", odd="user ann\ntopic a/{user}\ntopic >\n")
    config = tomllib.loads(result.stdout)
    assert listed in result.stderr and "hunter2" not in result.stdout
    assert len(config["listeners"]) == 1 and not config["auth"]["anonymous"]
    assert not any({"password_hash", "send", "receive"} & set(user) for user in config.get("users", []))


@pytest.mark.parametrize(
    ("conf", "cause"),
    [
        ("acl_file missing", "missing"),
        ("acl_file odd", "which no right can name"),
        ("topic a out", "before any connection"),
        ('{"a": 1}', "is this a mosquitto.conf"),
    ],
)
def test_what_cannot_be_imported_safely_is_an_error(tmp_path, conf, cause):
    result = imported(tmp_path, conf, odd="topic deny a/*\n")
    assert result.returncode != 0 and cause in result.stderr
