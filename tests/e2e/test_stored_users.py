"""Users and roles that the API stores."""

import json

import pytest
from harness import Mqtt, Tcp, lanemq, until
from harness.users import ADMIN, HASH, ROOT, api_as_root, metrics, put, put_user, user

ANN = ("ann", "pw")


@pytest.fixture
def broker(start):
    return start(ADMIN)


def is_connected(client):
    client.answers.clear()
    packet_id = client.paho.unsubscribe("never/subscribed")[1]
    until(lambda: packet_id in client.answers or client.ending)
    return not client.ending


def test_a_user_logs_in_at_once_and_after_a_crash_and_no_reply_holds_its_secret(broker):
    put(broker, "roles/device", send=["topic://d/{user}"])
    status, created = broker.http(
        "/api/v1/users/ann", "PUT", ROOT, body={"password": "plain text", "roles": ["device"]}
    )
    assert (status, created["has_password"], created["declared_by"]) == (201, True, "api")
    put_user(broker, "bob")
    for _ in range(2):
        Mqtt(broker, login=("ann", "plain text")).publish("d/ann")
        Mqtt(broker, login=ANN, refused=True)
        broker.crash_and_restart()
    listed = broker.api("users", login=ROOT)
    assert [each["name"] for each in listed["items"]] == ["ann", "bob", "root"]
    shown = json.dumps([created, listed, broker.api("users/ann", login=ROOT)]) + broker.log
    assert not [secret for secret in ("plain text", "$argon", "$7$", "secret") if secret in shown]
    assert not [
        file
        for file in (broker.directory / "lanemq-data").rglob("*")
        if file.is_file() and b"plain text" in file.read_bytes()
    ]


def test_what_get_gives_can_be_put_back_and_keeps_the_password(broker):
    put_user(broker, "ann", send=["q"], max_byte_rate="1MiB")
    ann = Mqtt(broker, login=ANN)
    shown = broker.api("users/ann", login=ROOT)
    assert shown["connections"] == 1 and broker.api("users/ann", "PUT", shown, login=ROOT) == shown
    assert is_connected(ann)
    assert not put(broker, "users/ann", password=None)["has_password"]
    assert ann.until_disconnected().value == 0x87


def test_a_change_disconnects_only_those_who_were_using_what_they_lost(broker):
    put(
        broker, "roles/r", send=["topic://a", "topic://b"], receive=["topic://a", "topic://b", "queue://a", "queue://b"]
    )
    put_user(broker, "ann", roles=["r"])

    def clients_of(name):
        sender = Mqtt(broker, login=ANN)
        sender.publish(name)
        will = Mqtt(broker, login=ANN, will={"topic": name, "payload": b"will"})
        return [sender, will, *(Mqtt(broker, login=ANN).subscribe(each) for each in (name, f"$queue/{name}"))]

    losing, keeping, idle = clients_of("b"), clients_of("a"), Mqtt(broker, login=ANN)
    put(broker, "roles/r", send=["topic://a"], receive=["topic://a", "queue://a"], deny=["topic://unrelated"])
    assert [client.until_disconnected().value for client in losing] == [0x87] * 4
    assert all(map(is_connected, [*keeping, idle]))
    assert idle.answer(idle.offer("b")).value == idle.try_subscribe("b").value == 0x87


def test_a_new_right_reaches_subscriptions_that_exist(broker):
    put_user(broker, "ann", receive=["topic://a", "queue://q"], groups=["eu"])
    device = Mqtt(broker, login=ANN).subscribe("#")
    app, worker = (Tcp(broker, ANN).subscribe(source) for source in ("topic://#", "q"))
    root = Tcp(broker, ROOT)
    root.send("q", "waited", group="us")
    put_user(broker, "ann", receive=["topic://a", "topic://b", "queue://q"])
    root.send("topic://b", "new")
    assert (device.one().payload, app.one()["body"], worker.one()["body"]) == (b"new", "new", "waited")


def test_a_disabled_user_keeps_its_session_and_a_deleted_one_does_not(broker):
    put_user(broker, "ann", receive=["topic://t"])
    device = Mqtt(broker, "d", login=ANN, SessionExpiryInterval=600).subscribe("t")
    put_user(broker, "ann", receive=["topic://t"], disabled=True)
    device.until_disconnected()
    assert Mqtt(broker, login=ANN, refused=True).told.ReasonString == "the user is disabled"
    assert broker.http("/api/v1/messages", "POST", ANN)[0] == 401
    Mqtt(broker, login=ROOT).publish("t", b"waited")
    put_user(broker, "ann", receive=["topic://t"])
    device = Mqtt(broker, "d", clean=False, login=ANN, SessionExpiryInterval=600)
    assert device.one().payload == b"waited"
    broker.api("users/ann", "DELETE", login=ROOT)
    device.until_disconnected()
    assert broker.http("/api/v1/sessions/d", login=ROOT)[0] == broker.http("/api/v1/users/ann", login=ROOT)[0] == 404
    figures = metrics(broker)
    assert figures['lanemq_failed_logins_total{cause="disabled"}'] == 2
    assert figures['lanemq_connects_total{protocol="mqtt"}'] == 3


def test_a_disabled_role_gives_nothing_and_still_denies(broker):
    put(broker, "roles/r", send=["topic://a"], deny=["topic://b/secret"], admin=False, disabled=True)
    put_user(broker, "ann", roles=["r"], send=["topic://b/#"])
    ann = Mqtt(broker, login=ANN)
    assert [ann.answer(ann.offer(topic)).value for topic in ("a", "b/secret", "b/open")] == [0x87, 0x87, 0]


def test_a_disabled_role_adds_no_group(broker):
    put(broker, "roles/r", groups=["us"], disabled=True)
    put_user(broker, "ann", roles=["r"], send=["q"], groups=["eu"])
    assert "not allowed" in Tcp(broker, ANN).refusal("send", to="q", body="", group="us")


def test_what_waits_for_a_connected_client_is_tested_against_its_new_rights(broker):
    put_user(broker, "ann", receive=["topic://a", "topic://b"])
    device, root = Mqtt(broker, login=ANN, manual_ack=True, ReceiveMaximum=1).subscribe("a"), Mqtt(broker, login=ROOT)
    root.publish_all("a", [b"1", b"2", b"3"])
    first = device.one()
    device.answer(device.paho.unsubscribe("a")[1])
    put_user(broker, "ann", receive=["topic://b"])
    device.subscribe("b").paho.ack(first.mid, 1)
    root.publish("b")
    assert device.one().topic == "b"


@pytest.mark.parametrize(
    ("route", "keys", "status", "cause"),
    [
        ("users/root", {}, 409, "configuration file"),
        ("users/ann", {"roles": ["nobody"]}, 400, 'no role "nobody"'),
        ("users/ann", {"recieve": []}, 400, "did you mean receive?"),
        ("users/ann", {"send": "q"}, 400, "must be a list"),
        ("users/ann", {"password": "a", "password_hash": HASH}, 400, "keep one of the two"),
        ("users/ann", {"password_hash": "hunter2"}, 400, "is no hash"),
        ("users/ann", {"name": "bob"}, 400, "renamed"),
        ("users/a%0Ab", {}, 400, "control character"),
        ("roles/r", {"password": "hunter2"}, 400, "no such key"),
    ],
)
def test_a_mistake_is_refused_by_name(broker, route, keys, status, cause):
    answer = broker.http(f"/api/v1/{route}", "PUT", ROOT, body=keys)
    assert answer[0] == status and cause in answer[1]["error"] and "hunter2" not in answer[1]["error"]


def test_the_first_user_closes_an_open_broker_and_the_last_cannot_open_it_again(start):
    broker = start()
    stranger = Mqtt(broker)
    assert broker.http("/api/v1/users/ann", "PUT", body={"password": "pw"})[0] == 409
    broker.api("users/root", "PUT", {"password": "secret", "admin": True})
    stranger.until_disconnected()
    broker.crash_and_restart()
    Mqtt(broker, refused=True)
    assert [broker.http("/api/v1/users/root", "DELETE", login)[0] for login in (None, ROOT)] == [401, 409]


def test_the_file_wins_over_a_stored_user(broker):
    put_user(broker, "ann")
    broker.reload(ADMIN + user("ann", password="other"))
    Mqtt(broker, login=ANN, refused=True)
    assert 'the stored user "ann" is gone' in broker.log
    broker.reload(ADMIN)
    assert broker.http("/api/v1/users/ann", login=ROOT)[0] == 404


def test_a_backup_has_them(broker, start, tmp_path):
    put(broker, "roles/r", send=["topic://t"])
    put_user(broker, "ann", roles=["r"])
    lanemq("backup", tmp_path / "backup", *api_as_root(broker))
    (tmp_path / "copy").mkdir()
    lanemq("restore", tmp_path / "backup", cwd=tmp_path / "copy")
    Mqtt(start(ADMIN, tmp_path / "copy"), login=ANN).publish("t")


def test_every_node_of_a_cluster_knows_them_even_without_a_leader(plan):
    cluster = plan(ADMIN, login=ROOT).form()
    leader, follower, other = cluster.roles()
    put_user(follower, "ann", send=["topic://t"], monitor=True)
    Mqtt(other, login=ANN).publish("t")
    leader.kill()
    cluster.until_led(follower, other)
    Mqtt(follower, login=ANN).publish("t")
    other.kill()
    follower.crash_and_restart()
    assert metrics(follower, ANN)["lanemq_cluster_ready"] == 0


def test_the_commands_add_change_and_remove(broker):
    def run(*words, **options):
        return lanemq(*words, *api_as_root(broker), **options)

    run("roles", "add", "device", "--send", "topic://d/{user}", "--max-rate", "100")
    assert (
        run("users", "add", "ann", "--password", "--role", "device", input="pw\r\n").stdout == 'Added the user "ann".\n'
    )
    assert "exists already" in run("users", "add", "ann", check=False).stderr
    run("users", "set", "ann", "--receive", "topic://a", "--receive", "topic://b")
    Mqtt(broker, login=ANN).subscribe("b").publish("d/ann")
    run("users", "disable", "ann")
    Mqtt(broker, login=ANN, refused=True)
    run("users", "enable", "ann")
    run("users", "set", "ann", "--unset", "receive")
    shown = json.loads(run("users", "show", "ann").stdout)
    assert (shown["roles"], shown["has_password"], "receive" in shown) == (["device"], True, False)
    assert [line.split()[0] for line in run("users").stdout.splitlines()] == ["NAME", "ann", "root"]
    run("users", "remove", "ann")
    assert "ann" not in run("users").stdout and "device" in run("roles").stdout
