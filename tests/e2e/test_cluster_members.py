"""Founding a cluster, who may join it, and changing its members."""

import json
import shutil
import socket

import pytest
from harness import PROJECT, Mqtt, Tcp, lanemq, preloading, until
from harness.cluster import PORT, SECRET, wipe

BODIES = [f"{n:01000}" for n in range(3000)]
CERTIFICATES = 'tls = {{ cert = "../certs/{0}.crt", key = "../certs/{0}.key", ca = "../certs/ca.crt" }}'


def fill(node):
    Tcp(node).send_all("q", ({"body": body, "group": "g"} for body in BODIES))


def holds_all(node):
    """An MQTT consumer may hold a whole lane, and so leaves it in the queue."""
    consumer = Mqtt(node, manual_ack=True).subscribe("$queue/q")
    return [each.payload.decode() for each in consumer.take(len(BODIES))] == BODIES


def steer(node, *arguments, **options):
    return lanemq("cluster", *arguments, "--api", node.api_url, **options)


def until_problem(cluster, node, text):
    until(lambda: text in (cluster.view(node)["problem"] or ""), text)


def run_alone(start, cluster, name):
    alone = start(directory=cluster.directory / name)
    fill(alone)
    alone.stop()


def test_a_single_nodes_data_seeds_a_cluster_and_outlives_that_node(plan, start):
    cluster = plan()
    run_alone(start, cluster, "c")
    cluster.form().nodes["c"].kill()
    assert holds_all(cluster.until_led(*cluster.others(cluster.nodes["c"])))


def test_data_of_its_own_is_never_replaced_by_joining(plan, start):
    cluster = plan()
    for name in "ab":
        run_alone(start, cluster, name)
    a, b, c = map(cluster.start, "abc")
    until_problem(cluster, c, '"a" and "b" both have data')
    wipe(a)
    a.start()
    cluster.until_whole()
    wipe(c)
    run_alone(start, cluster, "c")
    c = cluster.start("c")
    until_problem(cluster, c, "has data of its own")
    c.stop()
    shutil.rmtree(c.directory / "lanemq-data/shard-0/raft")
    assert holds_all(start(directory=c.directory))


def test_a_node_with_an_empty_disk_cannot_cause_a_loss(cluster):
    leader, behind, wiped = cluster.roles()
    behind.kill()
    fill(leader)
    leader.kill()
    wipe(wiped)
    # These two are a majority of the names, and neither has the messages.
    behind.start()
    wiped.start()
    behind.until_logged("this node cannot serve", behind.log.count("this node cannot serve") + 1)
    assert [node.http("/readyz")[0] for node in (behind, wiped)] == [503, 503]
    leader.start()
    cluster.until_whole()
    steer(wiped, "handover", wiped.name)
    leader.kill()
    assert holds_all(cluster.until_led(behind, wiped))


def test_the_last_disk_founds_the_cluster_again(cluster):
    survivor, *lost = cluster.roles()
    fill(survivor)
    survivor.stop()
    for node in lost:
        wipe(node)
    clustered = survivor.config_file.read_text()
    survivor.configure("")
    assert "belongs to a member of a cluster" in lanemq("check", "--config", survivor.config_file, check=False).stderr
    survivor.config_file.write_text(clustered)
    shutil.rmtree(survivor.directory / "lanemq-data/shard-0/raft")
    for node in cluster.nodes.values():
        node.start()
    assert holds_all(cluster.until_whole())


def test_a_backup_through_a_follower_opens_alone(cluster, start, tmp_path):
    _, follower, _ = cluster.roles()
    fill(follower)
    lanemq("backup", tmp_path / "backup", "--api", follower.api_url)
    (tmp_path / "alone").mkdir()
    lanemq("restore", tmp_path / "backup", cwd=tmp_path / "alone")
    assert holds_all(start(directory=tmp_path / "alone"))


def test_the_directories_of_a_cluster_of_format_1_open_whole(plan):
    """Two members of three, killed with three messages waiting. One had only the first."""
    cluster = plan()
    shutil.unpack_archive(PROJECT / "engine/store/tests/fixtures/format-1-cluster.tar.gz", cluster.directory)
    for name in "abc":
        cluster.start(name)
    cluster.until_whole()
    for node in cluster.nodes.values():
        steer(node, "handover", node.name)
        assert [each["body"] for each in node.items("queues/q/messages")] == ["one", "two", "three"]


def test_members_are_added_replaced_and_removed(cluster):
    leader, follower, old = cluster.roles()
    fill(leader)
    assert 'start "d" first' in steer(follower, "add", "d", cluster.address("d"), check=False).stderr
    added = cluster.start("d", "abcd")
    until_problem(cluster, added, "not a member")
    assert added.http("/readyz/member")[0] == 503
    view = json.loads(steer(follower, "add", "d", cluster.address("d"), "--json").stdout)
    assert [member["name"] for member in view["members"] if member["role"] != "learner"] == list("abcd")

    cluster.nodes.pop(old.name).kill()
    new = cluster.start("e", "abcde")
    assert old.name + " " not in steer(follower, "replace", old.name, "e", cluster.address("e")).stdout
    leader = cluster.until_whole()
    assert "handover" in steer(leader, "remove", leader.name, check=False).stderr
    steer(added, "handover", "e")
    for name in cluster.nodes.keys() - {"d", "e"}:
        steer(added, "remove", name)
        until_problem(cluster, cluster.nodes[name], "not a member")
        cluster.nodes.pop(name).stop()
    assert cluster.until_whole() is new and holds_all(added)


def test_a_removal_that_would_leave_no_majority_is_refused(cluster):
    leader, follower, dead = cluster.roles()
    dead.kill()
    until(lambda: not all(member["reachable"] for member in cluster.view(leader)["members"]))
    assert "no majority" in steer(leader, "remove", follower.name, check=False).stderr
    assert "no member named" in steer(leader, "remove", "z", check=False).stderr


def test_a_rolling_restart_hands_over_and_repeats_nothing(cluster):
    for number in range(3):
        leader = cluster.until_whole()
        client = Tcp(leader).subscribe("q")
        client.send("q", str(number))
        assert (message := client.one())["body"] == str(number)
        client.write("ack", tag=message["tag"])
        client.do("ping")
        leader.stop()
        assert "is stopping" in client.error()
        leader.start()


def test_a_stranger_can_neither_join_nor_relay_and_the_secret_stays_off_the_wire(plan):
    cluster = plan().form()
    leader, _, replaced = cluster.roles()
    Tcp(leader).send("q", "the body of a message")
    replaced.stop()
    stranger = cluster.start(replaced.name, proof='secret = "not what the members know"')
    until(lambda: any("cluster.secret" in (member["error"] or "") for member in cluster.view(stranger)["members"]))
    assert stranger.http("/api/v1/queues/q/receive", "POST")[0] == 503
    with socket.create_connection((cluster.host(leader.name), PORT)) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
        leader.until_logged("refusing a stranger")
    assert leader.queue("q")["ready"] == 1
    assert cluster.network.seen and not any(text in cluster.network.seen for text in (b"members know", b"the body"))


def test_with_certificates_only_one_that_names_a_members_host_gets_in(plan):
    cluster = plan(proof=CERTIFICATES.format("server"))
    lanemq("certs", *(f"--host={cluster.host(name)}" for name in "abc"), cwd=cluster.directory)
    leader, _, replaced = cluster.form().roles()
    replaced.stop()
    device = cluster.start(replaced.name, proof=CERTIFICATES.format("client"))
    leader.until_logged("does not name the host of a member")
    assert device.http("/api/v1/queues")[0] == 503


def test_a_name_that_does_not_resolve_is_tried_again(plan, tmp_path):
    cluster = plan(env=preloading("names", tmp_path))
    cluster.network.link = lambda _caller, name, _host, port: f"{name}.invalid:{port}"
    nodes = [cluster.start(name) for name in "abc"]
    until_problem(cluster, nodes[0], '"b" is out of reach')
    nodes[0].until_logged("lookup address")
    for name in "abc":
        (tmp_path / f"{name}.invalid").symlink_to(cluster.host(name))
    cluster.until_whole()


def test_a_member_with_other_users_is_pointed_out(cluster):
    leader, follower, _ = cluster.roles()
    follower.config_file.write_text(follower.config_file.read_text() + '[queue_defaults]\nttl = "1h"')
    follower.reload()
    leader.until_logged("has other users, rules or queues")
    assert [member["name"] for member in cluster.view(leader)["members"] if member["config_differs"]] == [follower.name]


MEMBER = '[[cluster.members]]\nname = "a"\naddress = "127.0.0.1:7700"\n'


@pytest.mark.parametrize(
    ("cluster_table", "cause"),
    [
        (f'node = "a"\n{MEMBER}', "give one of the two"),
        (f'node = "a"\nsecret = "short"\n{MEMBER}', "16 characters"),
        (f'node = "b"\n{SECRET}\n{MEMBER}', "list this node too"),
        (f'node = "a"\n{SECRET}\n{MEMBER}{MEMBER.replace("7700", "7701")}', "members[1].name: another member"),
        (f'node = "a"\n{SECRET}\n{MEMBER.replace(":7700", "")}', "write a host and a port"),
        (f'node = "a"\n{SECRET}\n{MEMBER.replace("7700", "1883")}', "give the cluster its own port"),
    ],
)
def test_a_wrong_cluster_table_is_refused_with_its_cause(tmp_path, cluster_table, cause):
    (tmp_path / "lanemq.toml").write_text(f"[cluster]\n{cluster_table}")
    assert cause in lanemq("check", "--config", tmp_path / "lanemq.toml", check=False).stderr


def test_a_broker_alone_says_so(broker):
    assert broker.api("cluster")["members"] == [] and "runs alone" in steer(broker).stdout
    assert "runs alone" in steer(broker, "handover", check=False).stderr


def test_a_vote_is_shown_only_once_the_change_is_committed(plan, tmp_path):
    cluster = plan(names="a").form()
    first, old, new = cluster.nodes["a"], tmp_path / "flush-b", tmp_path / "flush-c"
    for name, faults in (("b", old), ("c", new)):
        cluster.options["env"] = preloading("flush", faults)
        cluster.start(name, "abc")
    steer(first, "add", "b", cluster.address("b"))
    (new / "hold").touch()
    first.api("cluster/members/c", "PUT", {"address": cluster.address("c")})
    until((new / "held").exists)
    (old / "hold").touch()
    (new / "hold").unlink()
    cluster.nodes["c"].until_logged("received the whole state")
    first.until_logged("no longer leads")
    assert {member["name"]: member["role"] for member in cluster.view(first)["members"]}["c"] == "learner"
    (old / "hold").unlink()
    cluster.until_whole()


def test_a_sole_member_serves_and_grows(plan):
    cluster = plan(names="a").form()
    fill(first := cluster.nodes["a"])
    # Longer than a lease could lapse.
    (client := Tcp(first).subscribe("later")).send("later", "", delay_ms=3000)
    client.one()
    for name in "bc":
        cluster.start(name, "abc")
        steer(first, "add", name, cluster.address(name))
    first.kill()
    assert holds_all(cluster.until_led(*cluster.others(first)))


def test_a_disk_is_refused_under_another_members_name(cluster):
    (node := cluster.nodes["b"]).stop()
    node.configure(cluster.config_of("c"))
    cluster.nodes["c"].stop()
    node.launch()
    assert node.wait() == 1 and 'the disk of the member "b"' in node.log
