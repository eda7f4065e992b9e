"""Finding messages in a queue, and deleting or moving them."""

import json
import urllib.parse

import pytest
from harness import Amqp, Mqtt, Tcp, lanemq, until
from harness.amqp091 import Pika
from harness.users import ADMIN, ROOT, user


def found(broker, queue="orders", **filters):
    return broker.items(f"queues/{queue}/messages?{urllib.parse.urlencode(filters)}")


def bodies(broker, queue="orders", **filters):
    return [message["body"] for message in found(broker, queue, **filters)]


def refusal(broker, route, method="POST", **body):
    status, answer = broker.http(f"/api/v1/{route}", method, body=body or None)
    return status, answer["error"]


def orders(broker, count, groups=3, **fields):
    each = ({"body": f"Order {n}", "group": f"g{n % groups}", "properties": {"n": n}, **fields} for n in range(count))
    Tcp(broker).send_all("orders", each)
    broker.api("queues/held", "PUT")


def test_a_search_finds_by_selector_id_and_text_among_messages_that_are_only_on_disk(broker):
    orders(broker, 5000, groups=50)
    Amqp(broker).send("orders", "by AMQP", id="inv-1", correlation_id="ask-1", durable=True)
    Pika(broker).confirming().publish("orders", "by pika", message_id="it's-2", delivery_mode=2)
    Mqtt(broker).publish("$queue/orders", "by MQTT", UserProperty=[("site", "oslo"), ("dedup-id", "d-3")])
    broker.crash_and_restart()
    assert bodies(broker, selector="n = 4711") == bodies(broker, text="oRDER 4711") == ["Order 4711"]
    assert bodies(broker, selector="site = 'oslo'") == bodies(broker, id="d-3") == ["by MQTT"]
    assert bodies(broker, id="inv-1") == bodies(broker, id=" ask-1") == ["by AMQP"]
    assert bodies(broker, id="it's-2") == ["by pika"]
    [message] = found(broker, selector="n < 60", group="g7", text="57")
    assert (bodies(broker, id=message["id"]), bodies(broker, id=message["seq"])) == (["Order 57"], [])
    assert sorted(bodies(broker, selector="n >= 4000", limit=70)) == [f"Order {n}" for n in range(4000, 5000)]
    assert broker.api("queues/orders/messages?text=nowhere")["examined"] > 0
    assert "bad selector" in refusal(broker, "queues/orders/messages?selector=n%3D", "GET")[1]
    assert "must not be empty" in refusal(broker, "queues/orders/move", to="held", selector="")[1]


def test_a_monitor_cannot_learn_contents_by_searching(start):
    broker = start(ADMIN + user("eye", password="eye", monitor=True))
    Tcp(broker, ROOT).send("orders", "secret")
    [message] = broker.api("queues/orders/messages", login=("eye", "eye"))["items"]
    for route in ["?text=secret", "?selector=a%3D1", "?id=1", f"/{message['id']}/body"]:
        assert broker.http(f"/api/v1/queues/orders/messages{route}", login=("eye", "eye"))[0] == 403


@pytest.mark.parametrize("durable", [True, False])
def test_a_move_keeps_each_lane_in_order_and_leaves_what_is_in_flight(broker, durable):
    orders(broker, 3000, durable=durable)
    held = Tcp(broker).subscribe("orders", credit=1).one()
    assert broker.post("queues/orders/move", to="held", selector="n < 2500") == {
        "count": 2499,
        "skipped": 1,
        "cause": "the message is with a consumer",
    }
    if durable:
        broker.crash_and_restart()
    assert [broker.queue(name)["ready"] + broker.queue(name)["in_flight"] for name in ("orders", "held")] == [501, 2499]
    received = Tcp(broker).subscribe("held").take(2499, ack=True)
    for lane in range(3):
        expected = [n for n in range(lane, 2500, 3) if n != held["properties"]["n"]]
        assert [each["properties"]["n"] for each in received if each["group"] == f"g{lane}"] == expected


def test_one_message_a_group_or_a_selection_moves_and_one_is_deleted_for_good(broker):
    orders(broker, 9)
    ids = {message["body"][-1]: message["id"] for message in found(broker)}
    assert broker.post(f"queues/orders/messages/{ids['3']}/move", to="held") == {"count": 1}
    assert broker.post("queues/orders/move", to="held", group="g1")["count"] == 3
    assert broker.post("queues/orders/move", to="held", ids=[ids["8"], ids["2"], ids["3"]])["skipped"] == 1
    broker.api(f"queues/orders/messages/{ids['5']}", "DELETE")
    assert refusal(broker, f"queues/orders/messages/{ids['5']}", "DELETE")[0] == 404
    broker.crash_and_restart()
    assert [body[-1] for body in bodies(broker)] == list("06")
    assert [body[-1] for body in bodies(broker, "held")] == list("314728")
    Tcp(broker).subscribe("orders").one()
    in_flight = f"queues/orders/messages/{found(broker)[0]['id']}"
    assert refusal(broker, in_flight, "DELETE")[0] == refusal(broker, f"{in_flight}/move", to="held")[0] == 409
    assert refusal(broker, "queues/orders/move", to="hold") == (404, 'there is no queue "hold"')
    assert refusal(broker, "queues/orders/move", to="orders")[0] == 400


@pytest.mark.parametrize(
    ("settings", "moved", "cause"),
    [
        ({"max_messages": 2}, 2, "is full"),
        ({"max_messages": 2, "when_full": "drop-oldest"}, 2, "is full"),
        ({"max_length": 1, "when_full": "drop-oldest"}, 1, "is full"),
        ({"last_value": True}, 1, "last value"),
    ],
)
def test_a_move_stops_where_it_would_lose_a_message(broker, settings, moved, cause):
    orders(broker, 5, groups=1)
    broker.api("queues/held", "PUT", settings)
    error = refusal(broker, "queues/orders/move", to="held")[1]
    assert cause in error and f"{moved} moved before" in error
    assert bodies(broker, "held") + bodies(broker) == [f"Order {n}" for n in range(5)]


def test_a_message_that_moves_back_is_no_duplicate_and_an_old_one_does_not_expire_on_arrival(broker):
    Tcp(broker).send("orders", "once", dedup_id="d")
    broker.api("queues/held", "PUT")
    for source, target in [("orders", "held"), ("held", "orders")] * 2:
        assert broker.post(f"queues/{source}/move", to=target)["count"] == 1
        assert bodies(broker, target) == ["once"]
    until(lambda: found(broker)[0]["age_ms"] > 2000)
    broker.api("queues/held", "PUT", {"ttl": "2s"})
    broker.post("queues/orders/move", to="held")
    assert broker.queue("held")["counts"]["enqueued"] == 3


def test_a_message_that_is_set_aside_leaves_its_queues_deadline_behind(broker):
    broker.api("queues/orders", "PUT", body={"ttl": "1h"})
    orders(broker, 1)
    orders(broker, 2, ttl_ms=600_000)
    broker.api("queues/held.dlq", "PUT")
    broker.api("queues/orders/move", "POST", body={"to": "held.dlq", "text": "Order 1"})
    broker.api("queues/orders/move", "POST", body={"to": "held"})
    assert ["ttl_ms" in each for queue in ("held", "held.dlq") for each in found(broker, queue)] == [False, True, False]


def test_ticked_messages_move_in_their_lanes_order_also_after_a_replay(broker):
    broker.api("queues/orders", "PUT", body={"on_dead_letter": "park"})
    orders(broker, 3, groups=1)
    [first] = broker.api("queues/orders/receive", "POST", body={"max": 1})["messages"]
    broker.api("queues/orders/reject", "POST", body={"tags": [first["tag"]]})
    broker.api("queues/orders.dlq/replay", "POST")
    ids = [message["id"] for message in found(broker)]
    broker.api("queues/orders/move", "POST", body={"to": "held", "ids": ids[::-1], "delayed": False})
    assert bodies(broker, "held") == ["Order 0", "Order 1", "Order 2"]


def test_a_move_replaces_no_last_value_of_a_group_that_the_queue_gives(broker):
    Tcp(broker).send_all("orders", [{"body": "one"}, {"body": "two"}])
    broker.api("queues/held", "PUT", body={"last_value": True, "auto_group": "queue"})
    assert "last value" in refusal(broker, "queues/orders/move", to="held")[1]
    assert (bodies(broker, "held"), bodies(broker)) == (["one"], ["two"])


def test_delayed_messages_are_listed_and_stay_delayed_when_they_move(broker):
    for body, hours in [("later", 2), ("sooner", 1), ("never", 3)]:
        Tcp(broker).send("orders", body, group=body, delay_ms=hours * 3_600_000)
    Tcp(broker).send("other", "", delay_ms=60_000)
    broker.api("queues/held", "PUT")
    sooner, _, never = found(broker, delayed="true", limit=1)
    assert 3_500_000 < sooner["due_in_ms"] <= 3_600_000 and not found(broker)
    assert bodies(broker, delayed="true", group="later") == bodies(broker, delayed="true", text="late") == ["later"]
    broker.api(f"queues/orders/messages/{never['id']}", "DELETE")
    broker.post(f"queues/orders/messages/{sooner['id']}/move", to="held")
    broker.crash_and_restart()
    assert [bodies(broker, name, delayed="true") for name in ("orders", "held")] == [["later"], ["sooner"]]


def test_a_dead_letter_can_be_replayed_from_the_dead_letter_queue_that_it_has_moved_to(broker):
    orders(broker, 1)
    worker = Tcp(broker).subscribe("orders")
    worker.settle(worker.one(), "reject")
    broker.api("queues/aside.dlq", "PUT")
    broker.post("queues/orders.dlq/move", to="aside.dlq")
    assert [queue["name"] for queue in broker.items("queues?dead_letters=true")] == ["aside.dlq", "orders.dlq"]
    assert broker.post("queues/aside.dlq/replay")["count"] == 1
    assert worker.one()["body"] == "Order 0"


def test_the_command_line_finds_an_order_and_moves_it(broker):
    def run(*words, **options):
        return lanemq(*words, "--api", broker.api_url, **options)

    orders(broker, 2000)
    Tcp(broker).send("orders", "\x1b[2Jbad\nnews", properties={"n": -1})
    [_, row] = run("messages", "orders", "--selector", "n = 1234").stdout.splitlines()
    assert row.endswith("Order 1234")
    assert "\\u{1b}[2Jbad\\nnews" in run("messages", "orders", "--selector", "n < 0").stdout
    assert run("message", "orders", row.split()[0], "--body").stdout == "Order 1234"
    assert json.loads(run("message", "orders", row.split()[0]).stdout)["properties"] == {"n": 1234}
    run("message", "orders", row.split()[0], "--move-to", "held")
    assert run("messages", "orders", "--text", "order 19", "--group", "g0", "--move-to", "held").stdout == "36 moved.\n"
    [first] = json.loads(run("messages", "held", "--limit", "1", "--json").stdout)["items"]
    run("message", "held", first["id"], "--delete")
    assert first["body"] == "Order 1234" and broker.queue("held")["ready"] == 36
    Tcp(broker).subscribe("held").one()
    left = run("messages", "held", "--move-to", "orders", check=False)
    assert (left.returncode, left.stdout) == (1, "35 moved.\n") and "with a consumer" in left.stderr
