"""Roles, what {client} stands for, monitors, and the right to answer."""

import pytest
from harness import Amqp, Mqtt, Tcp, lanemq
from harness.amqp091 import Pika
from harness.pki import Ca, mutual_listener
from harness.stomp import Stomp, stomp_listener
from harness.users import ADMIN, ROOT, role, user
from proton import Message
from proton.utils import LinkDetached

DEVICE = role("device", send=["topic://devices/{user}/#"], receive=["topic://commands/{user}/#"])
BY_CLIENT = role("own", send=["topic://d/{client}/#"], receive=["topic://d/{client}/#", "topic://{client}/#"])
NOT_AUTHORIZED = 0x87


def code_of_publish(client, topic):
    return client.answer(client.offer(topic)).value


def test_a_user_has_all_that_its_roles_give_and_any_of_them_can_deny(start):
    audit = role("audit", receive=["topic://devices/#"], deny=["topic://devices/ann/secret"])
    broker = start(DEVICE + audit + user("ann", roles=["device", "audit"], send=["topic://own"]))
    ann = Mqtt(broker, login=("ann", "pw")).subscribe("devices/+/t").subscribe("commands/ann/#")
    topics = ["devices/ann/t", "own", "devices/bob/t", "devices/ann/secret"]
    assert [code_of_publish(ann, topic) for topic in topics] == [0, 0, NOT_AUTHORIZED, NOT_AUTHORIZED]


def test_a_default_role_covers_every_certificate_with_no_list_of_users(start, tmp_path):
    ca = Ca(tmp_path / "b", "dev-1", "dev-2")
    broker = start(mutual_listener('default_role = "device"') + DEVICE + ADMIN, tmp_path / "b")

    def connect(name, **options):
        return Mqtt(broker, "d", port=broker.port(4), certificate=ca[name], clean=False, **options)

    device = connect("dev-1", login=("ignored", ""), SessionExpiryInterval=600).subscribe("commands/dev-1/#")
    assert [code_of_publish(device, f"devices/dev-{n}/t") for n in (1, 2)] == [0, NOT_AUTHORIZED]
    device.close()
    broker.crash_and_restart()
    Mqtt(broker, login=ROOT).publish("commands/dev-1/x", b"waited")
    assert connect("dev-2", refused=True).code.value == NOT_AUTHORIZED
    assert connect("dev-1").one().payload == b"waited"
    Mqtt(broker, login=("dev-1", ""), refused=True)


def test_under_a_default_role_the_certificate_decides_and_cannot_name_an_operator(start, tmp_path):
    ca = Ca(tmp_path / "b", "dev-1", "root")
    listeners = mutual_listener('default_role = "device"') + mutual_listener("certificate_login = false")
    broker = start(listeners + DEVICE + ADMIN, tmp_path / "b")
    device = Mqtt(broker, port=broker.port(4), certificate=ca["dev-1"], login=ROOT)
    assert [code_of_publish(device, f"devices/dev-{n}/t") for n in (1, 2)] == [0, NOT_AUTHORIZED]
    for port in (broker.port(4), broker.port(5)):
        assert Mqtt(broker, port=port, certificate=ca["root"], refused=True).code.value == NOT_AUTHORIZED
    Mqtt(broker, port=broker.port(5), certificate=ca["dev-1"], login=ROOT).publish("devices/dev-2/t")


def test_an_exclusive_queue_does_not_open_the_topic_of_its_name(start):
    broker = start(user("ann", declare=["queue://*"], receive=["queue://*"]))
    Pika(broker, ("ann", "pw")).queue_declare("plant/valve", exclusive=True)
    assert code_of_publish(Mqtt(broker, login=("ann", "pw")), "plant/valve") == NOT_AUTHORIZED


@pytest.mark.parametrize("client", ["+", "#", "a/b", "$SYS", "$events"])
def test_a_client_id_with_a_wildcard_in_it_gains_nothing(start, client):
    broker = start(BY_CLIENT + user("ann", roles=["own"]) + ADMIN)
    ann, root = Mqtt(broker, client, login=("ann", "pw")), Mqtt(broker, login=ROOT)
    for topic in ["d/+/t", "d/#", "#", "d/a/b/t", "a/b/t", "$SYS/#", "$events/#"]:
        ann.try_subscribe(topic)
    assert {code_of_publish(ann, topic) for topic in ["d/a/t", "d/a/b/t", "d/x/t"]} == {NOT_AUTHORIZED}
    for topic in ["d/a/t", "d/a/b/t", "a/b/t", "x/t"]:
        root.publish(topic)
    Mqtt(broker, "newcomer", login=ROOT)
    ann.sync()
    assert ann.messages.empty()


def test_client_stands_for_the_client_id_and_no_protocol_gets_around_its_binding(start):
    broker = start(stomp_listener() + BY_CLIENT + user("ann", roles=["own"], client_id="ann-*"))
    ann = Mqtt(broker, "ann-1", login=("ann", "pw")).subscribe("d/ann-1/#")
    assert [code_of_publish(ann, f"d/ann-{n}/t") for n in (1, 2)] == [0, NOT_AUTHORIZED]
    Stomp(broker, login=("ann", "pw"), client_id="ann-2").send("/topic/d/ann-2/t", "")
    other = Stomp(broker, login=("ann", "pw"), client_id="bob-1")
    assert "not allowed" in other.refusal("SEND", {"destination": "/topic/d/bob-1/t"})
    assert "not allowed" in Tcp(broker, ("ann", "pw")).refusal("send", to="topic://d/ann-1/t", body="")


def test_a_subscription_to_more_than_its_user_may_read_gets_what_it_may(start):
    broker = start(user("ann", receive=["topic://flat/#"]) + ADMIN)
    root = Mqtt(broker, login=ROOT)
    for topic in ("cellar/kept", "flat/kept"):
        root.publish(topic, b"x", retain=True)
    device, app = Mqtt(broker, login=("ann", "pw")).subscribe("#"), Tcp(broker, ("ann", "pw")).subscribe("topic://#")
    for topic in ("cellar/1", "flat/1"):
        root.publish(topic)
    assert [message.topic for message in device.take(2)] == ["flat/kept", "flat/1"]
    assert app.one()["address"] == "topic://flat/1"
    assert {device.try_subscribe(topic).value for topic in ("cellar/#", "$share/g/#")} == {NOT_AUTHORIZED}


def test_a_monitor_reads_all_but_bodies_and_changes_nothing(start):
    broker = start(role("watch", monitor=True) + user("eye", roles=["watch"]) + ADMIN)
    eye, root = ("eye", "pw"), Tcp(broker, ROOT)
    Mqtt(broker, "d", login=ROOT, SessionExpiryInterval=60).subscribe("t").close()
    root.send("q", "private", properties={"card": "private"}, correlation_id="private")
    root.send("topic://t", "private", retain=True)
    [message] = broker.api("queues/q/messages", login=eye)["items"]
    assert message["body_bytes"] == 7
    for route in [
        "queues/q/messages",
        f"queues/q/messages/{message['id']}",
        "retained",
        "retained/t",
        "sessions/d/messages",
    ]:
        assert "private" in str(broker.api(route, login=ROOT)) and "private" not in str(broker.api(route, login=eye))
    assert [broker.http(path, login=eye)[0] for path in ("/", "/metrics", "/api/v1/users", "/api/v1/backup")] == [
        200,
        200,
        200,
        403,
    ]
    for path, operations in broker.api("openapi.json", login=eye)["paths"].items():
        for method in set(operations) - {"get"}:
            if not path.endswith(("/ack", "/release", "/retry", "/reject", "/login")):
                body = {"to": "q"} if path == "/api/v1/messages" else None
                route = path.replace("{name}", "q").replace("{id}", "1").replace("{", "").replace("}", "")
                assert broker.http(route, method.upper(), eye, body=body)[0] == 403, (method, path)


ASKER = user("asker", send=["queue://ask"], receive=["queue://$temp/*"], declare=["queue://amq.gen-*"])
SERVERS = user("server", receive=["queue://ask"]) + user("idle", send=["queue://ask"], receive=["queue://ask"])


@pytest.mark.parametrize("is_on_disk", [False, True])
def test_whoever_receives_a_request_may_answer_to_its_temporary_queue_and_to_no_other(start, is_on_disk):
    broker = start('limits.memory = "2MiB"\n' + ASKER + SERVERS)
    asker = Amqp(broker, login=("asker", "pw"))
    named, other = (asker.receiver(None, dynamic=True) for _ in range(2))
    named_address, other_address = (each.link.remote_source.address for each in (named, other))
    server, idle = Tcp(broker, ("server", "pw")), Tcp(broker, ("idle", "pw"))
    assert "not allowed" in server.refusal("send", to=named_address, body="early")

    # One that names another's queue in its own request gains nothing by receiving it.
    idle.send("ask", "forged", reply_to=other_address)
    body = "?" * (1_000_000 if is_on_disk else 1)
    asker.send("ask", body, reply_to=named_address, durable=is_on_disk)
    forged, request = server.subscribe("ask").take(2)
    Tcp(broker, ("server", "pw")).send(request["reply_to"], "answer")
    assert named.one().body == "answer"
    assert "not allowed" in server.refusal("send", to=forged["reply_to"], body="")
    assert "not allowed" in idle.refusal("send", to=named_address, body="")
    with pytest.raises(LinkDetached, match="unauthorized"):
        Amqp(broker, login=("server", "pw")).offer(other_address, [Message("")])


@pytest.mark.parametrize("is_direct", [False, True])
def test_rabbitmqs_two_ways_of_rpc_need_no_right_to_send(start, is_direct):
    broker = start(
        '[[queues]]\nname = "ask"\n'
        + ASKER.replace('"queue://$temp/*"', '"queue://$temp/*", "queue://amq.gen-*"')
        + SERVERS
    )
    asker, server = Pika(broker, ("asker", "pw")), Pika(broker, ("server", "pw")).confirming()
    replies = "amq.rabbitmq.reply-to" if is_direct else asker.queue_declare("", exclusive=True).method.queue
    asker.consume(replies, auto_ack=True)
    asker.publish("ask", "?", reply_to=replies)
    server.consume("ask")
    server.publish(server.one().properties.reply_to, "answer")
    assert asker.one().body == b"answer"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (user("ann", roles=["nobody"]), 'there is no role "nobody"'),
        (role("r", roles=["r"]), "there is no such key"),
        (role("r", password="x"), "there is no such key"),
        (role("r", max_rate=0), "from 1 to"),
        (
            role("r") + '[[listeners]]\nprotocol = "mqtt"\nbind = "127.0.0.1:0"\ndefault_role = "r"',
            "needs tls.client_ca",
        ),
    ],
)
def test_a_mistake_in_a_role_is_named(tmp_path, config, cause):
    (tmp_path / "bad.toml").write_text(config)
    assert cause in lanemq("check", "--config", tmp_path / "bad.toml", check=False).stderr
