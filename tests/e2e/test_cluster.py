"""Three nodes as one broker, and what clients see when one goes."""

import contextlib
import socket

import pytest
from harness import Amqp, Mqtt, Tcp, lanemq, preloading, until
from harness.cluster import freeze, thaw
from harness.mqtt import Bare
from proton.utils import ConnectionClosed

NO_LEADER = "not in touch with a majority"
USERS = """
users = [
  { name = "root", password = "root", admin = true },
  { name = "client", send = ["queue://own"] },
  { name = "ann", password = "ann", send = ["queue://own"], receive = ["queue://own"] },
]
[[listeners]]
protocol = "mqtt"
bind = "127.0.0.1:0"
tls = { cert = "certs/server.crt", key = "certs/server.key", client_ca = "certs/ca.crt" }
[[listeners]]
protocol = "tcp"
bind = "127.0.0.1:0"
to = "own"
user = "ann"
"""
ROOT, ANN = ("root", "root"), ("ann", "ann")


def test_a_group_sent_through_every_node_and_protocol_reaches_one_consumer_in_order(cluster):
    workers = [Amqp(node).receiver("orders") for node in cluster.nodes.values()]
    sent = []
    for name, node in cluster.nodes.items():
        Amqp(node).send("orders", f"amqp {name}", group_id="IBM")
        for transport in ("tcp", "websockets"):
            values = {"UserProperty": ("group-id", "IBM"), "PayloadFormatIndicator": 1}
            Mqtt(node, transport=transport).publish("$queue/orders", f"{transport} {name}", **values)
        Tcp(node).send("orders", f"json {name}", group="IBM")
        node.post("messages", to="orders", body=f"http {name}", group="IBM")
        sent += [f"{way} {name}" for way in ("amqp", "tcp", "websockets", "json", "http")]
    first = workers[0].one().accept()
    assert [worker.drain() for worker in workers[1:]] == [[], []]
    assert [received.body for received in [first, *workers[0].accept(14)]] == sent
    assert first.annotation("x-opt-epoch") == cluster.view(node)["epoch"]


def test_identities_and_rights_hold_through_a_follower(plan):
    cluster = plan(USERS, tls=True, login=ROOT).form()
    _, follower, other = cluster.roles()
    assert "not allowed" in Tcp(follower, ANN).refusal("send", to="other", body="")
    assert Mqtt(follower, login=("ann", "wrong"), refused=True).code == "Bad user name or password"
    assert follower.http("/api/v1/queues", login=ANN)[0] == 403
    device = Mqtt(follower, port=follower.port(4), certificate=follower.directory / "certs/client")
    device.publish("$queue/own", "by certificate")
    with socket.create_connection(("127.0.0.1", follower.port(5))) as raw:
        raw.sendall(b"raw\n")
    received = Amqp(other, login=ANN).receiver("own").take(2)
    assert [(each.body, each.annotation("x-opt-user")) for each in received] == [
        (b"by certificate", "client"),
        (b"raw", "ann"),
    ]
    addresses = [connection["address"] for connection in other.api("connections", login=ROOT)["items"]]
    assert "{}:{}".format(*device.paho.socket().getsockname()) in addresses


def test_a_lease_is_settled_through_any_node(cluster):
    leader, one, other = cluster.roles()
    leader.post("messages", to="q", body="x" * 3_000_000)
    [message] = one.post("queues/q/receive")["messages"]
    other.post("queues/q/ack", tags=[message["tag"]])
    assert (len(message["body"]), one.queue("q")["in_flight"], one.queue("q")["ready"]) == (3_000_000, 0, 0)


def retained(node):
    """The retained topics that `s/+` gets, and those that `s/#` gets."""

    def topics(pattern):
        client = Mqtt(node).subscribe(pattern)
        client.publish("s/end")
        return list(iter(lambda: client.one().topic, "s/end"))

    return [topics("s/+"), topics("s/#")]


def test_every_kind_of_state_outlives_the_leader(plan):
    cluster = plan('[queue_defaults]\nretry_delay = "1ms"').form()
    leader, *others = cluster.roles()
    client = Tcp(leader)
    client.send_all("q", ({"body": str(n), "group": "g", "dedup_id": str(n)} for n in range(4)))
    client.subscribe("q", credit=1)
    client.settle(first := client.one())
    client.settle(client.one(), "reject")
    client.settle(client.one(), "retry")
    client.one()
    leader.api("queues/declared", "PUT", {"max_messages": 7})
    away = Mqtt(leader, "away", clean=False, SessionExpiryInterval=3600).subscribe("t/#", 2)
    away.close()
    publisher = Mqtt(leader)
    for topic, body in [("s/a", "a"), ("s/b", "b"), ("s/b/c", "c"), ("s/a", "")]:
        publisher.publish(topic, body, retain=True)
    sender = Bare(others[1], "sender", SessionExpiryInterval=3600)
    sender.publish("t/1", b"once", 2, 7)
    sender.expect(Bare.PUBREC, 7)

    leader.kill()
    node = cluster.until_led(*others)
    Tcp(node).send_all("q", ({"body": str(n), "group": "g", "dedup_id": str(n)} for n in range(5)))
    again = Tcp(node).subscribe("q").take(3, ack=True)
    assert [(each["body"], each["group_seq"]) for each in again] == [("2", 3), ("3", 4), ("4", 5)]
    assert again[0]["delivery_count"] >= 1 and again[0]["epoch"] > first["epoch"]
    assert Tcp(node).subscribe("q.dlq").one()["body"] == "1"
    assert node.api("queues/declared/settings")["max_messages"] == 7
    assert [retained(other) for other in others] == [[["s/b"], ["s/b", "s/b/c"]]] * 2
    sender = Bare(others[1], "sender", SessionExpiryInterval=3600)
    sender.publish("t/1", b"once", 2, 7, dup=True)
    sender.expect(Bare.PUBREC, 7)
    Mqtt(node).publish("t/2", "last")
    back = Mqtt(others[0], "away", clean=False, SessionExpiryInterval=3600)
    assert back.session_present and sorted(each.payload for each in back.take(2)) == [b"last", b"once"]
    cluster.until_led(leader.start(), *others)
    assert retained(leader) == [["s/b"], ["s/b", "s/b/c"]]


@pytest.fixture
def faulty(plan, tmp_path):
    """A cluster whose flushes obey the files in `tmp_path / flush-NAME`."""
    cluster = plan()
    for name in "abc":
        cluster.options["env"] = preloading("flush", tmp_path / f"flush-{name}")
        cluster.start(name)
    return cluster


def test_an_ack_waits_for_the_flush_of_a_majority_and_of_no_more(faulty, tmp_path):
    cluster, leader = faulty, faulty.until_whole()
    one, other = (tmp_path / f"flush-{node.name}" for node in cluster.others(leader))
    (one / "hold").touch()
    (sender := Tcp(leader)).send("q", "on two disks")
    (other / "hold").touch()
    sender.offer("send", to="q", body="on one disk")
    until((other / "held").exists)
    until(lambda: leader.http("/readyz")[0] == 503, "the leader's end")
    sender.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        sender.socket.recv(1)


def test_a_member_that_is_behind_serves_clients_but_is_not_ready_as_a_member(faulty, tmp_path):
    leader = faulty.until_whole()
    slow, other = faulty.others(leader)
    until(lambda: all(node.http("/readyz/member")[0] == 200 for node in (leader, slow, other)))
    (hold := tmp_path / f"flush-{slow.name}" / "hold").touch()
    sender = Tcp(leader)

    def falls_behind():
        for _ in range(25):
            sender.send("q", "")
        return [slow.http(path)[0] for path in ("/readyz", "/readyz/member")] == [200, 503]

    until(falls_behind)
    hold.unlink()
    until(lambda: slow.http("/readyz/member")[0] == 200)


def test_a_message_that_is_not_in_the_store_yet_can_be_read_and_backed_up(plan, start, tmp_path):
    leader = plan('limits.memory = "1MiB"').form().until_led()
    client, large = Tcp(leader).subscribe("q"), "x" * 200_000
    for number in range(20):
        client.send("q", f"{number}{large}")
        assert client.take(1, ack=True)[0]["body"] == f"{number}{large}"
    client.send("kept", "last")
    lanemq("backup", tmp_path / "backup", "--api", leader.api_url)
    (tmp_path / "copy").mkdir()
    lanemq("restore", tmp_path / "backup", cwd=tmp_path / "copy")
    assert start(directory=tmp_path / "copy").queue("kept")["ready"] == 1


def test_what_is_only_in_the_logs_outlives_a_crash_of_all(cluster):
    Tcp(cluster.until_led()).send_all("q", ({"body": str(number)} for number in range(100)))
    for node in cluster.nodes.values():
        freeze(node)
    for node in cluster.nodes.values():
        node.crash_and_restart()
    assert cluster.until_led().queue("q")["ready"] == 100


def test_a_leader_whose_disk_fails_stops_with_the_cause_and_the_others_go_on(faulty, tmp_path):
    cluster, leader = faulty, faulty.until_whole()
    (sender := Tcp(leader)).send("q", "safe")
    (tmp_path / f"flush-{leader.name}/fail").touch()
    sender.offer("send", to="q", body="in doubt")
    assert leader.wait() == 1 and "failed" in leader.log.splitlines()[-1]
    assert Tcp(cluster.until_led(*cluster.others(leader))).subscribe("q").one()["body"] == "safe"


def test_a_leader_whose_disk_hangs_gives_way(faulty, tmp_path):
    cluster, leader = faulty, faulty.until_whole()
    (tmp_path / f"flush-{leader.name}/hold").touch()
    until(lambda: leader.http("/api/v1/messages", "POST", body={"to": "q"})[0] == 503, "the leader's end")
    Tcp(cluster.until_led(*cluster.others(leader))).send("q", "taken")


def test_a_leader_without_users_is_not_open_to_the_clients_of_a_node_with_some(cluster):
    leader, follower, _ = cluster.roles()
    follower.config_file.write_text(follower.config_file.read_text() + '[[users]]\nname = "ann"\npassword = "ann"')
    follower.reload()
    assert follower.http("/api/v1/queues")[0] == 503
    leader.until_logged("because this one has none")
    assert "leader has no users" in Mqtt(follower, refused=True).told.ReasonString


def test_a_minority_takes_and_delivers_nothing_and_says_why(plan):
    cluster = plan(settings='failover_timeout = "3s"').form()
    leader, *others = cluster.roles()
    Tcp(leader).send("q", "waiting")
    sender, device, worker = Tcp(leader), Mqtt(leader), Amqp(leader).receiver("q")
    sender.do("ping")
    cluster.isolate(leader)
    sender.offer("send", to="q", body="in doubt")
    assert NO_LEADER in sender.error() and not sender.answers
    assert device.until_disconnected() == "Server shutting down"
    with pytest.raises(ConnectionClosed, match=NO_LEADER):
        worker.one()

    refused = Mqtt(leader, refused=True)
    assert refused.code == "Server unavailable" and NO_LEADER in refused.told.ReasonString
    assert Mqtt(leader, version=3, refused=True).code == "Server unavailable"
    with pytest.raises(ConnectionClosed, match=NO_LEADER):
        Amqp(leader).receiver("q")
    late = Tcp(leader)
    late.offer("subscribe", **{"from": "q"})
    assert NO_LEADER in late.error()
    for path, method in [("/readyz", "GET"), ("/api/v1/queues/q/receive", "POST"), ("/api/v1/queues", "GET")]:
        status, answer = leader.http(path, method)
        assert status == 503 and NO_LEADER in answer["error"]
    assert leader.http("/healthz")[0] == 200 and "lanemq_cluster_ready 0" in leader.http("/metrics")[1]
    until(lambda: "only 1 of 3 members" in lanemq("cluster", "--api", leader.api_url).stdout)

    Tcp(cluster.until_led(*others)).send("q", "majority")
    cluster.network.heal()
    cluster.until_whole()
    assert [each["body"] for each in Tcp(leader).subscribe("q").take(2)] == ["waiting", "majority"]


def test_a_leader_that_reaches_one_member_of_five_lets_it_help_to_elect_another(plan):
    cluster = plan(names="abcde").form()
    leader, between, gone, *beyond = cluster.roles()
    Tcp(leader).send("q", "x")
    for node in beyond:
        cluster.network.cut(leader.name, node.name)
        cluster.network.cut(node.name, leader.name)
    gone.kill()
    assert Tcp(cluster.until_led(between, *beyond)).subscribe("q").one()["body"] == "x"


def test_a_frozen_leader_that_wakes_hands_out_nothing(plan):
    cluster = plan(settings='failover_timeout = "3s"').form()
    leader, *others = cluster.roles()
    Tcp(leader).send_all("q", ({"body": str(n), "group": "g"} for n in range(3)))
    stale = Tcp(leader).subscribe("q", credit=1)
    held = stale.one()
    freeze(leader)
    # It finds this in its socket when it wakes, and has the next message ready.
    stale.offer("ack", tag=held["tag"])
    until(lambda: cluster.view(others[0])["leader"] not in (None, leader.name), "a new leader")
    successor = Tcp(cluster.until_led(*others)).subscribe("q")
    assert [each["body"] for each in successor.take(3, ack=True)] == ["0", "1", "2"]
    # Nobody tells it that it was deposed.
    cluster.isolate(leader)
    thaw(leader)
    with contextlib.suppress(ConnectionError):
        while True:
            stale.read()
    assert (stale.messages, stale.answers) == ([], {})


def test_the_lanes_of_a_frozen_followers_client_move_on(cluster):
    leader, follower, _ = cluster.roles()
    Tcp(leader).send("q", "x", group="g")
    Tcp(follower).subscribe("q").one()
    freeze(follower)
    assert Tcp(leader).subscribe("q").one()["delivery_count"] == 1


def test_the_lanes_of_a_follower_that_cannot_call_the_leader_move_on(cluster):
    leader, follower, _ = cluster.roles()
    Tcp(leader).send("q", "x", group="g")
    Tcp(follower).subscribe("q").one()
    cluster.network.cut(follower.name, leader.name, "calls")
    assert Tcp(leader).subscribe("q").one()["delivery_count"] == 1


def test_a_will_is_sent_only_for_a_client_that_does_not_come_back_after_a_failover(cluster):
    leader, *others = cluster.roles()
    for name in ("returns", "stays-away"):
        Mqtt(leader, name, will={"topic": "$queue/wills", "payload": name, "qos": 1})
    leader.kill()
    node = cluster.until_led(*others)
    Mqtt(node, "returns")
    watcher = Tcp(node).subscribe("wills")
    assert watcher.one()["body"] == "stays-away"
    watcher.send("wills", "no more")
    assert watcher.one()["body"] == "no more"


def test_only_the_leader_has_the_brokers_metrics_and_all_have_the_clusters(cluster):
    leader, follower, gone = cluster.roles()
    Tcp(follower).send("q", "x")
    gone.kill()
    until(lambda: f'lanemq_cluster_member_reachable{{member="{gone.name}"}} 0' in follower.http("/metrics")[1])
    led, followed = (node.http("/metrics")[1] for node in (leader, follower))
    assert "lanemq_cluster_leader 1" in led and 'lanemq_queue_ready{queue="q"} 1' in led
    assert "lanemq_cluster_leader 0" in followed and "lanemq_queue_ready" not in followed
    assert follower.http("/readyz") == (200, "ok\n")
