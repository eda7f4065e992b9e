"""Files that were shortened, and writes that fail where no client waits for them."""

import contextlib
import os
import resource

import pytest
from harness import Tcp, lanemq, preloading, until
from harness.cluster import wipe

MEGABYTE = "x" * 1_000_000


def send_3000(broker):
    Tcp(broker).send_all("q", ({"body": f"{number:0200}"} for number in range(3000)))


def shorten(broker, database, share):
    [journal] = (broker.directory / "lanemq-data/shard-0" / database).glob("*.jnl" if database == "db" else "*.log")
    os.truncate(journal, int(len(journal.read_bytes().rstrip(b"\0")) * share))
    return journal


def refusal(broker):
    result = lanemq("serve", "--config", broker.config_file, check=False)
    assert result.returncode == 1 and "panicked" not in result.stderr, result.stderr
    return result.stderr


@pytest.mark.parametrize("share", [0.5, 0])
def test_a_journal_that_is_shortened_after_a_clean_stop_is_refused_with_the_way_out(broker, share):
    send_3000(broker)
    broker.stop()
    journal = shorten(broker, "db", share)
    left, mark = journal.read_bytes(), journal.with_name("stopped")
    for _ in range(2):
        error = refusal(broker)
        assert str(journal) in error and "backup" in error and f"delete {mark}" in error
    assert journal.read_bytes() == left

    mark.unlink()
    assert broker.start().api("overview")["messages"] < 3000


def test_the_mark_of_a_clean_stop_does_not_outlast_the_next_start(broker):
    send_3000(broker)
    broker.stop()
    assert broker.start().crash_and_restart().queue("q")["ready"] == 3000
    assert not (broker.directory / "lanemq-data/shard-0/db/stopped").exists()


@pytest.mark.parametrize(("ending", "database"), [("stop", "db"), ("stop", "raft"), ("kill", "db")])
def test_a_follower_with_a_shortened_journal_catches_up_or_says_what_to_do(cluster, ending, database):
    leader, follower, _ = cluster.roles()
    send_3000(leader)
    until(lambda: not any(member["lag"] for member in cluster.view(leader)["members"]), "all members to catch up")
    getattr(follower, ending)()
    journal = shorten(follower, database, 0.5)

    try:
        cluster.start(follower.name)
        assert ending == "kill", "it had a mark to tell by"
    except AssertionError as failure:
        assert "did not start" in str(failure) and "empty it" in follower.log
        assert ending == "kill" or str(journal) in follower.log
        wipe(follower)
        cluster.start(follower.name)
    cluster.until_whole().post("cluster/handover", to=follower.name)
    until(lambda: cluster.until_led().name == follower.name)
    assert cluster.until_led().queue("q")["ready"] == 3000


def test_a_member_that_has_lost_its_vote_does_not_start(cluster):
    _, follower, _ = cluster.roles()
    follower.kill()
    (follower.directory / "lanemq-data/shard-0/raft/vote").unlink()
    with pytest.raises(AssertionError, match="did not start"):
        cluster.start(follower.name)
    assert "raft/vote is missing" in follower.log and "empty it" in follower.log


def assert_stops_with(broker, cause):
    assert broker.wait() == 1
    assert cause in broker.log and str(broker.directory / "lanemq-data") in broker.log.splitlines()[-1]


def test_a_write_that_fails_in_the_background_stops_the_broker_with_its_cause(start, tmp_path):
    broker = start(env=preloading("flush", tmp_path))
    (tmp_path / "fail-in-background").touch()
    client, acknowledged = Tcp(broker), 0
    with contextlib.suppress(ConnectionError):
        while acknowledged < 20:
            client.send("q", MEGABYTE)
            acknowledged += 1
    assert_stops_with(broker, "Input/output error")
    (tmp_path / "fail-in-background").unlink()
    assert broker.start().queue("q")["ready"] >= acknowledged


def test_a_write_that_fails_in_a_compaction_stops_the_broker_with_its_cause(start, tmp_path):
    broker = start(env=preloading("flush", tmp_path))
    Tcp(broker).send_all("q", [{"body": MEGABYTE}] * 60)
    broker.stop()
    broker.start()
    (tmp_path / "fail-in-background").touch()
    with contextlib.suppress(OSError):
        broker.http("/api/v1/queues/q", "DELETE")
    assert_stops_with(broker, "Input/output error")


def test_a_limit_on_file_size_stops_the_broker_with_its_cause(broker):
    resource.prlimit(broker.process.pid, resource.RLIMIT_FSIZE, (2 << 20, 2 << 20))
    with pytest.raises(ConnectionError):
        Tcp(broker).send_all("q", [{"body": MEGABYTE}] * 3)
    assert_stops_with(broker, ".jnl: File too large")


def test_a_limit_on_file_size_that_no_store_fits_in_is_named_at_the_start(broker):
    broker.stop()
    broker.configure('data_dir = "fresh"')

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    result = lanemq("serve", "--config", broker.config_file, check=False, preexec_fn=limit)
    assert result.returncode == 1 and "File too large" in result.stderr
