"""What the clients of a surviving node keep when the leader changes."""

import pytest
from harness import Amqp, Broker, Mqtt, Tcp, lanemq, until
from harness.amqp091 import Pika
from harness.amqp_jms import Transaction, bodies
from harness.cluster import freeze, thaw
from harness.mqtt import Bare
from harness.openwire import go_on, openwire_listener, stopped_at, url_of
from harness.steady import Steady
from harness.stomp import stomp_listener
from proton import Message

USERS = """
[[users]]
name = "asker"
password = "a"
send = ["queue://requests"]
receive = ["queue://$temp/*"]
[[users]]
name = "answerer"
password = "a"
receive = ["queue://requests"]
[[users]]
name = "root"
password = "root"
admin = true
"""


def kill(cluster, leader):
    leader.kill()
    return cluster.until_led(*cluster.others(leader))


def hand_over(cluster, leader):
    lanemq("cluster", "handover", "--api", leader.api_url)
    until(lambda: cluster.until_led() is not leader, "another leader")
    return cluster.until_led()


def test_clients_of_every_protocol_go_on_through_every_kind_of_change(plan):
    cluster = plan(stomp_listener() + openwire_listener()).form()
    own = cluster.until_led()
    steady = Steady(own)
    try:
        steady.until_traffic()
        for end, begin in [(Broker.kill, Broker.start), (Broker.stop, Broker.start), (freeze, thaw)]:
            leader = cluster.until_whole()
            leader = hand_over(cluster, own) if leader is own else leader
            steady.until_traffic()
            end(leader)
            steady.until_traffic()
            begin(leader)
    finally:
        steady.stop()
    assert not steady.errors


@pytest.mark.parametrize("change", [kill, hand_over])
def test_consumers_keep_their_lanes_and_settle_what_they_hold(cluster, change):
    leader, one, other = cluster.roles()
    sender, first = Tcp(one), Tcp(one).subscribe("q")
    sender.send("q", "idle 1", group="idle")
    first.settle(first.one())
    sender.send_all("q", [{"body": "kept 1", "group": "kept"}, {"body": "light 1", "group": "light", "durable": False}])
    sender.send("q", "kept 2", group="kept")
    held, second = first.take(2), Tcp(other).subscribe("q")

    change(cluster, leader)
    sender.send_all("q", [{"body": f"{group} 2", "group": group} for group in ("light", "idle", "new")])
    assert [first.one()["body"], second.one()["body"]] == ["idle 2", "new 2"]
    by_group = {message["group"]: message for message in held}
    first.settle(by_group["kept"])
    after = first.one()
    assert (after["body"], after["group_seq"]) == ("kept 2", 2) and after["epoch"] > held[0]["epoch"]
    assert after["delivery_count"] == (change is kill)
    first.settle(by_group["light"], "release")
    assert first.take(1, ack=True)[0]["body"] == "light 1" and first.one()["body"] == "light 2"


def test_a_session_goes_on_without_a_repeat_a_will_or_a_presence_event(cluster):
    leader, one, other = cluster.roles()
    watcher = Mqtt(other).subscribe("$events/clients/+/disconnected").subscribe("wills")
    clean = Mqtt(one, will={"topic": "wills", "payload": "clean", "qos": 1}).subscribe("t")
    device, sender = Bare(one, "device", SessionExpiryInterval=3600).subscribe("t", 1), Mqtt(other)
    sender.publish_all("t", map(str, range(100)))
    held = [device.one() for _ in range(100)]
    assert len(clean.take(100)) == 100

    node = kill(cluster, leader)
    for message in held[:-1]:
        device.ack(Bare.PUBACK, message.mid)
    sender.publish("t", "next")
    assert (clean.one().payload, (last := device.one()).payload, last.dup) == (b"next", b"next", False)
    device.expect_nothing()
    assert len(node.api("sessions/device/messages")["items"]) == 2
    clean.vanish()
    assert [message.topic.split("/")[-1] for message in watcher.take(2)] == ["disconnected", "wills"]


def take_and_settle(device, count):
    bodies = []
    while len(bodies) < count:
        first, body = device.read()
        if first == Bare.PUBREL:
            device.ack(Bare.PUBCOMP, int.from_bytes(body[:2]))
        else:
            message = device.parse(first, body)
            assert not message.dup
            bodies.append(message.payload.decode())
            device.ack(Bare.PUBREC if message.qos == 2 else Bare.PUBACK, message.mid)
    return bodies


@pytest.mark.parametrize("where", ["leader", "follower"])
def test_a_handover_keeps_what_waits_for_subscribers_that_store_nothing(cluster, where):
    leader, follower, other = cluster.roles()
    node, sender, bodies = leader if where == "leader" else follower, Mqtt(other), [str(n) for n in range(20)]
    filters = [("t", 1), ("t", 2), ("$share/g/t", 1)]
    devices = [Bare(node, f"d{n}", ReceiveMaximum=2).subscribe(*each) for n, each in enumerate(filters)]
    app = Tcp(node).subscribe("topic://t", credit=2)
    sender.publish_all("t", bodies, qos=2)
    Tcp(other).send("topic://t", "delayed", delay_ms=3000)

    hand_over(cluster, leader)
    assert [message["body"] for message in app.take(21, ack=True)] == [*bodies, "delayed"]
    for device in devices:
        assert take_and_settle(device, 21) == [*bodies, "delayed"]


def test_a_release_that_has_yet_to_reach_the_leader_at_a_handover_loses_nothing(cluster):
    leader = cluster.until_led()
    gateway = cluster.gateway("g")
    app = Tcp(gateway).subscribe("topic://t", credit=1)
    Tcp(leader).send_all("topic://t", ({"body": body} for body in "ab"))
    first = app.one()
    cluster.network.cut("g", leader.name)
    app.write("release", tag=first["tag"])
    hand_over(cluster, leader)
    cluster.network.heal()
    assert [(each["body"], each["delivery_count"]) for each in app.take(2, ack=True)] == [("a", 1), ("b", 0)]


def test_what_a_handover_cannot_take_along_is_counted_and_logged(cluster):
    leader, follower, _ = cluster.roles()
    app = Tcp(follower).subscribe("topic://t", credit=1)
    Tcp(leader).send_all("topic://t", ({"body": f"{n:02}" + "x" * 1_000_000} for n in range(40)))

    node = hand_over(cluster, leader)
    node.until_logged("a handover could not take all its messages along")
    kept = 40 - node.api("overview")["dropped"]
    assert 30 < kept < 40
    assert [int(message["body"][:2]) for message in app.take(kept, ack=True)] == list(range(kept))


def test_a_gateway_answers_its_api_right_after_a_handover(plan):
    cluster = plan(USERS, login=("root", "root")).form()
    gateway = cluster.gateway("g")
    for _ in range(3):
        gateway.api("cluster/handover", "POST", {}, cluster.login)
        assert gateway.http("/api/v1/cluster", login=cluster.login)[0] == 200
        cluster.until_whole()


def test_a_client_that_leaves_during_the_pause_has_its_acks_counted_and_no_will(cluster):
    leader, one, other = cluster.roles()
    Tcp(one).send("q", "x")
    will = {"topic": "$queue/wills", "payload": "gone", "qos": 1}
    worker = Mqtt(one, "worker", will=will, manual_ack=True).subscribe("$queue/q")
    held = worker.one()
    freeze(leader)
    worker.ack(held)
    worker.close()
    until(lambda: cluster.view(one)["leader"] not in (None, leader.name), "a new leader")
    other.until_queue("q", ready=0, in_flight=0, consumers=0)
    assert other.http("/api/v1/sessions/worker")[0] == 404 and other.queue("wills") is None


def test_an_open_transaction_and_a_temporary_queue_go_on(plan):
    cluster = plan(USERS, login=("root", "root")).form()
    leader, one, other = cluster.roles()
    asker, answerer = Amqp(one, login=("asker", "a")), Amqp(other, login=("answerer", "a"))
    answers = asker.receiver(None, dynamic=True)
    asker.send_all("requests", [Message("question", reply_to=answers.link.remote_source.address)])
    transaction, request = Transaction(answerer), answerer.receiver("requests").one()
    transaction.accept(request)

    node = kill(cluster, leader)
    transaction.send(request.message.reply_to, "answer")
    transaction.commit()
    assert bodies(answers.accept(1)) == ["answer"]
    node.until_queue("requests", login=("root", "root"), ready=0, in_flight=0)


@pytest.mark.parametrize("stage", ["ended", "prepared"])
def test_an_xa_branch_goes_on(plan, stage):
    cluster = plan(openwire_listener()).form()
    leader, follower, _ = cluster.roles()
    Tcp(leader).send_all("in", [{"body": body, "group": "a"} for body in ("a1", "a2", "a3")])
    with stopped_at(follower, stage, {"ended": "end", "prepared": "prepare"}[stage], url_of(follower)) as program:
        kill(cluster, leader)
        assert go_on(program) == (["a2", "a3"] if stage == "ended" else [])
    follower.until_queue("in", ready=2, in_flight=0)
    assert [each["body"] for each in follower.items("queues/out/messages")] == ["a1"]


def test_what_is_not_durable_in_amqp_091_outlasts_a_failover_and_no_restart_of_all(cluster):
    leader, one, other = cluster.roles()
    client, lost = Pika(one).confirming(), Pika(leader)
    client.exchange_declare("light", "fanout")
    own = client.queue_declare("", exclusive=True).method.queue
    lost.declare("shared", durable=False).queue_declare("theirs", exclusive=True)
    for queue in (own, "shared"):
        client.queue_bind(queue, "light")
    client.consume(own, auto_ack=True)

    kill(cluster, leader)
    client.publish("", "x", "light")
    assert (client.one().body, client.count("shared"), other.queue("theirs")) == (b"x", 1, None)
    stranger = Pika(other)
    assert stranger.refusal(lambda: stranger.count(own))[0] == 405

    one.kill()
    other.kill()
    for node in cluster.nodes.values():
        node.start()
    node = cluster.until_led()
    assert node.items("queues") == [] and "light" not in [each["name"] for each in node.items("exchanges")]


def test_a_node_that_comes_late_is_told_and_its_lanes_move_on(cluster):
    leader, one, _ = cluster.roles()
    gateway = cluster.gateway("g")
    Tcp(leader).send("q", "x", group="g")
    late, waiting = Tcp(gateway).subscribe("q"), Tcp(one)
    late.one()
    waiting.subscribe("q")
    freeze(gateway)
    kill(cluster, leader)
    assert waiting.one()["delivery_count"] == 1
    thaw(gateway)
    assert "given up its clients" in late.error()
    Tcp(gateway).send("q", "served again")


@pytest.mark.parametrize("setting", ['max_length = 1\nwhen_full = "drop-oldest"', 'ttl = "1s"'])
def test_a_message_that_is_held_is_neither_pushed_out_nor_expired_by_the_next_leader(plan, setting):
    cluster = plan(f'[[queues]]\nname = "q"\n{setting}').form()
    leader, one, _ = cluster.roles()
    sender, consumer = Tcp(one), Tcp(one).subscribe("q", credit=1)
    sender.send("q", "held")
    held = consumer.one()
    sender.send("q", "waiting")
    node = kill(cluster, leader)
    sender.send("other", "once the leader serves")
    assert node.queue("q")["in_flight"] == 1
    consumer.settle(held)
    assert node.queue("q")["counts"]["accepted"] == 1


def test_a_consumer_that_leaves_at_a_handover_has_its_messages_flagged(cluster):
    leader, one, other = cluster.roles()
    consumer = Tcp(one).subscribe("q")
    Tcp(one).send("q", "x")
    consumer.one()
    for name in (other.name, leader.name):
        cluster.network.cut(one.name, name, "calls")
    consumer.offer("unsubscribe", **{"from": "q"})
    lanemq("cluster", "handover", other.name, "--api", leader.api_url)
    cluster.network.heal()
    assert Tcp(other).subscribe("q").one()["delivery_count"] == 1


def test_the_active_consumer_stays_so(plan):
    cluster = plan('[[queues]]\nname = "q"\nsingle_active_consumer = true').form()
    leader, *others = cluster.roles()
    active, sender = Tcp(cluster.gateway("g")).subscribe("q"), Tcp(others[0])
    for node in others:
        Tcp(node).subscribe("q")
    sender.send("q", "before")
    active.settle(active.one())
    kill(cluster, leader)
    sender.send("q", "after")
    assert active.one()["body"] == "after"
