"""STOMP with stomp.py and stompjs, and on a bare socket for what no library would send."""

import json
import random
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness import PATIENCE, Amqp, Mqtt, Tcp, until
from harness.stomp import VERSIONS, Stomp, stomp_listener

CONNECT = b"CONNECT\naccept-version:1.2\n\n\0"
DURABLE = {"activemq.subscriptionName": "audit"}


@pytest.fixture
def serve(start):
    return lambda config="", tls=False: start(stomp_listener(tls) + config, tls=tls)


@pytest.fixture
def broker(serve):
    return serve()


def bodies(messages):
    return b" ".join(message.body for message in messages).decode()


def send_each(broker, words, **headers):
    sender = Stomp(broker)
    for word in words.split():
        sender.send("/queue/q", word, **headers)


def until_closed(broker, *frames):
    """All that the broker answers on a bare socket."""
    connection = broker.connect("stomp")
    connection.sendall(b"".join(frames))
    return connection.makefile("rb").read().decode()


@pytest.mark.parametrize("version", VERSIONS)
def test_text_and_bytes_pass_in_every_version(serve, tls, version):
    broker = serve(tls=tls)
    client = Stomp(broker, version)
    assert client.connected["version"] == version
    client.subscribe("/queue/q")
    for body in ["köp ✓", bytes(range(256)), random.Random(1).randbytes(1 << 20)]:
        client.send("/queue/q", body, note="a b")
        message = client.one()
        assert message.body == (body.encode() if isinstance(body, str) else body)
        assert ("content-length" in message.headers) == isinstance(body, bytes)
        assert (message.headers["destination"], message.headers["note"]) == ("/queue/q", "a b")
        client.ack(message)
    broker.until_queue("q", ready=0, in_flight=0)


@pytest.mark.parametrize("version", VERSIONS)
def test_stompjs_echoes_over_websocket(serve, tls, version):
    broker = serve(tls=tls)
    peer = Stomp(broker).subscribe("/queue/answer", "auto")
    script = Path(__file__).parent / "clients/stomp_websocket.mjs"
    url = f"ws{'s' * tls}://localhost:{broker.port('stomp')}"
    with subprocess.Popen(["node", script, url, version, *([broker.ca] if tls else [])]) as node:
        try:
            for kind, body in [("text", "é" * 100_000), ("bytes", random.Random(1).randbytes(1 << 20)), ("text", "")]:
                peer.send("/queue/ask", body, kind=kind)
                assert peer.one().body == (body.encode() if kind == "text" else body)
            assert node.wait(PATIENCE) == 0
        finally:
            node.kill()
    broker.until_queue("ask", ready=0, in_flight=0)


def test_headers_are_escaped_and_no_property_poses_as_the_brokers(broker):
    properties = {"a:b\\": "line\r\nack:7", "message-id": "forged", " destination": "/queue/other"}
    new, old = Stomp(broker).subscribe("/topic/t"), Stomp(broker, "1.0").subscribe("/topic/t")
    Tcp(broker).send("topic://t", "x", properties=properties)
    new_headers, old_headers = new.one().headers, old.one().headers
    assert new_headers["a:b\\"] == "line\r\nack:7"
    assert "ack" not in old_headers
    for headers in [new_headers, old_headers]:
        assert headers["message-id"].isdigit() and headers["destination"] == "/topic/t"


def test_a_client_ack_covers_earlier_messages_and_an_individual_one_does_not(broker):
    send_each(broker, "a b c d e")
    for mode, settled, left in [("client", 1, "c d e"), ("client-individual", 1, "c e")]:
        client = Stomp(broker).subscribe("/queue/q", mode)
        client.ack(client.take(2)[settled])
        client.disconnect()
        browser = Stomp(broker).subscribe("/queue/q", "auto", browser="true")
        *found, end = browser.take(len(left.split()) + 1)
        assert (bodies(found), end.headers["browser"]) == (left, "end")
    again = Stomp(broker).subscribe("/queue/q", "auto").take(2)
    assert [message.headers["redelivered"] for message in again] == ["true", "true"]
    broker.until_queue("q", ready=0, in_flight=0)


def test_two_subscriptions_of_one_connection_settle_their_own_copies(broker):
    client = Stomp(broker, client_id="c")
    for name in "ab":
        client.subscribe("/topic/t", id=name, headers={"activemq.subscriptionName": name})
    client.send("/topic/t", "x", persistent="true")
    copies = {message.headers["subscription"]: message for message in client.take(2)}
    client.ack(copies["a"])
    broker.until_queue("$subscription/c/a", in_flight=0)
    assert broker.queue("$subscription/c/b")["in_flight"] == 1
    client.ack(copies["b"])
    assert "no unacknowledged message" in client.refusal("ACK", client.naming(copies["b"]))


@pytest.mark.parametrize("version", ["1.1", "1.2"])
def test_a_nack_makes_a_dead_letter(broker, version):
    send_each(broker, "good bad")
    client = Stomp(broker, version).subscribe("/queue/q", "client")
    client.ack(client.take(2)[1], "NACK")
    dead = Stomp(broker).subscribe("/queue/q.dlq").one()
    assert (dead.body, dead.headers["JMS_lanemq_dead_reason"]) == (b"bad", "rejected")
    assert dead.headers["original-destination"] == "/queue/q"
    broker.until_queue("q", in_flight=1)


def test_the_prefetch_bounds_what_is_unacknowledged(broker):
    send_each(broker, "a b c")
    client = Stomp(broker).subscribe("/queue/q", headers={"activemq.prefetchSize": 2})
    first, _ = client.take(2)
    broker.until_queue("q", ready=1, in_flight=2)
    client.ack(first)
    assert client.one().body == b"c"


def test_a_receipt_means_that_a_persistent_message_survives_a_crash(broker):
    send_each(broker, "kept", persistent="true")
    send_each(broker, "lost")
    broker.crash_and_restart()
    assert broker.queue("q")["ready"] == 1
    client = Stomp(broker).subscribe("/queue/q")
    message = client.one()
    assert (message.body, message.headers["persistent"]) == (b"kept", "true")
    client.ack(message)
    broker.crash_and_restart()
    assert (broker.queue("q") or {"ready": 0})["ready"] == 0


def test_priority_expiry_delay_and_selectors(broker):
    sender = Stomp(broker)
    sender.send("/queue/q", "expired", expires=1, price=9)
    sender.send("/queue/q", "delayed", AMQ_SCHEDULED_DELAY=3_600_000, price=9)
    sender.send("/queue/q", "cheap", price=2)
    sender.send("/queue/q", "plain", price=10)
    sender.send("/queue/q", "urgent", priority=9, price=6.5)
    assert bodies(Stomp(broker).subscribe("/queue/q", selector="price > 5").take(2)) == "urgent plain"
    broker.until_queue("q", ready=1, in_flight=2, delayed=1)


def test_devices_feed_a_pool_of_workers_in_order(serve):
    broker = serve('[[topics]]\nmatch = "d/{id}"\ngroup = "{id}"\n[[queues]]\nname = "q"\ntopics = ["d/#"]')
    workers = [Stomp(broker).subscribe("/queue/q") for _ in range(3)]
    device = Mqtt(broker, version=3)
    for number in range(120):
        device.publish(f"d/{number % 12}", str(number // 12))
    seen, owners = {}, {}
    while sum(map(len, seen.values())) < 120:
        worker = until(lambda: next((each for each in workers if not each.messages.empty()), None))
        message = worker.one()
        group = message.headers["JMSXGroupID"]
        assert owners.setdefault(group, worker) is worker
        seen.setdefault(group, []).append(int(message.body))
        worker.offer("ACK", worker.naming(message))
    assert list(seen.values()) == [list(range(10))] * 12
    assert len(set(owners.values())) == 3


def test_a_transaction_takes_effect_whole_or_not_at_all(broker):
    send_each(broker, "in", persistent="true")
    client = Stomp(broker).subscribe("/queue/q")
    message = client.one()
    for ending, body in [("ABORT", "undone"), ("COMMIT", "done")]:
        client.do("BEGIN", {"transaction": "t"})
        client.ack(message, transaction="t")
        client.send("/queue/out", body, transaction="t", persistent="true")
        assert broker.queue("q")["in_flight"] == 1 and not (broker.queue("out") or {}).get("ready")
        client.do(ending, {"transaction": "t"})
    broker.crash_and_restart()
    assert (broker.queue("out")["ready"], (broker.queue("q") or {}).get("ready", 0)) == (1, 0)
    assert Stomp(broker).subscribe("/queue/out").one().body == b"done"


def test_a_transaction_with_a_refused_send_cannot_be_committed(serve):
    broker = serve('[limits]\ntransaction_size = "1MiB"\nmessage_size = "1MiB"')
    client = Stomp(broker)
    client.do("BEGIN", {"transaction": "t"})
    client.send("/queue/q", bytes(600_000), transaction="t")
    assert "transaction_size" in client.refusal("SEND", {"destination": "q", "transaction": "t"}, bytes(600_000))
    assert "transaction_size" in client.refusal("COMMIT", {"transaction": "t"})
    assert broker.queue("q") is None


def test_a_transaction_with_a_refused_ack_cannot_be_committed(broker):
    client = Stomp(broker)
    client.do("BEGIN", {"transaction": "t"})
    assert client.refusal("ACK", {"id": "77", "transaction": "t"}) == client.refusal("COMMIT", {"transaction": "t"})


def test_a_scheduled_message_lives_from_when_it_is_due(broker):
    Stomp(broker).send("/queue/q", "a", {"AMQ_SCHEDULED_DELAY": 500, "timestamp": 1, "expires": 600_001})
    message = Tcp(broker).subscribe("q").one()
    [listed] = broker.items("queues/q/messages")
    assert message["body"] == "a" and 600_400 < listed["age_ms"] + listed["ttl_ms"] < 600_600


def test_a_sender_that_is_far_ahead_of_a_full_queue_loses_nothing(serve):
    broker = serve("[queue_defaults]\nmax_messages = 1")
    sender, bodies = Stomp(broker), [f"{number:0100000}" for number in range(80)]
    with ThreadPoolExecutor() as pool:
        pool.submit(lambda: [sender.offer("SEND", {"destination": "/queue/q"}, body) for body in bodies])
        until(lambda: any(each["held"] > 40 for each in broker.items("connections")))
        assert [each["body"] for each in Tcp(broker).subscribe("q").take(80, ack=True)] == bodies


def test_rabbitmqs_names_reach_a_queue_and_an_exchange(broker):
    client = Stomp(broker).subscribe("/amq/queue/q")
    broker.post("bindings", exchange="amq.direct", key="k", queue="q")
    client.send("/exchange/amq.direct/k", "a")
    assert client.one().body == b"a"


def test_a_transaction_that_outlasts_its_limit_is_undone(serve):
    client = Stomp(serve('[limits]\ntransaction_timeout = "1s"'))
    client.do("BEGIN", {"transaction": "t"})
    cause = until(lambda: client.answer(client.offer("SEND", {"destination": "q", "transaction": "t"})))
    assert "transaction_timeout" in cause and client.refusal("COMMIT", {"transaction": "t"}) == cause


def test_topics_have_two_spellings(broker):
    dots, slashes = Stomp(broker).subscribe("/topic/plant.*.>"), Stomp(broker).subscribe("/topic/plant/#")
    device = Mqtt(broker).subscribe("plant/us/+")
    device.publish("plant/eu/7", "a")
    device.publish("plant/eu/v1.2", "b")
    dots.send("/topic/plant.us.1", "c")
    assert device.one().topic == "plant/us/1"
    names = [[message.headers["destination"] for message in each.take(3)] for each in (dots, slashes)]
    assert names[0] == ["/topic/plant.eu.7", "/topic/plant/eu/v1.2", "/topic/plant.us.1"]
    assert names[1] == ["/topic/plant/eu/7", "/topic/plant/eu/v1.2", "/topic/plant/us/1"]


def test_a_durable_subscription_keeps_messages_until_it_is_deleted(broker):
    first = Stomp(broker, client_id="c").subscribe("/topic/a.>", headers=DURABLE)
    assert "client-id" in Stomp(broker, client_id="c", refused=True).error()
    first.disconnect()
    Stomp(broker).send("/topic/a.b", "x", persistent="true")
    broker.crash_and_restart()
    client = Stomp(broker, client_id="c").subscribe("/topic/a.>", headers=DURABLE)
    assert client.one().body == b"x"
    assert client.refusal("UNSUBSCRIBE", {"id": "s", **DURABLE})
    client.do("UNSUBSCRIBE", {"id": "s"})
    assert broker.queue("$subscription/c/audit")["ready"] == 1
    client.do("UNSUBSCRIBE", {"id": "s", **DURABLE})
    assert broker.queue("$subscription/c/audit") is None


def test_no_local_leaves_out_the_connections_own_messages(broker):
    client = Stomp(broker).subscribe("/topic/t", headers={"activemq.noLocal": "true"})
    client.send("/topic/t", "own")
    Stomp(broker).send("/topic/t", "other")
    assert client.one().body == b"other"


@pytest.mark.parametrize("kind", ["queue", "topic"])
def test_a_reply_finds_its_temporary_destination(broker, kind):
    name, server = f"/temp-{kind}/replies", Stomp(broker).subscribe("/queue/q", "auto")
    askers = [Stomp(broker).subscribe(name, "auto") for _ in range(2)]
    for number, asker in enumerate(askers):
        asker.send("/queue/q", str(number), {"reply-to": name})
        request = server.one()
        server.send(request.headers["reply-to"], request.body)
        reply = asker.one()
        assert (reply.body, reply.headers["destination"]) == (str(number).encode(), name)
    asker.disconnect()
    until(lambda: server.answer(server.offer("SEND", {"destination": request.headers["reply-to"]})), "a refusal")


def test_a_composite_destination_is_all_of_its_parts(broker):
    client = Stomp(broker).subscribe("/queue/a,/queue/b,/topic/c")
    client.send("/queue/a,/topic/c,/queue/b,/queue/a", "x")
    assert sorted(message.headers["destination"] for message in client.take(3)) == ["/queue/a", "/queue/b", "/topic/c"]
    broker.until_queue("a", ready=0, in_flight=1)


def test_an_amqp_map_arrives_as_json(broker):
    Amqp(broker).send("q", {"price": 5}, properties={"count": 3})
    message = Stomp(broker).subscribe("/queue/q").one()
    assert (json.loads(message.body), message.headers["count"]) == ({"price": 5}, "3")


def test_a_full_queue_holds_its_sender_and_not_that_connections_acks(serve):
    broker = serve("[queue_defaults]\nmax_messages = 1")
    client = Stomp(broker).subscribe("/queue/q")
    receipts = [client.offer("SEND", {"destination": "/queue/q"}, word) for word in "abc"]
    for word in "abc":
        message = client.one()
        assert message.body == word.encode()
        client.ack(message)
    assert [client.answer(receipt) for receipt in receipts] == [None] * 3


@pytest.mark.parametrize(
    ("command", "headers", "cause"),
    [
        ("SEND", {}, "`destination` is missing"),
        ("SEND", {"destination": "q", "priority": "10"}, "priority"),
        ("SEND", {"destination": "q", "persistent": "yes"}, "`persistent` must be"),
        ("SEND", {"destination": "q", "transaction": "t"}, "no open transaction"),
        ("SEND", {"destination": "q", "AMQ_SCHEDULED_CRON": "0 * * * *"}, "AMQ_SCHEDULED_CRON"),
        ("SEND", {"destination": "/topic/a.>"}, "wildcard"),
        ("SUBSCRIBE", {"destination": "q"}, "`id` is missing"),
        ("SUBSCRIBE", {"destination": "q", "id": "x", "ack": "later"}, "`ack` must be"),
        ("SUBSCRIBE", {"destination": "q", "id": "x", "selector": "a >"}, "selector"),
        ("SUBSCRIBE", {"destination": "/queue/a.*", "id": "x"}, "wildcards"),
        ("SUBSCRIBE", {"destination": "/topic/t", "id": "x", **DURABLE}, "client-id"),
        ("UNSUBSCRIBE", {"id": "x"}, "no subscription"),
    ],
)
def test_a_frame_is_refused_by_name_and_the_connection_goes_on(broker, command, headers, cause):
    client = Stomp(broker)
    assert cause in client.refusal(command, headers)
    client.subscribe("/queue/q", id="x").send("/queue/q", "fine")
    assert client.one().body == b"fine"


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (b"SEND\ndestination\n\n\0", "no colon"),
        (b"SEND\ndestination:a\\t\n\n\0", "backslash"),
        (b"SEND\ndestination:\xff\n\n\0", "UTF-8"),
        (b"SEND\ndestination:q\ncontent-length:1\n\nab\0", "content-length"),
        (b"SEND\ndestination:q\ncontent-length:99999999999\n\n", "message_size"),
        (b"PUBLISH\n\n\0", "no command"),
    ],
)
def test_a_malformed_frame_ends_its_connection_after_what_came_before(broker, frame, cause):
    *_, receipt, error, _ = until_closed(broker, CONNECT, b"SEND\ndestination:q\nreceipt:1\n\nx\0", frame).split("\0")
    assert "RECEIPT" in receipt and "ERROR" in error and cause in error
    assert Stomp(broker).subscribe("/queue/q").one().body == b"x"


def test_heart_beats_go_both_ways(broker):
    client = Stomp(broker, heartbeats=(2000, 200), heart_beat_receive_scale=100)
    began = time.monotonic()
    assert "heart-beat" in until_closed(broker, b"CONNECT\naccept-version:1.2\nheart-beat:2100,0\n\n\0").split("\0")[1]
    assert time.monotonic() - began >= 4
    client.send("/queue/q", "its own heart-beats have kept it alive")
    assert client.heartbeats > 2


def test_logins_and_rights_hold(serve):
    rights = 'send = ["topic://a/#"]\nreceive = ["topic://a/#"]'
    broker = serve(f'[[users]]\nname = "ann"\npassword = "p: w\\\\"\n{rights}')
    for login in [(), ("ann", "wrong")]:
        assert Stomp(broker, login=login, refused=True).error()
    client = Stomp(broker, login=("ann", "p: w\\")).subscribe("/topic/a.>")
    assert "not allowed" in client.refusal("SEND", {"destination": "/topic/b.c"})
    assert "not allowed" in client.refusal("SUBSCRIBE", {"destination": "/queue/q", "id": "x"})
    client.send("/topic/a.b", "x", JMSXUserID="root")
    assert client.one().headers["JMSXUserID"] == "ann"


def test_an_operator_sees_a_client_and_disconnects_it(broker):
    client = Stomp(broker, client_id="c").subscribe("/queue/q")
    [shown] = [each for each in broker.items("connections") if each["protocol"] == "stomp"]
    broker.api(f"connections/{shown['id']}", "DELETE")
    assert "operator" in client.error()


def test_any_node_of_a_cluster_serves_it(plan):
    cluster = plan(stomp_listener()).form()
    leader, first, second = cluster.roles()
    Stomp(first).send("/queue/q", "x", persistent="true", JMSXGroupID="g")
    leader.kill()
    cluster.until_led(first, second)
    message = Stomp(second).subscribe("/queue/q").one()
    assert (message.body, message.headers["JMSXGroupID"]) == (b"x", "g")
