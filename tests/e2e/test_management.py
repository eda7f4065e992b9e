"""What an operator sees of queues, lanes and clients, and does to them."""

import pytest
from harness import Amqp, Mqtt, Tcp, until
from proton import symbol
from proton.reactor import Selector


def fill(broker, *bodies, queue="q"):
    Tcp(broker).send_all(queue, ({"body": body, "group": body[0]} for body in bodies))


def bodies(messages):
    return [message["body"] if isinstance(message, dict) else message.body for message in messages]


def waits(broker, group="a"):
    return broker.api(f"queues/q/groups/{group}")["waiting_for"]


def test_a_declared_queue_is_durable_and_can_be_changed(broker):
    assert broker.http("/api/v1/queues/q", "PUT", body={"topics": ["a/#"], "max_messages": 5})[0] == 201
    Mqtt(broker.crash_and_restart()).publish("a/1")
    settings = broker.api("queues/q/settings")
    assert (settings["topics"], settings["max_messages"], broker.queue("q")["ready"]) == (["a/#"], 5, 1)
    assert broker.api("queues/q", "PUT", settings) == settings
    assert broker.api("queues/q", "PUT", {"topics": ["b"], "affinity": "Balanced"})["max_messages"] is None
    Mqtt(broker.crash_and_restart()).publish("a/1")
    assert (broker.queue("q")["ready"], broker.api("queues/q/settings")["affinity"]) == (1, "balanced")
    assert broker.api("queues/q", "DELETE") == {"count": 1}
    assert broker.crash_and_restart().queue("q") is None


def test_the_file_has_the_last_word(broker):
    broker.api("queues/q", "PUT", {"max_deliveries": 3})
    broker.kill()
    broker.configure('[[queues]]\nname = "q"\nmax_deliveries = 7')
    assert broker.start().api("queues/q/settings")["max_deliveries"] == 7
    for method in ("PUT", "DELETE"):
        status, answer = broker.http("/api/v1/queues/q", method)
        assert status == 409 and "configuration file" in answer["error"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"autogroup": "queue"}, "did you mean auto_group"),
        ({"max_deliveries": 1.5}, "whole number"),
        ({"ttl": 5}, "unit"),
    ],
)
def test_bad_settings_create_nothing(broker, settings, cause):
    status, answer = broker.http("/api/v1/queues/q", "PUT", body=settings)
    assert status == 400 and cause in answer["error"] and broker.queue("q") is None


def test_a_paused_queue_takes_messages_and_stays_paused(broker):
    fill(broker, "a1")
    broker.post("queues/q/pause")
    consumer = Amqp(broker.crash_and_restart()).receiver("q")
    fill(broker, "a2")
    assert consumer.drain() == [] and waits(broker) == "operator"
    consumer.link.flow(2)
    consumer.client.sync()
    broker.post("queues/q/resume")
    assert bodies(consumer.accept(2)) == ["a1", "a2"]


def test_a_purge_spares_what_is_in_flight(broker):
    Tcp(broker).send_all("q", ({"body": "", "group": str(number % 5000)} for number in range(12_000)))
    Tcp(broker).send("q", "", delay_ms=3_600_000)
    Tcp(broker).subscribe("q", credit=1).one()
    assert broker.post("queues/q/purge") == {"count": 12_000}
    assert {"ready": 1, "delayed": 0}.items() <= broker.crash_and_restart().queue("q").items()


def test_lanes_show_their_depth_owner_and_age_and_listing_changes_nothing(broker):
    fill(broker, "a1", "a2", "a3", "a4", "a5", "b1", "b2", "b3", "c1")
    consumer = Amqp(broker.crash_and_restart()).receiver("q")
    first = consumer.one()
    lanes, again = (broker.api("queues/q/groups?order=depth")["items"] for _ in range(2))
    assert [{**lane, "oldest_age_ms": 0} for lane in lanes] == [{**lane, "oldest_age_ms": 0} for lane in again]
    assert [(lane["group"], lane["ready"], lane["in_flight"]) for lane in lanes] == [
        ("a", 4, 1),
        ("b", 3, 0),
        ("c", 1, 0),
    ]
    assert [lane["owner"] for lane in lanes] == [broker.items("queues/q/consumers")[0]["name"], None, None]
    assert all(lane["oldest_age_ms"] > 0 for lane in lanes)
    assert 'lanemq_queue_ready_groups{queue="q"} 3\n' in broker.http("/metrics")[1]
    first.accept()
    rest = consumer.accept(7)
    consumer.client.sync()
    assert 'lanemq_queue_ready_groups{queue="q"} 1\n' in broker.http("/metrics")[1]
    rest.append(consumer.one())
    assert {received.message.delivery_count for received in rest} == {0}
    assert sorted(bodies(rest), key=lambda body: body[0]) == ["a2", "a3", "a4", "a5", "b1", "b2", "b3", "c1"]


def test_a_lane_says_what_it_waits_for(start):
    broker = start('[queue_defaults]\nretry_delay = "1h"')
    fill(broker, "a1", "a2", "b1")
    assert waits(broker) == "consumer"
    client = Amqp(broker)
    picky = client.receiver("q", options=Selector("never = 1"))
    assert waits(broker) == "credit"
    picky.link.flow(1)
    client.sync()
    assert waits(broker) == "selector"
    held = client.receiver("q").one()
    assert waits(broker) == "ack"
    assert broker.post("queues/q/groups/a/move")["to"] and waits(broker) == "handover"
    held.fail({symbol("x-opt-delivery-delay"): 60_000}).client.sync()
    assert waits(broker) == "retry"
    broker.post("queues/q/groups/a/park")
    assert waits(broker) == "operator"
    assert [lane["group"] for lane in broker.items("queues/q/groups?waiting_for=operator")] == ["a"]


def test_a_moved_lane_goes_on_in_order_once_it_has_settled(broker):
    fill(broker, "a1", "a2")
    old, new = Amqp(broker).receiver("q"), Amqp(broker).receiver("q")
    held = old.one()
    broker.post("queues/q/groups/a/move", to=broker.items("queues/q/consumers")[1]["name"])
    assert old.drain() == new.drain() == []
    held.accept()
    assert old.drain() == [] and bodies(new.drain()) == ["a2"]


def test_a_rebalance_evens_out_a_sticky_queue(broker):
    fill(broker, *"abcdef")
    Tcp(broker).subscribe("q").take(6, ack=True)
    Tcp(broker).subscribe("q")
    assert broker.post("queues/q/rebalance") == {"count": 3}
    until(lambda: [consumer["groups"] for consumer in broker.items("queues/q/consumers")] == [3, 3])


def test_a_lane_is_dead_lettered_and_replayed_in_order(broker):
    fill(broker, "a1", "a2", "a3", "b1")
    assert broker.crash_and_restart().post("queues/q/groups/a/dead-letter") == {"count": 3}
    dead = broker.items("queues/q.dlq/messages")
    assert [(message["body"], message["dead_source"]) for message in dead] == [("a1", "q"), ("a2", "q"), ("a3", "q")]
    assert broker.post(f"queues/q.dlq/messages/{dead[0]['id']}/replay") == {"count": 1}
    assert broker.post("queues/q.dlq/replay") == {"count": 2, "skipped": 0, "cause": None}
    again = broker.crash_and_restart().items("queues/q/messages?group=a")
    assert bodies(again) == ["a1", "a2", "a3"] and "dead_reason" not in again[0]
    assert broker.http(f"/api/v1/queues/q/messages/{again[0]['id']}/replay", "POST")[0] == 409


def test_a_parked_lane_is_replayed_from_where_its_dead_letter_went(broker):
    broker.api("queues/q", "PUT", {"on_dead_letter": "park"})
    fill(broker, "a1")
    Amqp(broker).receiver("q").one().reject().client.sync()
    broker.api("queues/q", "PUT", {"on_dead_letter": "park", "dead_letter": "other.dlq"})
    assert broker.crash_and_restart().post("queues/q/groups/a/replay") == {"count": 1}


def test_a_replay_leaves_a_newer_last_value_alone_and_says_so(broker):
    broker.api("queues/q", "PUT", {"last_value": True})
    fill(broker, "a1", "b1")
    for group in "ab":
        broker.post(f"queues/q/groups/{group}/dead-letter")
    fill(broker, "a2")
    answer = broker.post("queues/q.dlq/replay")
    assert (answer["count"], answer["skipped"]) == (1, 1) and "last value" in answer["cause"]
    assert sorted(bodies(broker.items("queues/q/messages"))) == ["a2", "b1"]


def test_a_change_with_input_that_it_would_ignore_is_refused(broker):
    fill(broker, "a1", "b1")
    assert broker.http("/api/v1/queues/q/purge?group=a", "POST")[0] == 400
    assert broker.http("/api/v1/queues/q/purge", "POST", body={"group": "a"})[0] == 400
    assert broker.queue("q")["ready"] == 2


def test_lists_are_paged_and_searched(broker):
    Tcp(broker).send_all("q", ({"body": str(number), "group": f"g{number % 9000}"} for number in range(10_000)))
    assert len(broker.api("queues/q/groups")["items"]) == 100 and broker.queue("q")["ready_groups"] == 9000
    assert sorted(lane["group"] for lane in broker.items("queues/q/groups?limit=1000")) == sorted(
        f"g{n}" for n in range(9000)
    )
    assert [lane["group"] for lane in broker.api("queues/q/groups?search=g8999")["items"]] == ["g8999"]
    assert sorted(map(int, bodies(broker.items("queues/q/messages?limit=999")))) == list(range(10_000))
    for name in "cab":
        broker.api(f"queues/{name}", "PUT")
    assert [queue["name"] for queue in broker.items("queues?limit=1")] == ["a", "b", "c", "q"]
    assert broker.http("/api/v1/queues/q/groups?cursor=x")[0] == broker.http("/api/v1/queues?limit=0")[0] == 400


def test_a_list_previews_a_message_and_its_own_route_has_all_of_it(broker):
    fill(broker, "a" + "é" * 5000)
    [preview] = broker.items("queues/q/messages")
    assert (preview["body"], preview["truncated"], preview["body_bytes"]) == ("a" + "é" * 511, True, 10_001)
    assert broker.api(f"queues/q/messages/{preview['id']}")["body"] == "a" + "é" * 5000


def test_clients_are_listed_and_can_be_ended(broker):
    watcher = Tcp(broker).subscribe("topic://gone")
    device = Mqtt(broker, "d/7", will={"topic": "gone", "payload": "d7"}, SessionExpiryInterval=60).subscribe("c/+")
    device.publish("state/7", "on", retain=True)
    [connection] = broker.items("connections?search=d/7")
    assert connection["protocol"] == "mqtt" and len(broker.items("connections?limit=1")) == 2
    assert {each["filter"] for each in broker.items("subscriptions?limit=1")} == {"c/+", "gone"}
    broker.api(f"connections/{connection['id']}", "DELETE")
    assert device.until_disconnected().value == 0x98 and watcher.one()["body"] == "d7"
    assert [(session["client"], session["connected"]) for session in broker.items("sessions")] == [("d/7", False)]
    assert bodies(broker.items("retained")) == ["on"]
    until(lambda: broker.items("retained?search=$SYS/broker/version"))
    broker.api("sessions/d%2F7", "DELETE")
    broker.api("retained/state%2F7", "DELETE")
    assert broker.crash_and_restart().items("sessions") == broker.items("retained?search=state/") == []
