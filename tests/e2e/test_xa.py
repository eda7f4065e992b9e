"""XA branches that are caught between their two phases."""

import pytest
from harness import Tcp, until
from harness.network import own_subnet
from harness.openwire import go_on, openwire_listener, run_java, stopped_at, url_of

XID = "7_78_01"


def fill(broker):
    sender = Tcp(broker)
    for body, group in [("a1", "a"), ("a2", "a"), ("b1", "b")]:
        sender.send("in", body, group=group)


def bodies(broker, queue):
    return [each["body"] for each in broker.items(f"queues/{queue}/messages")] if broker.queue(queue) else []


@pytest.fixture
def broker(start):
    broker = start(openwire_listener())
    fill(broker)
    return broker


@pytest.mark.parametrize(("phase", "left", "moved"), [("commit", "a2 b1", ["a1"]), ("prepare", "a1 a2 b1", [])])
def test_a_transaction_manager_finishes_its_work_after_both_were_killed(broker, tmp_path, phase, left, moved):
    with stopped_at(broker, "prepared", "manage", url_of(broker), tmp_path, phase):
        broker.crash_and_restart()
    assert [(each["state"], each["addresses"]) for each in broker.items("transactions")] == [
        ("prepared", ["in", "out"])
    ]
    assert bodies(broker, "out") == []
    run_java(broker, "manage", url_of(broker), tmp_path, "none")
    assert (sorted(bodies(broker, "in")), bodies(broker, "out")) == (left.split(), moved)
    assert broker.items("transactions") == []


@pytest.mark.parametrize("crashes", [False, True], ids=["connection-lost", "broker-killed"])
@pytest.mark.parametrize(("decision", "next_of_lane"), [("commit", "a2"), ("rollback", "a1")])
def test_a_prepared_branch_keeps_its_lane(broker, crashes, decision, next_of_lane):
    with stopped_at(broker, "prepared", "prepare", url_of(broker)):
        pass
    if crashes:
        broker.crash_and_restart()
    broker.until_queue("in", consumers=0)
    assert [each["body"] for each in broker.post("queues/in/receive", max=10)["messages"]] == ["b1"]
    assert broker.api("queues/in/groups/a")["waiting_for"] == "transaction"
    assert "lanemq_prepared_transactions 1" in broker.http("/metrics")[1]
    assert run_java(broker, "recover", url_of(broker), decision) == ["done"]
    assert [each["body"] for each in broker.post("queues/in/receive", max=10)["messages"]] == [next_of_lane]


@pytest.mark.parametrize(("decision", "code", "moved"), [("commit", "7", ["a1"]), ("rollback", "6", [])])
def test_an_operator_decides_and_the_manager_is_told(broker, decision, code, moved):
    with stopped_at(broker, "prepared", "prepare", url_of(broker)):
        assert broker.http(f"/api/v1/transactions/{XID}", "DELETE")[0] == 409
        broker.post(f"transactions/{XID}/{decision}")
        if decision == "rollback":
            broker.until_queue("in", ready=3, consumers=0)
    broker.crash_and_restart()
    assert (bodies(broker, "out"), len(bodies(broker, "in"))) == (moved, 3 - len(moved))
    assert run_java(broker, "recover", url_of(broker), "commit") == [code]
    assert broker.items("transactions") == []


def test_a_failover_client_replays_its_branch_and_nothing_comes_twice(start):
    address = f"{own_subnet()}.1:7617"
    broker = start(openwire_listener(bind=address))
    fill(broker)
    with stopped_at(broker, "prepared", "prepare", f"failover:(tcp://{address})?maxReconnectDelay=200") as program:
        broker.crash_and_restart()
        broker.until_queue("in", consumers=1)
        program.stdin.close()
        program.wait(30)
    # The client refuses to commit what it has received over an earlier connection, and leaves it to recovery.
    run_java(broker, "recover", f"tcp://{address}", "commit")
    assert (sorted(bodies(broker, "in")), bodies(broker, "out")) == (["a2", "b1"], ["a1"])


def test_a_prepared_branch_survives_a_change_of_leader(plan):
    cluster = plan(openwire_listener()).form()
    leader, follower, _ = cluster.roles()
    fill(leader)
    with stopped_at(leader, "prepared", "prepare", url_of(leader)):
        leader.kill()
    until(lambda: follower.http("/api/v1/transactions")[0] == 200, "a new leader")
    assert run_java(follower, "recover", url_of(follower), "commit") == ["done"]
    assert (sorted(bodies(follower, "in")), bodies(follower, "out")) == (["a2", "b1"], ["a1"])


def test_a_commit_after_the_first_phase_passes_a_limit(start):
    broker = start(f'{openwire_listener()}[[queues]]\nname = "out"\nmax_messages = 1')
    fill(broker)
    with stopped_at(broker, "prepared", "prepare", url_of(broker)) as program:
        Tcp(broker).send("out", "first")
        go_on(program)
    assert sorted(bodies(broker, "out")) == ["a1", "first"]


def test_a_branch_belongs_to_its_user_and_is_refused_whole(start):
    users = "".join(
        f'[[users]]\nname = "{name}"\npassword = "secret"\nsend = ["queue://*"]\n' for name in ("ann", "bob")
    )
    full = '[[queues]]\nname = "full"\nmax_messages = 1\n'
    broker = start(
        f'{openwire_listener()}{full}{users}[[users]]\nname = "anonymous"\nadmin = true\n[auth]\nanonymous = true'
    )
    Tcp(broker).send("full", "x")
    run_java(broker, "strangers", url_of(broker))
    broker.reload("")
    assert bodies(broker, "out") == broker.items("transactions") == []
