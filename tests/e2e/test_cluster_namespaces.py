"""Each namespace is a Raft group of its own, whose leader and replicas move by themselves."""

import json
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from harness import Tcp, lanemq, preloading, until
from harness.cluster import namespaces, wipe
from harness.openwire import openwire_listener
from harness.steady import Steady
from harness.stomp import stomp_listener

ROOT = ("root", "root")
ROOT_USER = '[[users]]\nname = "root"\npassword = "root"\nadmin = true\n'


def send_to_each(node, names, body):
    for name in names:
        node.api(f"messages?namespace={name}", "POST", {"to": "q", "body": f"{name} {body}"})


def assert_each_has(node, names, *bodies):
    for name in names:
        route = f"/api/v1/queues/q/messages?namespace={name}"
        page = until(lambda route=route: node.http(route)[1].get("items"))
        assert [each["body"] for each in page] == [f"{name} {body}" for body in bodies]


def test_leaders_and_replicas_even_out_as_members_come_and_go_and_clients_stay(plan):
    names = ["n1", "n2", "n3", "n4"]
    cluster = plan(namespaces(*names)).form()
    assert all(each["replicas"] == ["a", "b", "c"] for each in cluster.until_even().values())
    gateway = cluster.gateway("g", namespaces(*names) + stomp_listener() + openwire_listener(), namespace="n1")
    send_to_each(gateway, names, "first")
    steady = Steady(gateway)
    try:
        steady.until_traffic()
        cluster.start("d", "abcd")
        lanemq("cluster", "add", "d", cluster.address("d"), "--api", gateway.api_url)
        places = cluster.until_even()
        assert sorted(each["leader"] for each in places.values()) == list("abcd")
        until(lambda: sum(node.log.count("deleting a copy") for node in cluster.nodes.values()) >= 3)
        steady.until_traffic()

        leaving = cluster.nodes[places["n1"]["leader"]]
        if leaving is cluster.until_led():
            lanemq("cluster", "handover", "--api", gateway.api_url)
        shown = lanemq("cluster", "remove", leaving.name, "--json", "--api", gateway.api_url).stdout
        assert not any(leaving.name in each["replicas"] for each in json.loads(shown)["namespaces"])
        cluster.nodes.pop(leaving.name).kill()
        cluster.until_even()
        steady.until_traffic()
    finally:
        steady.stop()
    assert not steady.errors
    assert_each_has(gateway, names, "first")
    assert "REPLICAS" in lanemq("cluster", "--api", gateway.api_url).stdout


def test_a_lost_member_pauses_only_its_own_namespace_and_its_replicas_are_made_anew(plan):
    names = ["n1", "n2", "n3", "n4"]
    cluster = plan(namespaces(*names), names="abcd").form()
    places = cluster.until_even()
    lost = cluster.nodes[next(each["leader"] for each in places.values() if each["leader"] != cluster.until_led().name)]
    survivor = cluster.others(lost)[0]
    send_to_each(survivor, names, "first")
    untouched = [name for name in names if places[name]["leader"] != lost.name]
    epochs = [survivor.api(f"cluster?namespace={name}")["epoch"] for name in untouched]

    wipe(cluster.nodes.pop(lost.name))
    assert_each_has(survivor, names, "first")
    assert [survivor.api(f"cluster?namespace={name}")["epoch"] for name in untouched] == epochs
    cluster.until_even()
    send_to_each(survivor, names, "second")

    cluster.nodes[lost.name] = lost.start()
    cluster.until_whole()
    cluster.until_even()
    assert_each_has(lost, names, "first", "second")


def test_a_leader_with_non_durable_messages_waits_until_they_are_consumed(plan):
    names = ["n1", "n2", "n3"]
    cluster = plan(namespaces(*names)).form()
    cluster.until_even()
    default_leader, restarted, _ = cluster.roles()
    restarted.stop()
    until(lambda: all(each["leader"] and not each["problem"] for each in cluster.places(default_leader).values()))
    for name in names:
        default_leader.api(f"messages?namespace={name}", "POST", {"to": "q", "body": f"{name} light", "durable": False})
    restarted.start()
    cluster.until_whole()
    # Without those messages, a leader would move to it within this time.
    with pytest.raises(AssertionError, match="in vain"):
        until(lambda: any(each["leader"] == restarted.name for each in cluster.places().values()), patience=4)
    assert_each_has(restarted, names, "light")
    for name in names:
        default_leader.api(f"queues/q/purge?namespace={name}", "POST")
    cluster.until_even()


def test_stored_users_are_in_force_wherever_their_namespace_is_led(plan):
    cluster = plan(namespaces("n1", "n2", "n3") + ROOT_USER, login=ROOT).form()
    cluster.until_even()
    gateway = cluster.gateway("g", namespaces("n1", "n2", "n3"))
    for name in ("n1", "n2", "n3"):
        gateway.api(f"users/{name}", "PUT", {"password": "p", "namespace": name, "send": ["queue://q"]}, ROOT)
        client = Tcp(gateway, (name, "p"))
        client.send("q", name)
        gateway.api("messages", "POST", {"to": "q", "body": "by HTTP"}, (name, "p"))
        assert gateway.api(f"queues/q?namespace={name}", login=ROOT)["ready"] == 2
        gateway.api(f"users/{name}", "DELETE", login=ROOT)
        assert "removed" in client.error()


def test_a_new_user_waits_for_a_slow_member_and_is_never_called_wrong_by_a_stuck_one(plan, tmp_path):
    cluster = plan(namespaces("n1", "n2", "n3") + ROOT_USER, login=ROOT)
    for name in "abc":
        cluster.options["env"] = preloading("flush", tmp_path / f"flush-{name}")
        cluster.start(name)
    cluster.until_whole()
    places, leader = cluster.until_even(), cluster.until_led()
    namespace, slow = next((name, each["leader"]) for name, each in places.items() if each["leader"] != leader.name)
    hold, keys = tmp_path / f"flush-{slow}/hold", {"password": "p", "namespace": namespace}

    hold.touch()
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(leader.api, "users/early", "PUT", keys, ROOT)
        until(hold.with_name("held").exists)
        # Longer than one request between members may take.
        assert not wait([adding], timeout=3).done
        hold.unlink()
        adding.result()
    Tcp(leader, ("early", "p"))

    hold.touch()
    leader.api("users/late", "PUT", keys, ROOT)
    client = Tcp(leader)
    # It is let in if another member has taken the namespace over.
    answer = client.answer(client.offer("auth", user="late", password="p"))
    assert answer["op"] == "ok" or "try again" in answer["reason"]
    hold.unlink()
    until(lambda: (client := Tcp(leader)).answer(client.offer("auth", user="late", password="p"))["op"] == "ok")


def test_a_single_node_seeds_a_cluster_with_all_its_namespaces_and_a_reload_adds_one(start, plan, tmp_path):
    alone = start(namespaces("n1", "n2"), tmp_path / "b")
    send_to_each(alone, ["default", "n1", "n2"], "alone")
    alone.stop()
    cluster = plan(namespaces("n1", "n2")).form()
    cluster.until_even()

    cluster.config = namespaces("n1", "n2", "n3")
    first, *others = cluster.nodes.values()
    first.reload(cluster.config_of(first.name))
    until(lambda: "does not list it" in cluster.places(first)["n3"]["problem"])
    for node in others:
        node.reload(cluster.config_of(node.name))
    cluster.until_even()
    send_to_each(first, ["n3"], "alone")
    for node in cluster.nodes.values():
        node.kill()
    for node in cluster.nodes.values():
        node.start()
    assert_each_has(cluster.until_led(), ["default", "n1", "n2", "n3"], "alone")
