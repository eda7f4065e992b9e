"""The events about MQTT clients, and what the API knows of a device."""

import datetime
import json
import time

from harness import Amqp, Mqtt, Tcp, until
from harness.mqtt import Bare
from harness.stomp import Stomp, stomp_listener
from harness.users import ADMIN, ROOT, user

FLEET = """
[[topics]]
match = "devices/{device}/#"
group = "{device}"
[[queues]]
name = "fleet"
topics = ["devices/#", "$events/clients/#"]
"""


def test_each_way_to_come_and_go_has_its_event(start):
    broker = start(ADMIN + user("ann"))
    events = Mqtt(broker, login=ROOT).subscribe("$events/clients/d/+")

    def connect(**options):
        return Mqtt(broker, "d", login=("ann", "pw"), **options)

    def reasons(count):
        return [json.loads(message.payload)["reason"] for message in events.take(count)]

    device = connect(version=3, keep_alive=42, clean=False)
    message = events.one()
    event = json.loads(message.payload)
    assert abs(datetime.datetime.fromisoformat(event.pop("time")).timestamp() - time.time()) < 60
    address = f"127.0.0.1:{device.paho.socket().getsockname()[1]}"
    expected = {"event": "connected", "client": "d", "user": "ann", "address": address, "reason": "new-session"}
    assert (message.topic, event) == (
        "$events/clients/d/connected",
        expected | {"protocol_version": "3.1.1", "keep_alive": 42},
    )
    device.close()
    assert reasons(1) == ["disconnect"]
    connect(clean=False).vanish()
    assert reasons(2) == ["resumed-session", "lost"]
    connect(), connect()
    broker.api("sessions/d", "DELETE", login=ROOT)
    assert reasons(4) == ["new-session", "taken-over", "new-session", "operator"]
    connect(version=3).offer("forbidden")
    assert reasons(2)[1] == "not-allowed"
    connect().paho.socket().send(b"\xff\0")
    assert reasons(2)[1] == "error"


def test_silence_a_stop_and_a_crash_have_theirs_too(start):
    broker = start(FLEET)
    Bare(broker, "silent", keep_alive=1)
    broker.until_queue("fleet", ready=2)
    Mqtt(broker, "stopped")
    broker.stop()
    Mqtt(broker.start(), "crashed")
    events = [
        json.loads(message["body"]) for message in Tcp(broker.crash_and_restart()).subscribe("fleet").take(6, ack=True)
    ]
    left = {
        event["client"]: (event["reason"], bool(event["address"]))
        for event in events
        if event["event"] == "disconnected"
    }
    assert left == {"silent": ("keep-alive", True), "stopped": ("shutdown", True), "crashed": ("restart", True)}


def test_they_stand_in_a_devices_lane_in_order_with_its_messages(start):
    broker = start(FLEET)
    for _ in range(3):
        device = Mqtt(broker, "d7", will={"topic": "devices/d7/will", "payload": b"will", "qos": 1})
        device.publish_all("devices/d7/t", [b"1", b"2"])
        device.vanish()
    received = Amqp(broker).receiver("fleet").accept(15)
    assert {each.message.group_id for each in received} == {"d7"}
    bodies = [json.loads(each.body)["event"] if each.body[:1] == b"{" else each.body.decode() for each in received]
    assert bodies == ["connected", "1", "2", "disconnected", "will"] * 3


def test_nobody_can_forge_one(start):
    broker = start(stomp_listener())
    forged = "$events/clients/d/disconnected"
    events, client = Mqtt(broker).subscribe("$events/#"), Tcp(broker)
    assert events.answer(events.offer(forged)).value == 0x87
    Mqtt(broker, will={"topic": forged, "payload": b"{}"}, refused=True)
    assert "not allowed" in client.refusal("send", to=f"topic://{forged}", body="{}")
    Stomp(broker, client_id="d").disconnect()
    Mqtt(broker, "d/disconnected/+#%")
    assert events.one().topic == "$events/clients/d%2Fdisconnected%2F%2B%23%25/connected"


def test_a_failover_ends_the_presence_that_it_has_ended(plan):
    cluster = plan(FLEET).form()
    leader, *others = cluster.roles()
    Mqtt(leader, "d")
    leader.kill()
    survivor = cluster.until_led(*others)
    assert [json.loads(each["body"])["reason"] for each in Tcp(survivor).subscribe("fleet").take(2, ack=True)] == [
        "new-session",
        "restart",
    ]


def test_a_device_over_http_retains_reads_and_clears_within_its_rights(start):
    broker = start(user("ann", send=["topic://d/{user}/#"], receive=["topic://d/{user}/#"]) + ADMIN)
    ann = ("ann", "pw")

    def send(**fields):
        return broker.http(
            "/api/v1/messages", "POST", ann, body={"to": "topic://d/ann/state", "retain": True, **fields}
        )

    assert send(body="on" * 2000)[0] == 200 and "needs a topic" in send(to="q")[1]["error"]
    Mqtt(broker, login=ROOT).publish("d/bob/state", b"private", retain=True)
    broker.crash_and_restart()
    kept = Mqtt(broker, login=ann).subscribe("d/ann/#").one()
    assert (
        kept.retain
        and kept.payload.decode() == broker.api("retained/d%2Fann%2Fstate", login=ann)["body"] == "on" * 2000
    )
    send()
    assert [broker.http(f"/api/v1/retained/d%2F{name}%2Fstate", login=ann)[0] for name in ("ann", "bob", "eve")] == [
        404,
        403,
        403,
    ]


def test_the_api_lists_all_that_waits_for_a_session_and_says_when_it_was_last_seen(broker):
    device = Mqtt(broker, "d", version=3, clean=False, keep_alive=77).subscribe("t")
    until(lambda: broker.api("sessions/d")["last_seen_ms"] > 1500)
    device.paho._send_pingreq()
    until(lambda: broker.api("sessions/d")["last_seen_ms"] < 1500)
    device.close()
    bodies = [str(number) for number in range(1500)]
    Tcp(broker).send_all("topic://t", ({"body": body, "durable": int(body) % 7 != 3} for body in bodies))
    assert [message["body"] for message in broker.items("sessions/d/messages?limit=97")] == bodies
    session = broker.crash_and_restart().api("sessions/d")
    assert (session["connected"], session["protocol_version"], session["keep_alive"]) == (False, "3.1.1", 77)
    assert session["last_seen_ms"] > 0 and session["address"].startswith("127.0.0.1:")
    assert broker.http("/api/v1/sessions/nobody/messages")[0] == 404
