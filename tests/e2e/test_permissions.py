"""Every forbidden action on every protocol, each refused in that protocol's own way."""

import pytest
from harness import Amqp, Mqtt, Tcp
from proton import ConnectionException, Message, symbol
from proton.reactor import Copy, DurableSubscription
from proton.utils import LinkDetached

USERS = """
[[users]]
name = "root"
password = "root-secret"
admin = true

[[users]]
name = "ann"
password = "ann-secret"
send = ["topic://devices/{user}/#", "queue://orders", "queue://open.*"]
receive = ["topic://commands/{user}/#", "queue://orders", "queue://open.*"]
deny = ["topic://commands/{user}/secret", "topic://devices/{user}/secret", "queue://open.not"]

[[users]]
name = "+"
password = "plus-secret"
send = ["topic://devices/{user}/#"]
receive = ["topic://commands/{user}/#", "queue://$temp/*"]

[[users]]
name = "eu"
password = "eu-secret"
send = ["queue://*"]
receive = ["queue://*", "topic://#"]
groups = ["eu-*"]
"""
ROOT, ANN, PLUS, EU = ("root", "root-secret"), ("ann", "ann-secret"), ("+", "plus-secret"), ("eu", "eu-secret")
UNAUTHORIZED = "amqp:unauthorized-access"

FORBIDDEN_SENDS = [
    (ANN, "queue://payroll", None),
    (ANN, "queue://orders.dlq", None),
    (ANN, "queue://open.not", None),
    (ANN, "topic://devices/bob/temp", None),
    (ANN, "topic://devices/ann/secret", None),
    (PLUS, "topic://devices/ann/temp", None),
    (EU, "queue://orders", "us-1"),
    (EU, "queue://orders", None),
    (ROOT, "topic://$SYS/forged", None),
]
FORBIDDEN_SOURCES = [
    (ANN, "queue://payroll"),
    (ANN, "queue://orders.dlq"),
    (ANN, "queue://open.not"),
    (ANN, "topic://devices/#"),
    (ANN, "topic://commands/bob/+"),
    (ANN, "topic://commands/ann/secret"),
    (ANN, "$share/s/commands/#"),
    (PLUS, "topic://commands/+/#"),
    (EU, "topic://$SYS/#"),
]


@pytest.fixture
def broker(start):
    return start(USERS)


def in_mqtt(address):
    return address.replace("queue://", "$queue/").replace("topic://", "")


def link_refusal(client, create, *arguments, **options):
    """The condition with which the broker refuses a link."""
    with pytest.raises(LinkDetached) as refusal:
        _link = getattr(client.connection.container, f"create_{create}")(client.connection.conn, *arguments, **options)
        client.sync()
    return refusal.value.condition


@pytest.mark.parametrize(("login", "address", "group"), FORBIDDEN_SENDS)
def test_a_forbidden_send(broker, login, address, group):
    witness, topic = Tcp(broker, ROOT).subscribe(address), in_mqtt(address)
    user = {"UserProperty": [("group-id", group)]} if group else {}

    assert "not allowed" in Tcp(broker, login).refusal("send", to=address, group=group)
    amqp = Amqp(broker, login=login)
    assert amqp.refusal(None, "relayed", address=address, group_id=group).name == UNAUTHORIZED
    if login == EU:
        assert amqp.refusal(address, "", group_id=group).name == UNAUTHORIZED
    else:
        assert link_refusal(amqp, "sender", address) == UNAUTHORIZED
    new = Mqtt(broker, login=login)
    # Paho overlooks the 0x87 in a PUBREC and goes on, so at QoS 2 it is the PUBCOMP that tells it.
    for qos, code in [(0, 0), (1, 0x87), (2, 0x92)]:
        assert new.answer(new.offer(topic, qos=qos, retain=True, **user)).value == code
    for qos in (0, 1):
        old = Mqtt(broker, login=login, version=3)
        old.offer(topic, qos=qos)
        old.until_disconnected()
    for version in (3, 5):
        will = {"topic": topic, "payload": "will", "properties": user}
        assert Mqtt(broker, login=login, version=version, will=will, refused=True).code.value == 0x87

    witness.subscribe("last").send("last", "only this")
    assert witness.one()["body"] == "only this"


@pytest.mark.parametrize(("login", "source"), FORBIDDEN_SOURCES)
def test_a_forbidden_source(broker, login, source):
    assert "not allowed" in Tcp(broker, login).refusal("subscribe", **{"from": source})
    amqp = Amqp(broker, login=login)
    for name, options in [("plain", None), ("browser", Copy()), ("durable", DurableSubscription())]:
        assert link_refusal(amqp, "receiver", source, name=name, options=options) == UNAUTHORIZED
    assert Mqtt(broker, login=login).try_subscribe(in_mqtt(source)).value == 0x87
    assert Mqtt(broker, login=login, version=3).try_subscribe(in_mqtt(source)).value == 0x80


@pytest.mark.parametrize("login", [None, ("ann", "wrong"), ("nobody", "ann-secret")])
def test_a_stranger_gets_in_nowhere(broker, login):
    with pytest.raises(ConnectionException, match="unauthorized"):
        Amqp(broker, login=login)
    for version in (3, 5):
        assert Mqtt(broker, login=login, version=version, refused=True).code.value == (0x86 if login else 0x87)
    assert "auth" in Tcp(broker).refusal("send", to="orders")
    if login:
        assert "wrong user or password" in Tcp(broker).refusal("auth", user=login[0], password=login[1])
    assert broker.http("/api/v1/queues/orders", login=login)[0] == 401
    assert broker.http("/healthz")[0] == broker.http("/readyz")[0] == 200
    assert "secret" not in broker.log


def test_the_api_is_for_admins_from_its_own_origin(broker, start):
    Tcp(broker, ANN).send("orders", "")
    assert [broker.http("/api/v1/queues/orders", login=login)[0] for login in (ANN, ROOT)] == [403, 200]
    assert broker.http("/api/v1/queues/orders", login=ROOT, headers={"Origin": "http://example.org"})[0] == 403
    assert start().http("/api/v1/queues/orders", headers={"Host": "example.org"})[0] == 403


def test_deny_wins_under_a_wildcard_and_over_retained_messages(broker):
    root = Mqtt(broker, login=ROOT)
    root.publish("commands/ann/secret", "retained", retain=True)
    mqtt = Mqtt(broker, login=ANN).subscribe("commands/ann/#")
    share = Mqtt(broker, login=ANN).subscribe("$share/s/commands/ann/#")
    tcp, amqp = Tcp(broker, ANN).subscribe("topic://commands/ann/+"), Amqp(broker, login=ANN)
    links = [amqp.receiver("topic://commands/ann/#", options=options) for options in (None, DurableSubscription())]
    root.publish("commands/ann/secret", "hidden")
    root.publish("commands/ann/open", "seen")
    assert {mqtt.one().payload, share.one().payload, *(link.one().body for link in links)} == {b"seen"}
    assert tcp.one()["body"] == "seen"


def test_a_group_list_hides_other_lanes_from_consumers_and_browsers(broker):
    Tcp(broker, ROOT).send_all("orders", [{"body": str(group), "group": group} for group in ("us-1", None, "eu-1")])
    client = Amqp(broker.crash_and_restart(), login=EU)
    assert [one.body for one in client.receiver("orders", options=Copy()).drain()] == ["eu-1"]
    [taken] = client.receiver("orders").drain()
    assert (taken.body, taken.annotation("x-opt-user")) == ("eu-1", "root")


def test_a_temporary_queue_needs_a_right_and_is_its_makers_own(broker):
    assert link_refusal(Amqp(broker, login=ANN), "receiver", dynamic=True) == UNAUTHORIZED
    own = Amqp(broker, login=PLUS).receiver(None, dynamic=True)
    address = own.link.remote_source.address
    assert link_refusal(Amqp(broker, login=EU), "receiver", address) == UNAUTHORIZED
    assert link_refusal(Amqp(broker, login=ANN), "sender", address) == UNAUTHORIZED
    Amqp(broker, login=ROOT).send_all(address, [Message("answer", annotations={symbol("x-opt-user"): "forged"})])
    assert own.one().annotation("x-opt-user") == "root"


def test_nobody_takes_over_another_users_session_or_subscription(broker):
    Mqtt(broker, "device", login=ANN, version=3, clean=False).subscribe("commands/ann/#").close()
    owner = Amqp(broker, login=ANN, container_id="app")
    owner.receiver("topic://commands/ann/#", "S", DurableSubscription())
    Mqtt(broker, login=ROOT).publish("commands/ann/x", "kept")
    broker.crash_and_restart()

    for clean in (False, True):
        assert Mqtt(broker, "device", login=ROOT, clean=clean, refused=True).code.value == 0x87
    for source in ("topic://commands/ann/#", "topic://other"):
        thief = Amqp(broker, login=ROOT, container_id="app")
        assert link_refusal(thief, "receiver", source, name="S", options=DurableSubscription()) == UNAUTHORIZED
    assert Mqtt(broker, "device", login=ANN, version=3, clean=False).one().payload == b"kept"
    owner = Amqp(broker, login=ANN, container_id="app")
    assert owner.receiver("topic://commands/ann/#", "S", DurableSubscription()).one().body == b"kept"


def test_nameless_clients_and_raw_listeners_act_as_their_users(start):
    anonymous = '[auth]\nanonymous = true\n[[users]]\nname = "anonymous"\nsend = ["queue://open.in"]'
    raw = '[[listeners]]\nprotocol = "tcp"\nbind = "127.0.0.1:0"\nto = "{}"\nuser = "ann"\n'
    broker = start(f"{raw.format('orders')}{raw.format('payroll')}{USERS}{anonymous}")
    Tcp(broker).send("open.in", "")
    assert "not allowed" in Tcp(broker).refusal("send", to="orders")
    for listener in (4, 5):
        broker.connect(listener).sendall(b"line\n")
    assert Amqp(broker, login=ROOT).receiver("orders").one().annotation("x-opt-user") == "ann"
    broker.until_logged('not allowed: sending to \\"payroll\\"')


def test_revoked_rights_end_at_once_and_the_rest_go_on(broker):
    Mqtt(broker, "away", login=ANN, version=3, clean=False).subscribe("commands/ann/#").close()
    root = Mqtt(broker, login=ROOT)
    root.publish("commands/ann/x", "queued before")
    mqtt, tcp, amqp, eu = Mqtt(broker, login=ANN), Tcp(broker, ANN), Amqp(broker, login=ANN), Tcp(broker, EU)
    mqtt.subscribe("commands/ann/x"), tcp.subscribe("orders"), amqp.receiver("orders")
    narrowed = USERS.replace('"topic://commands/{user}/#", "queue://orders"', '"topic://commands/{user}/y"')
    broker.reload(narrowed.replace("eu-secret", "changed") + '[[topics]]\nmatch = "#"\npriority = 8')

    assert mqtt.until_disconnected().value == 0x87 and "lost a right" in tcp.error() and "changed" in eu.error()
    with pytest.raises(ConnectionException, match=UNAUTHORIZED):
        amqp.sync()
    watcher = Tcp(broker, ROOT).subscribe("topic://commands/#")
    root.publish("commands/ann/x", "sent after")
    root.publish("commands/ann/y", "still allowed")
    assert Mqtt(broker, "away", login=ANN, version=3, clean=False).one().payload == b"still allowed"
    assert watcher.one()["priority"] == 8


def test_a_bad_new_file_keeps_the_old_users(broker):
    client = Tcp(broker, ANN)
    broker.reload(USERS.replace("receive", "recieve"))
    assert "did you mean receive?" in broker.log
    client.send("orders", "")
    Tcp(broker, ANN).subscribe("orders")
