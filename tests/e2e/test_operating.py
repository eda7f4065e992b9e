"""What an operator reads and changes: settings, consumers, names, logins, and the commands for them."""

import http.cookiejar
import json
import os
import pty
import select
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import BINARY, PATIENCE, Mqtt, Tcp, lanemq, until
from harness.amqp091 import Pika
from harness.users import ADMIN, ROOT, put, user


@pytest.fixture
def run(broker):
    return lambda *words, **options: lanemq(*words, "--api", broker.api_url, stdin=subprocess.DEVNULL, **options).stdout


def opener(*handlers):
    return urllib.request.build_opener(urllib.request.ProxyHandler({}), *handlers)


def etag(broker, queue):
    with opener().open(f"{broker.api_url}/api/v1/queues/{queue}/settings") as answer:
        return answer.headers["ETag"]


def patch(broker, headers=None, **keys):
    return broker.http("/api/v1/queues/q", "PATCH", headers=headers, body=keys)


def test_a_patch_changes_one_setting_and_a_stale_one_is_refused(start):
    broker = start('[queue_defaults]\nack_timeout = "1m"')
    broker.api("queues/q", "PUT", {"topics": ["a/#"], "max_messages": 5, "ttl": "1h"})
    before = {"If-Match": etag(broker, "q")}
    assert patch(broker, before, ttl="2h")[0] == 200
    assert patch(broker, before, max_messages=6)[0] == broker.http("/api/v1/queues/q", "PUT", headers=before)[0] == 412
    assert broker.http("/api/v1/queues/q", "PUT", headers={"If-None-Match": "*"})[0] == 412
    assert broker.http("/api/v1/queues/q", "DELETE", headers=before)[0] == 412
    for misspelt in [{"tll": "1h"}, {"tll": None}]:
        assert "tll: there is no such key" in patch(broker, **misspelt)[1]["error"]
    broker.configure('[queue_defaults]\nack_timeout = "2m"')
    broker.crash_and_restart()
    shown = patch(broker, {"If-Match": etag(broker, "q")}, max_messages=None)[1]
    assert [shown[key] for key in ("topics", "ttl", "max_messages", "ack_timeout")] == [["a/#"], "2h", None, "2m"]
    assert broker.http("/api/v1/queues/absent", "PATCH", body={})[0] == 404


def test_of_patches_that_race_one_wins_under_a_guard_and_all_count_without(broker):
    broker.api("queues/q", "PUT")
    guard, keys = {"If-Match": etag(broker, "q")}, ["ttl", "group_idle", "max_wait", "ack_timeout", "dedup_window"]
    with ThreadPoolExecutor(len(keys)) as pool:
        assert sorted(pool.map(lambda key: patch(broker, guard, **{key: "7m"})[0], keys)) == [200, *[412] * 4]
        list(pool.map(lambda key: patch(broker, **{key: "9m"}), keys))
    assert {broker.api("queues/q/settings")[key] for key in keys} == {"9m"}


def test_a_setting_that_a_clients_argument_would_override_is_refused(broker):
    Pika(broker).channel.queue_declare("q", durable=True, arguments={"x-message-ttl": 60_000})
    assert "with an argument" in patch(broker, ttl="1h")[1]["error"]
    assert patch(broker, max_messages=5)[1]["ttl"] == "1m"


def test_a_slow_consumer_stands_out(broker, run):
    sender = Tcp(broker)
    sender.send("q", "stuck", group="slow")
    Tcp(broker).subscribe("q", credit=1).one()
    fast = Tcp(broker).subscribe("q")
    sender.send_all("q", ({"body": ""} for _ in range(200)))
    fast.take(200, ack=True)
    broker.until_queue("q", in_flight=1)
    slow, fast = broker.items("queues/q/consumers")
    assert (slow["acks_per_second"], slow["oldest_unsettled"]["group"]) == (0, "slow")
    assert (fast["accepted"], fast["oldest_unsettled"]) == (200, None) and 0 < fast["acks_per_second"] <= 200
    assert broker.api(f"queues/q/messages/{slow['oldest_unsettled']['id']}")["body"] == "stuck"
    until(lambda: broker.items("queues/q/consumers")[0]["oldest_unsettled"]["held_ms"] > 100)
    assert slow["oldest_unsettled"]["id"] in run("consumers", "q")


@pytest.mark.parametrize("limit", [1, 2, 100])
def test_a_search_ignores_case_and_spaces_and_has_the_exact_match_first(broker, limit):
    for name in ["all-orders", "ORDERS-eu", "orders", "other"]:
        Tcp(broker).send_all(name, ({"body": "", "group": group} for group in ["AIBM", "ibm-2", "IBM"]))
    names = [queue["name"] for queue in broker.items(f"queues?search=orders%20&limit={limit}")]
    assert names == ["orders", "ORDERS-eu", "all-orders"]
    lanes = broker.items(f"queues/orders/groups?search=IBM&limit={limit}")
    assert [lane["group"] for lane in lanes] == ["IBM", "AIBM", "ibm-2"]
    assert broker.items(f"queues/orders/groups?search=IBM&order=age&limit={limit}")[0]["group"] == "IBM"


def test_the_id_of_a_connection_is_not_used_again_after_a_restart(broker):
    ids = []
    for restart in [broker.kill, broker.stop, broker.stop]:
        Mqtt(broker)
        ids += [connection["id"] for connection in broker.items("connections")]
        restart()
        broker.start()
    assert len(set(ids)) == 3


def test_the_history_has_the_running_counts(broker):
    Tcp(broker).send("q", "")
    first, *_, last = until(lambda: (samples := broker.items("history"))[-1]["published"] and samples)
    assert (first["published"], last["messages"]) == (0, 1) and last["at_ms"] >= first["at_ms"] + 5000


def test_the_consoles_cookie_stands_for_the_password_until_that_changes(start):
    broker, jar = start(ADMIN + user("ann", password="ann")), http.cookiejar.CookieJar()
    put(broker, "users/eye", password="one", monitor=True)

    def ask(route, method="GET", **body):
        data, headers = json.dumps(body).encode() if body else None, {"X-Requested-With": "fetch"}
        request = urllib.request.Request(f"{broker.api_url}/api/v1/{route}", data, headers, method=method)
        try:
            return json.load(opener(urllib.request.HTTPCookieProcessor(jar)).open(request))
        except urllib.error.HTTPError as error:
            assert "WWW-Authenticate" not in error.headers
            return error.status

    assert [ask("login"), ask("login", "POST", user="eye", password="two")] == [401, 401]
    assert ask("login", "POST", user="ann", password="ann") == 403 and not jar
    assert ask("login", "POST", user="eye", password="one") == {"user": "eye", "admin": False, "monitor": True}
    assert ask("queues")["items"] == [] and ask("queues/q", "PUT") == 403
    [cookie] = jar
    assert cookie.has_nonstandard_attr("HttpOnly") and cookie.get_nonstandard_attr("SameSite") == "Strict"
    put(broker, "users/eye", password="two", monitor=True)
    assert ask("queues") == 401
    assert ask("login", "POST", user=ROOT[0], password=ROOT[1])["admin"]
    [cookie] = jar
    cookie.value, sealed = cookie.value[::-1], cookie.value
    assert ask("queues") == 401
    cookie.value = sealed
    assert [ask("login")["user"], ask("login", "DELETE"), ask("login")] == ["root", {}, 401]
    jar.set_cookie(cookie)
    assert ask("login") == 401


def test_the_commands_act_on_a_queue_and_its_lanes(broker, run):
    run("create", "q", "on_dead_letter=park", "topics=a/#,b/#")
    assert "exists already" in lanemq("create", "q", "--api", broker.api_url, check=False).stderr
    assert run("settings", "q", "max_messages=50", "stamp_groups=false").split()[2:] == [
        *("stamp_groups", "false", "max_messages", "50")
    ]
    assert "a/# b/#" in run("settings", "q") and json.loads(run("settings", "q", "max_messages=", "--json"))["topics"]
    run("pause", "q")
    Tcp(broker).send_all("q", ({"body": "", "group": f"g{n % 4}"} for n in range(8)))
    assert broker.queue("q")["paused"]
    run("pause", "q", "--group", "g3")
    worker = Tcp(broker).subscribe("q")
    run("resume", "q")
    first, *others = worker.take(3)
    worker.settle(first, "reject")
    assert run("replay", "q", "--group", first["group"]) == "1 replayed.\n"
    assert worker.one()["group_seq"] == 1
    assert run("dead-letter", "q", "--group", "g3") == "2 dead-lettered.\n" and "rejected" in run("messages", "q.dlq")
    assert run("replay", "q.dlq") == "2 replayed.\n"
    Tcp(broker).subscribe("q")
    assert run("rebalance", "q") == "2 handed over.\n"
    assert run("purge", "q") == "4 purged.\n"
    run("delete", "q")
    assert not broker.queue("q")


def test_the_commands_list_and_end_what_clients_have(broker, run):
    device = Mqtt(broker, "device-7", clean=False, SessionExpiryInterval=600).subscribe("orders/#")
    [connection] = json.loads(run("clients", "--json"))["items"]
    assert "device-7" in run("clients") and "orders/#" in run("subscriptions")
    run("clients", "--disconnect", connection["id"])
    until(lambda: device.ending)
    Mqtt(broker).publish("orders/1", "for later", retain=True)
    assert "for later" in run("sessions", "--messages", "device-7") and "for later" in run("retained")
    run("sessions", "--delete", "device-7")
    run("retained", "--delete", "orders/1")
    assert "device-7" not in run("sessions") and "no such" in run("retained") and "no such" in run("transactions")
    run("create", "q")
    run("exchanges", "--add", "events", "--type", "topic")
    run("bindings", "--add", "events", "--queue", "q", "--routing-key", "eu.*")
    Tcp(broker).send("/exchanges/events/eu.paid", "")
    assert broker.queue("q")["ready"] == 1
    run("bindings", "--delete", run("bindings").splitlines()[1].split()[0])
    run("exchanges", "--delete", "events")
    assert "events" not in run("exchanges") + run("bindings")


class Terminal:
    def __init__(self, broker, *words):
        self.own, theirs = pty.openpty()
        subprocess.run(["stty", "rows", "20", "cols", "100"], stdin=theirs, check=True)
        command = ["setsid", "--ctty", BINARY, *words, "--api", broker.api_url]
        self.process, self.shown = subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs), b""

    def until(self, text):
        def has_come():
            if select.select([self.own], [], [], 0)[0]:
                self.shown += os.read(self.own, 1 << 16)
            return text.encode() in self.shown

        until(has_come, text)

    def end_with(self, keys):
        os.write(self.own, keys.encode())
        return self.process.wait(PATIENCE)


def test_a_terminal_is_asked_before_a_purge(broker):
    Tcp(broker).send("q", "")
    for answer, status, left in [("\n", 1, 1), ("y\n", 0, 0)]:
        terminal = Terminal(broker, "purge", "q")
        terminal.until("lose the 1 messages")
        assert (terminal.end_with(answer), broker.queue("q")["ready"]) == (status, left)


def test_top_shows_the_queues_and_says_when_its_figures_are_old(broker, run):
    Tcp(broker).send_all("deep\x1b[31m", [{"body": ""}] * 3)
    Tcp(broker).send("a", "")
    rows = run("top", "--count", "1", "--interval", "100ms").splitlines()[4:6]
    assert [row.split()[:2] for row in rows] == [["deep\\u{1b}[31m", "3"], ["a", "1"]]
    terminal = Terminal(broker, "top")
    terminal.until("no consumer")
    broker.kill()
    terminal.until("THESE FIGURES ARE")
    assert terminal.end_with("q") == 0
    terminal.until("\x1b[?1049l")


def test_a_file_after_serve_points_to_the_flag():
    assert "write --config my.toml" in lanemq("serve", "my.toml", check=False).stderr
