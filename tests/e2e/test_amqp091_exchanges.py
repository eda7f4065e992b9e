"""Exchanges and bindings: from clients, from the file and through the API."""

import pika
import pytest
from harness import Amqp, Mqtt, Tcp, lanemq, until
from harness.amqp091 import Pika


def bound(client, exchange, key="", arguments=None):
    queue = client.queue_declare("", exclusive=True).method.queue
    client.queue_bind(queue, exchange, key, arguments)
    return queue


def test_publish_and_subscribe_routing_and_topics(broker):
    client = Pika(broker)
    wanted = {
        ("fanout", "ignored"): ["a", "a.b", "a.x.y.b", "b"],
        ("direct", "a.b"): ["a.b"],
        ("topic", "a.#.b"): ["a.b", "a.x.y.b"],
        ("topic", "*"): ["a", "b"],
    }
    for kind in ["fanout", "direct", "topic"]:
        client.exchange_declare(kind, kind)
    queues = {binding: bound(client, *binding) for binding in wanted}
    for exchange in ["fanout", "direct", "topic"]:
        for key in wanted["fanout", "ignored"]:
            client.publish(key, key, exchange)
    assert {binding: client.drain(queue) for binding, queue in queues.items()} == wanted


def test_a_headers_exchange_routes_the_messages_of_any_protocol(broker):
    client = Pika(broker)
    both, either = (bound(client, "amq.match", "", {"x-match": match, "a": 1, "b": "x"}) for match in ["all", "any"])
    client.confirming().publish("", "a", "amq.match", headers={"a": 1})
    Tcp(broker).send("/exchanges/amq.match", "ab", properties={"a": 1, "b": "x"})
    assert (client.drain(both), client.drain(either)) == (["ab"], ["a", "ab"])


def test_durable_exchanges_queues_and_bindings_survive_a_crash_and_others_do_not(broker):
    client = Pika(broker).declare("rest").declare("orders", max_priority=5).declare("transient", durable=False)
    client.exchange_declare("unmatched", "fanout", durable=True)
    client.exchange_declare(
        "inner", "direct", durable=True, internal=True, arguments={"alternate-exchange": "unmatched"}
    )
    client.exchange_declare("outer", "topic", durable=True)
    client.exchange_declare("transient")
    client.exchange_bind("inner", "outer", "#")
    for queue, exchange, key in [
        ("rest", "unmatched", ""),
        ("orders", "inner", "order"),
        ("orders", "inner", "undone"),
    ]:
        client.queue_bind(queue, exchange, key)
    client.queue_unbind("orders", "inner", "undone")

    client = Pika(broker.crash_and_restart())
    for key, priority in [("order", 1), ("undone", 1), ("order", 5)]:
        client.publish(key, f"{key} {priority}", "outer", priority=priority)
    assert (client.drain("orders"), client.drain("rest")) == (["order 5", "order 1"], ["undone 1"])
    assert client.refusal(lambda: client.count("transient"))[0] == 404
    assert client.refusal(lambda: client.exchange_declare("transient", passive=True))[0] == 404
    assert client.refusal(lambda: client.declare("orders"))[0] == 406


def test_a_message_for_many_queues_is_taken_by_all_or_by_none(broker):
    client = Pika(broker).declare("open").declare("full", max_length=1, overflow="reject-publish").confirming()
    for queue in ["open", "full"]:
        client.queue_bind(queue, "amq.fanout")
    client.publish("", "a", "amq.fanout")
    with pytest.raises(pika.exceptions.NackError):
        client.publish("", "b", "amq.fanout")
    assert client.drain("open") == client.drain("full") == ["a"]


def test_a_mandatory_message_without_a_queue_comes_back_and_makes_none(broker):
    with pytest.raises(pika.exceptions.UnroutableError) as returned:
        Pika(broker).confirming().publish("missing", "back", mandatory=True)
    [message] = returned.value.messages
    assert (message.method.reply_code, message.method.routing_key, message.body) == (312, "missing", b"back")
    assert broker.items("queues") == []


def test_amq_topic_is_the_topic_space_of_devices(broker):
    client, device = Pika(broker), Mqtt(broker).subscribe("plant/+/command")
    client.consume(bound(client, "amq.topic", "#.temp"))
    device.publish("plant/7/temp", "21", ResponseTopic="plant/7/command", CorrelationData=b"c")
    request = client.one()
    assert (request.method.exchange, request.method.routing_key, request.body) == ("amq.topic", "plant.7.temp", b"21")
    client.publish("plant.8.command", "stop", "amq.topic")
    client.publish(request.properties.reply_to, "thanks", correlation_id=request.properties.correlation_id)
    assert [(each.topic, each.payload) for each in device.take(2)] == [
        ("plant/8/command", b"stop"),
        ("plant/7/command", b"thanks"),
    ]


@pytest.mark.parametrize(
    ("binding", "key"), [("img.*", "img.image/png"), ("*", "a/b"), ("c++", "c++"), ("#", ""), ("", "")]
)
def test_amq_topic_takes_any_key(broker, binding, key):
    client = Pika(broker)
    client.consume(bound(client, "amq.topic", binding)).publish(key, exchange="amq.topic")
    assert client.one().method.routing_key == key


def test_amqp_1_0_reaches_an_exchange(broker):
    client, sender = Pika(broker), Amqp(broker)
    client.exchange_declare("a/b", "direct")
    client.consume(bound(client, "a/b", "k 1"))
    sender.send("/exchanges/a%2Fb/k%201", "hello")
    message = client.one()
    assert (message.method.exchange, message.method.routing_key, message.body) == ("a/b", "k 1", b"hello")
    assert broker.http("/api/v1/messages", "POST", body={"to": "/exchanges/missing/k"})[0] == 404


@pytest.mark.parametrize("direct", [False, True], ids=["own-queue", "direct-reply-to"])
def test_a_request_gets_its_reply(broker, direct):
    server, client = Pika(broker).declare("rpc").consume("rpc"), Pika(broker)
    replies = "amq.rabbitmq.reply-to" if direct else client.queue_declare("", exclusive=True).method.queue
    client.consume(replies, auto_ack=True).publish("rpc", "2", reply_to=replies, correlation_id="c")
    asked = server.one().properties
    assert not direct or server.count(asked.reply_to) == 0
    server.publish(asked.reply_to, "4", correlation_id=asked.correlation_id)
    reply = client.one()
    assert (reply.body, reply.properties.correlation_id, reply.method.routing_key) == (b"4", "c", asked.reply_to)
    client.close()
    until(lambda: not broker.queue(replies) and len(broker.items("queues")) == 1)
    assert server.refusal(lambda: server.count(asked.reply_to))[0] == 404


FILE = """
exchanges = [{ name = "orders", type = "Headers" }]
bindings = [
  { exchange = "orders", queue = "eu", arguments = { region = "eu" } },
  { exchange = "amq.direct", queue = "old", key = "old" },
]
[[queues]]
name = "eu"
max_length = 1
when_full = "drop-oldest"
dead_letter_exchange = "amq.direct"
dead_letter_routing_key = "old"
[[queues]]
name = "old"
"""


def test_the_file_declares_them_and_only_the_file_changes_them(start):
    broker = start(FILE)
    client = Pika(broker)
    client.exchange_declare("orders", "headers", durable=True)
    for body, region in [("1", "eu"), ("2", "us"), ("3", "eu")]:
        client.publish("", body, "orders", headers={"region": region})
    assert (client.consume("old").one().body, client.drain("eu")) == (b"1", ["3"])
    assert "configuration file" in client.refusal(lambda: client.exchange_delete("orders"))[1]
    assert {broker.http(f"/api/v1/bindings/{each['id']}", "DELETE")[0] for each in broker.items("bindings")} == {409}


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('exchanges = [{ name = "amq.mine" }]', "the broker's own"),
        ('bindings = [{ exchange = "e", queue = "q" }]', 'no exchange "e"'),
        ('bindings = [{ exchange = "amq.direct", queue = "q" }]', 'no queue "q"'),
        ('bindings = [{ exchange = "amq.direct", to_exchange = "amq.topic" }]', "into amq.topic"),
        (
            'bindings = [{ exchange = "amq.match", to_exchange = "amq.direct", arguments = { x-match = "some" } }]',
            "x-match",
        ),
        ('queues = [{ name = "q", dead_letter_routing_key = "k" }]', "needs dead_letter_exchange"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, config, cause):
    (tmp_path / "lanemq.toml").write_text(config)
    assert cause in lanemq("check", "--config", tmp_path / "lanemq.toml", check=False).stderr


def test_the_api_declares_binds_lists_and_deletes(broker):
    broker.api("queues/q", "PUT")
    assert [
        broker.http("/api/v1/exchanges/e", "PUT", body={"type": kind})[0] for kind in ["topic", "topic", "direct", "x"]
    ] == [201, 200, 409, 400]
    binding = broker.post("bindings", exchange="e", queue="q", key="a.*")
    assert broker.crash_and_restart().items("bindings") == [binding]
    assert [(each["type"], each["bindings"]) for each in broker.items("exchanges") if not each["fixed"]] == [
        ("topic", 1)
    ]
    Tcp(broker).send("/exchanges/e/a.b", "")
    broker.api(f"bindings/{binding['id']}", "DELETE")
    Tcp(broker).send("/exchanges/e/a.b", "")
    assert broker.queue("q")["ready"] == 1
    assert [broker.http("/api/v1/exchanges/e", "DELETE")[0] for _ in range(2)] == [200, 404]


def test_exchanges_and_bindings_have_limits(start):
    client = Pika(start("[limits]\nexchanges = 1\nbindings = 1"))
    client.exchange_declare("e")
    assert "limits.exchanges" in client.refusal(lambda: client.exchange_declare("f"))[1]
    bound(client, "e")
    assert "limits.bindings" in client.refusal(lambda: bound(client, "e"))[1]


USERS = """
queues = [{ name = "secret" }]
exchanges = [{ name = "other" }]
[[users]]
name = "ann"
password = "ann"
declare = ["queue://ann.*", "exchange://ann.*"]
send = ["exchange://ann.*"]
receive = ["queue://ann.*", "exchange://ann.*", "topic://plant/#"]
"""


DENIED = """
[[users]]
name = "root"
password = "root"
admin = true
[[users]]
name = "ann"
password = "ann"
declare = ["queue://ann.*"]
send = ["queue://*"]
receive = ["queue://ann.*", "topic://a/#", "topic://$temp/+"]
deny = ["topic://a/secret", "queue://payroll"]
"""


def test_bindings_and_dead_letters_lead_around_no_right(start):
    broker = start(DENIED)
    client, root = Pika(broker, ("ann", "ann")).declare("ann.out"), Pika(broker, ("root", "root"))
    client.declare("ann.in", message_ttl=1, dead_letter_exchange="", dead_letter_routing_key="ann.out")
    client.queue_bind("ann.in", "amq.topic", "a.#")
    for key in ["a.secret", "a.open"]:
        root.publish(key, key, "amq.topic")
    assert client.consume("ann.out").one().body == b"a.open"
    assert client.refusal(lambda: client.queue_bind("ann.in", "amq.topic", "$temp.*"))[0] == 403
    assert client.refusal(lambda: client.declare("ann.any", dead_letter_exchange=""))[0] == 403


def test_rights_cover_declaring_binding_and_dead_lettering(start):
    client = Pika(start(USERS), ("ann", "ann")).declare("ann.in")
    client.exchange_declare("ann.out")
    client.queue_bind("ann.in", "ann.out", "k")
    client.queue_bind("ann.in", "amq.topic", "plant.#.temp")
    client.publish("k", "own", "ann.out", user_id="ann")
    assert client.drain("ann.in") == ["own"]
    for forbidden in [
        lambda: client.declare("bob.in"),
        lambda: client.exchange_declare("bob.out"),
        lambda: client.exchange_delete("other"),
        lambda: client.queue_purge("secret"),
        lambda: client.get("secret"),
        lambda: client.queue_bind("secret", "ann.out"),
        lambda: client.queue_bind("ann.in", "other"),
        lambda: client.queue_bind("ann.in", "amq.topic", "#"),
        lambda: client.declare("ann.leak", dead_letter_exchange="", dead_letter_routing_key="secret"),
        lambda: client.publish("", exchange="other"),
        lambda: client.publish("secret"),
        lambda: client.publish("k", exchange="ann.out", user_id="bob"),
    ]:
        assert client.refusal(forbidden)[0] == 403
