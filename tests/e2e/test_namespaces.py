"""Namespaces on one node: what is apart, who lands where, and how they are run."""

import json
import re

import pika
import pytest
from harness import Amqp, Mqtt, Tcp, lanemq, until
from harness.amqp091 import Pika
from harness.bridges import bridge
from harness.cluster import namespaces
from harness.stomp import Stomp, stomp_listener
from proton import ProtonException
from proton.utils import BlockingConnection

TWO = namespaces("shop", "plant")
EVERYTHING = 'send = ["queue://*", "topic://#"]\nreceive = ["queue://*", "topic://#"]\n'
USERS = f"""{TWO}{stomp_listener()}
[[roles]]
name = "plant-reader"
namespace = "plant"
receive = ["queue://*"]
[[users]]
name = "root"
password = "root"
admin = true
[[users]]
name = "owner"
password = "owner"
namespace = "shop"
admin = true
[[users]]
name = "clerk"
password = "clerk"
namespace = "shop"
roles = ["plant-reader"]
{EVERYTHING}
[[users]]
name = "robot"
password = "robot"
namespace = "plant"
{EVERYTHING}
[[users]]
name = "plain"
password = "plain"
{EVERYTHING}
"""
ROOT, OWNER, CLERK, ROBOT, PLAIN = ((name, name) for name in ("root", "owner", "clerk", "robot", "plain"))


def amqp_in(broker, name, **options):
    def connect(url, patience, sni, **more):
        return BlockingConnection(url, patience, virtual_host=f"vhost:{name}", **more)

    return Amqp(broker, connect=connect, **options)


def bodies_in(broker, namespace, queue="q", login=ROOT):
    status, page = broker.http(f"/api/v1/queues/{queue}/messages?namespace={namespace}", login=login)
    return [each["body"] for each in page["items"]] if status == 200 else status


def api_of(broker, login):
    return broker.api_url.replace("//", f"//{':'.join(login)}@")


def test_queues_topics_exchanges_sessions_and_retained_messages_are_apart_also_after_a_crash(start):
    broker = start(USERS)
    for login in (CLERK, ROBOT):
        Tcp(broker, login).send("q", login[0])
        Mqtt(broker, "same-id", clean=False, login=login, SessionExpiryInterval=3600).subscribe("t").close()
    for login in (CLERK, ROBOT):
        Mqtt(broker, login=login).publish("t", login[0], retain=True)
    Pika(broker, OWNER).exchange_declare("only-here", "fanout", durable=True)

    broker.crash_and_restart()
    assert [bodies_in(broker, name) for name in ("shop", "plant", "default")] == [["clerk"], ["robot"], 404]
    devices = [Mqtt(broker, "same-id", clean=False, login=each, SessionExpiryInterval=3600) for each in (CLERK, ROBOT)]
    assert [device.one().payload for device in devices] == [b"clerk", b"robot"]
    assert Mqtt(broker, login=ROBOT).subscribe("t").one().payload == b"robot"
    devices.append(Mqtt(broker, login=PLAIN).subscribe("t"))
    for device in devices:
        device.sync()
        assert device.messages.empty()
    exchanges = [str(broker.api(f"exchanges?namespace={name}", login=ROOT)) for name in ("shop", "plant")]
    assert ["only-here" in listed for listed in exchanges] == [True, False]


def test_a_client_names_its_namespace_in_each_protocol_that_can(start):
    broker = start(TWO + stomp_listener())
    amqp_in(broker, "shop").send("q", "1.0")
    Pika(broker, virtual_host="shop").confirming().publish("q", "0-9-1", content_type="text/plain")
    Stomp(broker, vhost="/shop").send("/queue/q", "with a slash")
    Stomp(broker, vhost="shop").send("/queue/q", "stomp")
    Stomp(broker, vhost="mq.example").send("/queue/q", "only a host")
    lanemq("send", "q", "command", "--namespace", "shop", "--url", broker.url("amqp"))
    broker.api("messages?namespace=shop", "POST", {"to": "q", "body": "http"})
    assert bodies_in(broker, "shop", login=None)[-4:] == ["with a slash", "stomp", "command", "http"]
    assert bodies_in(broker, "shop", login=None)[0] == "1.0" and bodies_in(broker, "default", login=None) == [
        "only a host"
    ]
    for url, flags in [("mqtt", ["--namespace", "shop"]), ("mqtt", []), ("amqp", ["--namespace", "plant"])]:
        assert "namespace" in lanemq("send", "q", "x", "--url", broker.url(url) + "/shop", *flags, check=False).stderr
    listed = lanemq("queues", "--namespace", "shop", "--json", "--api", broker.api_url).stdout
    assert [each["name"] for each in json.loads(listed)["items"]] == ["q"]


@pytest.mark.parametrize("name", ["shop", "default", "missing"])
def test_a_namespace_without_rights_is_refused_as_one_that_does_not_exist(start, name):
    broker, cause = start(USERS), "no such namespace, or the user has no rights in it"
    with pytest.raises(ProtonException, match=cause):
        amqp_in(broker, name, login=ROBOT).send("q", "x")
    with pytest.raises(pika.exceptions.AMQPConnectionError, match=f"530.*vhost '{name}'.*{cause}"):
        Pika(broker, ROBOT, virtual_host=name)
    assert cause in Stomp(broker, login=ROBOT, vhost=f"/{name}", refused=True).error()
    status, answer = broker.http(f"/api/v1/messages?namespace={name}", "POST", ROBOT, body={"to": "q", "body": "x"})
    assert (status, answer["error"]) == (403, f'there is no namespace "{name}", or the user has no rights in it')
    assert broker.http(f"/api/v1/queues?namespace={name}")[0] == 401


def test_a_role_gives_its_rights_in_its_own_namespace_and_no_others(start):
    broker = start(USERS)
    Tcp(broker, ROBOT).send("q", "from the plant")
    clerk = amqp_in(broker, "plant", login=CLERK)
    assert clerk.receiver("q").one().body == "from the plant"
    with pytest.raises(ProtonException, match="unauthorized"):
        clerk.send("q", "x")
    assert broker.api("namespaces", login=CLERK)["items"] == [
        {"name": "plant", "home": False},
        {"name": "shop", "home": True},
    ]


def test_a_users_restrictions_follow_it_and_a_full_home_does_not_hold_it_back(start):
    broker = start(
        USERS.replace(
            'roles = ["plant-reader"]', 'roles = ["plant-reader"]\nmax_connections = 1\ndeny = ["queue://secret"]'
        )
    )
    Tcp(broker, CLERK).subscribe("q")
    clerk = amqp_in(broker, "plant", login=CLERK)
    with pytest.raises(ProtonException, match="unauthorized"):
        clerk.receiver("secret")
    with pytest.raises(pika.exceptions.AMQPConnectionError, match="max_connections is 1"):
        Pika(broker, CLERK, virtual_host="plant")


def test_a_client_that_could_name_a_namespace_and_does_not_lands_at_home(start):
    broker = start(USERS)
    Amqp(broker, login=ROBOT).send("q", "1.0")
    Stomp(broker, "1.0", login=ROBOT).send("/queue/q", "stomp")
    assert Pika(broker, ROBOT).drain("q") == ["1.0", "stomp"] and bodies_in(broker, "plant") == []
    with pytest.raises(ProtonException, match="no such namespace"):
        amqp_in(start(), "shop").send("q", "x")


def test_a_listeners_namespace_takes_those_whose_user_has_none(start):
    broker = start(USERS, namespace="plant")
    for login in (PLAIN, CLERK):
        Tcp(broker, login).send("q", login[0])
    assert (bodies_in(broker, "plant"), bodies_in(broker, "shop")) == (["plain"], ["clerk"])


def test_an_admin_of_a_namespace_manages_that_and_nothing_else(start, tmp_path):
    broker = start(USERS)
    Tcp(broker, CLERK).send("q", "x")
    Tcp(broker, PLAIN).send("secret", "x")
    assert [each["name"] for each in broker.api("queues", login=OWNER)["items"]] == ["q"]
    metrics = broker.http("/metrics", login=OWNER)[1]
    assert re.search(r'lanemq_queue_ready\{.*lanemq_namespace="shop".*\} 1', metrics) and "secret" not in metrics
    for method, route in [
        ("GET", "users"),
        ("PUT", "users/spy"),
        ("PUT", "roles/spy"),
        ("POST", "reload"),
        ("GET", "cluster"),
        ("GET", "backup?namespace=default"),
        ("GET", "queues?namespace=plant"),
    ]:
        assert broker.http(f"/api/v1/{route}", method, OWNER)[0] == 403, route
    assert broker.http("/api/v1/users?namespace=shop", login=OWNER)[0] == 400
    lanemq("backup", tmp_path / "own", "--api", api_of(broker, OWNER))
    assert b"secret" not in (tmp_path / "own").read_bytes()
    of_all = broker.http("/metrics", login=ROOT)[1]
    assert 'lanemq_queue_ready{queue="secret"} 1' in of_all and of_all.count("# TYPE lanemq_queue_ready ") == 1
    assert 'lanemq_messages{lanemq_namespace="shop"} 1' in of_all


def test_a_change_to_a_stored_user_or_role_reaches_its_namespace_at_once(start):
    broker, api = (broker := start(USERS)), ["--api", api_of(broker, ROOT)]
    lanemq("roles", "add", "sensor", "--receive", "topic://t", *api)
    lanemq("users", "add", "new", "--namespace", "plant", "--role", "sensor", "--password", *api, input="new\n")
    device = Mqtt(broker, "device", clean=False, login=("new", "new"), SessionExpiryInterval=3600).subscribe("t")
    Mqtt(broker, login=ROBOT).publish("t", "x")
    assert device.one().payload == b"x"
    broker.api("roles/sensor", "PUT", {}, ROOT)
    assert broker.api("overview?namespace=plant", login=ROOT)["sessions"] == 2
    until(lambda: device.ending)

    moved = Tcp(broker, ("new", "new"))
    lanemq("users", "set", "new", "--namespace", "shop", *api)
    assert "no rights in it" in moved.error()
    broker.api("users/new", "DELETE", login=ROOT)
    assert broker.http("/api/v1/sessions/device?namespace=plant", login=ROOT)[0] == 404
    assert 'no namespace "shpo"' in broker.http("/api/v1/users/x", "PUT", ROOT, body={"namespace": "shpo"})[1]["error"]


def test_the_first_stored_user_shuts_nameless_clients_out_of_every_namespace(start):
    broker = start(TWO, namespace="shop")
    nameless = Tcp(broker).subscribe("q")
    first = {"password": "root", "admin": True}
    assert broker.http("/api/v1/users/root", "PUT", body={**first, "namespace": "shop"})[0] == 409
    broker.api("users/root", "PUT", first)
    assert "anonymous" in nameless.error()
    assert "anonymous" in Tcp(broker.crash_and_restart()).refusal("send", to="q", body="x")


def test_each_has_its_own_limits_queues_rules_and_bridges(start):
    far = start(TWO)
    broker = start(f"""
[[namespaces]]
name = "small"
limits = {{ connections = 2, message_size = "1KiB", queues = 2 }}
[[topics]]
namespace = "small"
match = "t/{{device}}"
group = "{{device}}"
[[queues]]
namespace = "small"
name = "q"
topics = ["t/#"]
[[queues]]
name = "q"
{bridge(far.url("amqp") + "/plant", "out", "out", "q")}namespace = "small"
""")
    first, second = amqp_in(broker, "small"), amqp_in(broker, "small")
    with pytest.raises(ProtonException, match="limits.connections is 2"):
        amqp_in(broker, "small").send("q", "x")
    first.send("topic://t/7", "x")
    first.send("out", "over the bridge")
    assert second.receiver("q").one().message.group_id == "7" and broker.queue("q")["ready"] == 0
    until(lambda: bodies_in(far, "plant", login=None) == ["over the bridge"])
    assert [len(broker.api(f"bridges?namespace={name}")["items"]) for name in ("small", "default")] == [1, 0]
    for to, body, limit in [("q", "x" * 2000, "message_size"), ("third", "x", "limits.queues")]:
        assert (
            limit in broker.http("/api/v1/messages?namespace=small", "POST", body={"to": to, "body": body})[1]["error"]
        )
        broker.api("messages", "POST", {"to": to, "body": body})


def test_a_reload_adds_and_removes_namespaces_and_keeps_their_data(start):
    broker = start()
    Tcp(broker).send("q", "from before")
    broker.reload(namespaces("shop"))
    assert 'added namespace "shop"' in broker.log and bodies_in(broker, "default", login=None) == ["from before"]
    client = amqp_in(broker, "shop")
    client.send("q", "kept")
    broker.reload("")
    with pytest.raises(ProtonException, match="stopping"):
        client.wait(lambda: False)
    assert bodies_in(broker, "shop", login=None) == 403 and "its data stays" in broker.log
    broker.reload(namespaces("shop"))
    assert bodies_in(broker, "shop", login=None) == ["kept"]


def test_one_backup_has_all_namespaces_and_a_cut_one_restores_nothing(start, tmp_path):
    broker, file = start(USERS), tmp_path / "all"
    for login in (CLERK, ROBOT, PLAIN):
        Tcp(broker, login).send("q", login[0])
    assert broker.http("/api/v1/backup", login=ROOT)[0] == 400
    lanemq("backup", file, "--api", api_of(broker, ROOT))
    lanemq("backup", tmp_path / "one", "--namespace", "shop", "--api", api_of(broker, ROOT))

    lanemq("restore", file, "--data-dir", tmp_path / "whole/lanemq-data")
    lanemq("restore", tmp_path / "one", "--namespace", "plant", "--data-dir", tmp_path / "moved/lanemq-data")
    lanemq("restore", tmp_path / "one", "--data-dir", tmp_path / "own")
    assert (tmp_path / "own/namespaces/shop/shard-0").exists() and not (tmp_path / "own/shard-0").exists()
    whole, moved = start(USERS, tmp_path / "whole"), start(USERS, tmp_path / "moved")
    assert [bodies_in(whole, name) for name in ("shop", "plant", "default")] == [["clerk"], ["robot"], ["plain"]]
    assert [bodies_in(moved, name) for name in ("shop", "plant")] == [404, ["clerk"]]
    for cut in (4, 30):
        (tmp_path / "cut").write_bytes(file.read_bytes()[:-cut])
        refused = lanemq("restore", tmp_path / "cut", "--data-dir", tmp_path / "none", check=False)
        assert "cut short" in refused.stderr and not (tmp_path / "none/shard-0").exists()


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (namespaces("a", "A"), "has this name already"),
        (namespaces("Default"), "is always there"),
        (namespaces("../a"), "a name is a letter or digit"),
        (namespaces("a") + "limits.disk_free = 0", "the same for all namespaces"),
        (namespaces("a") + 'limits.message_size = "200MiB"', "more than the broker takes"),
        ('[[queues]]\nname = "q"\nnamespace = "b"', 'line 3: queues[0].namespace: there is no namespace "b"'),
        ('[[users]]\nname = "u"\nnamespace = "b"', 'users[0].namespace: there is no namespace "b"'),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, config, cause):
    (tmp_path / "lanemq.toml").write_text(config)
    assert cause in lanemq("check", "--config", tmp_path / "lanemq.toml", check=False).stderr


def test_a_hundred_namespaces_each_keep_their_own(start):
    names = [f"n{number}" for number in range(100)]
    broker = start(namespaces(*names))
    for name in names:
        broker.api(f"messages?namespace={name}", "POST", {"to": "q", "body": name})
    broker.crash_and_restart()
    assert [bodies_in(broker, name, login=None) for name in names] == [[name] for name in names]
