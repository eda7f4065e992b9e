"""Bridges between two lanemq brokers: what travels, where it goes, and loops."""

import pytest
from harness import Amqp, Mqtt, Tcp, lanemq, until
from harness.bridges import bridge, listeners_at, status, until_error, until_status
from harness.mqtt import user_properties
from harness.network import own_subnet
from proton import int32

FED = 'topics = [{ match = "d/{id}", group = "{id}" }]\nqueues = [{ name = "uplink", topics = ["d/#"] }]\n'
PROTOCOLS = pytest.mark.parametrize("protocol", ["amqp", "mqtt"])
DIRECTIONS = pytest.mark.parametrize("direction", ["out", "in"])


def joined(start, protocol, direction, source, target, config="", target_config=""):
    """The broker that has the messages, the one that gets them, and whichever runs the bridge."""
    if direction == "out":
        receiver = start(target_config)
        sender = runner = start(config + bridge(receiver.url(protocol), "out", source, target))
    else:
        sender = start(config)
        receiver = runner = start(target_config + bridge(sender.url(protocol), "in", target, source))
    until_status(runner, state="connected")
    return sender, receiver, runner


@PROTOCOLS
@DIRECTIONS
def test_group_priority_time_topic_and_properties_travel(start, protocol, direction):
    site, centre, runner = joined(start, protocol, direction, "queue://uplink", "queue://plant", FED)
    told = {"MessageExpiryInterval": 1000, "UserProperty": [("priority", "7"), ("unit", "K")]}
    Mqtt(site).publish("d/7", "by mqtt", **told)
    Amqp(site).send("topic://d/7", "by amqp", priority=7, ttl=1000, properties={"unit": "K"})
    Tcp(site).send("topic://d/7", "by tcp", priority=7, ttl_ms=1_000_000, properties={"unit": "K"})
    arrived = Tcp(centre).subscribe("plant").take(3, ack=True)
    for sender, message in zip(("mqtt", "amqp", "tcp"), arrived, strict=True):
        assert 900_000 < message.pop("ttl_ms") <= 1_001_000
        expected = {"body": f"by {sender}", "address": "topic://d/7", "group": "7", "priority": 7}
        assert (expected | {"properties": {"unit": "K"}}).items() <= message.items()
    site.until_queue("uplink", ready=0, in_flight=0)
    until_status(runner, forwarded=3, last_error=None)
    assert 'lanemq_bridge_forwarded_total{bridge="link"} 3' in runner.http("/metrics")[1]
    assert "connected" in lanemq("bridges", "--api", runner.api_url).stdout


def test_an_amqp_message_keeps_its_types_and_a_delay_passes_once(start):
    site, centre, _ = joined(start, "amqp", "out", "uplink", "plant")
    sent = {"id": "m-1", "subject": "s", "properties": {"n": int32(7)}}
    Amqp(site).send("uplink", {"a": [1.5]}, annotations={"x-opt-delivery-delay": 1, "x-own": "kept"}, **sent)
    received = Amqp(centre).receiver("plant").one()
    assert received.body == {"a": [1.5]} and {key: getattr(received.message, key) for key in sent} == sent
    assert set(received.message.annotations) == {"x-own", "x-opt-seq"}


@PROTOCOLS
@DIRECTIONS
def test_topics_move_under_the_targets_filter(start, protocol, direction):
    site, centre, _ = joined(start, protocol, direction, "topic://d/#", "topic://sites/7/d/#")
    listener = Mqtt(centre).subscribe("sites/#")
    until(lambda: site.items("subscriptions"))
    Mqtt(site).publish("d/1/temp", "20", UserProperty=("unit", "K"))
    Amqp(site).send("topic://d/2", "21")
    first, second = listener.take(2)
    assert (first.topic, first.payload, second.topic, second.payload) == (
        "sites/7/d/1/temp",
        b"20",
        "sites/7/d/2",
        b"21",
    )
    assert ("unit", "K") in user_properties(first) and "lanemq-via" not in dict(user_properties(first))


def test_a_topics_messages_wait_through_a_restart_for_a_centre_that_is_not_there_yet(start):
    host = f"{own_subnet()}.1"
    site = start(bridge(f"mqtt://{host}", "out", "topic://d/#", "#"))
    until_error(site, "Connection refused")
    Mqtt(site).publish("d/1", "kept", retain=True)
    site.crash_and_restart()
    assert Mqtt(start(listeners_at(host))).subscribe("d/#").one().payload == b"kept"


@pytest.mark.parametrize(
    "ways", [("amqp out",) * 3, ("mqtt out",) * 3, ("amqp in", "mqtt in", "amqp in"), ("mqtt out", "amqp out")]
)
def test_a_message_goes_round_a_ring_once(start, ways):
    hosts = [f"{own_subnet()}.1" for _ in ways]
    # Dedup ids alone would stop it, but only within their window.
    config = '[queue_defaults]\ndedup_window = "0s"\n[[queues]]\nname = "seen"\ntopics = ["t/#"]\n'
    ring = []
    for host, following, way in zip(hosts, [*hosts[1:], hosts[0]], ways, strict=True):
        protocol, direction = way.split()
        ring.append(
            start(listeners_at(host) + config + bridge(f"{protocol}://{following}", direction, *["topic://t/#"] * 2))
        )
    until(
        lambda: all(
            len(broker.items("subscriptions")) == 2 and status(broker)["state"] == "connected" for broker in ring
        )
    )
    Tcp(ring[0]).send("topic://t/1", "once")
    until(lambda: "lanemq_duplicates_total 1" in ring[0].http("/metrics")[1] or status(ring[-1])["echoes"])
    assert [broker.queue("seen")["ready"] for broker in ring] == [1] * len(ring)


@PROTOCOLS
def test_a_topics_messages_wait_for_an_inbound_bridge_that_is_down(start, protocol):
    centre, site, _ = joined(start, protocol, "in", "topic://d/#", "queue://down")
    until(lambda: centre.items("subscriptions"))
    site.kill()
    Tcp(centre).send("topic://d/1", "meanwhile")
    assert Tcp(site.start()).subscribe("down").one()["body"] == "meanwhile"


def test_a_sender_cannot_choose_the_topic_that_an_inbound_bridge_shows(start):
    centre, site, _ = joined(start, "amqp", "in", "q", "q")
    Amqp(centre).send("q", "x", address="topic://admin/commands")
    assert Tcp(site).subscribe("q").one()["address"] == "q"


def test_a_message_may_go_back_to_another_queue_of_a_broker_without_an_identity(start, other):
    device = Mqtt(remote := other("mosquitto")).subscribe("done")
    device.publish("jobs", "x", retain=True)
    start(remote.bridge("3.1.1", "in", "q", "jobs", name="in") + remote.bridge("3.1.1", "out", "q", "done", name="out"))
    assert device.one().payload == b"x"


def test_a_ring_of_queues_ends_in_a_dead_letter_that_names_the_loop(start):
    hosts, config = [f"{own_subnet()}.1" for _ in range(2)], "[queue_defaults]\nmax_deliveries = 1\n"
    one, two = (
        start(listeners_at(a) + config + bridge(f"amqp://{b}", "out", "q", "q")) for a, b in (hosts, hosts[::-1])
    )
    Tcp(one).send("q", "round")
    assert Tcp(two).subscribe("q.dlq").one()["body"] == "round"
    until_error(two, "the bridges form a loop")


@PROTOCOLS
def test_tls_and_a_login_and_no_right_to_claim_a_topic(start, protocol):
    centre = start(
        'users = [{ name = "site", password = "p/w", send = ["queue://plant"], receive = ["queue://plant"] }]', tls=True
    )
    url, trust = centre.url(protocol), f'tls = {{ ca = "{centre.ca}" }}'
    good, wrong = (url.replace("//", f"//site:{password}@") for password in ("p%2Fw", "secret-guess"))
    links = [("link", good, trust), ("untrusted", good, ""), ("wrong", wrong, trust)]
    site = start(FED + "".join(bridge(to, "out", "uplink", "queue://plant", name, more) for name, to, more in links))
    Mqtt(site).publish("d/1", "x")
    assert Tcp(centre, ("site", "p/w")).subscribe("plant").one()["address"] == "plant"
    until_error(site, "TLS failed", "untrusted")
    until_error(site, "refused the", "wrong")
    assert "secret-guess" not in site.log + str(site.api("bridges"))


@PROTOCOLS
@DIRECTIONS
def test_a_message_that_the_other_side_refuses_is_a_dead_letter_and_the_rest_go_on(start, protocol, direction):
    strict = '[limits]\nmessage_size = "1KiB"\n[queue_defaults]\nrequire_group = true\n'
    patient = '[queue_defaults]\nmax_deliveries = 2\nretry_delay = "1ms"\n'
    site, centre, runner = joined(start, protocol, direction, "queue://uplink", "queue://plant", patient, strict)
    messages = [{"body": "no group"}, {"body": "x" * 300_000, "group": "g"}, {"body": "fine", "group": "g"}]
    Tcp(site).send_all("uplink", messages)
    assert Tcp(centre).subscribe("plant").one()["body"] == "fine"
    assert sorted(len(each["body"]) for each in Tcp(site).subscribe("uplink.dlq").take(2)) == [8, 300_000]
    assert "a message was refused" in status(runner)["last_error"]


@PROTOCOLS
@pytest.mark.parametrize(("direction", "when_full"), [("out", "block"), ("in", "block"), ("in", "reject")])
def test_a_full_queue_holds_the_bridge_back_in_order(start, protocol, direction, when_full):
    small = f'[[queues]]\nname = "plant"\nmax_messages = 500\nwhen_full = "{when_full}"\n'
    site, centre, _ = joined(start, protocol, direction, "queue://uplink", "queue://plant", "", small)
    bodies = [str(n) for n in range(3000)]
    Tcp(site).send_all("uplink", ({"body": body, "group": "g"} for body in bodies))
    centre.until_queue("plant", ready=500)
    assert [each["body"] for each in Tcp(centre).subscribe("plant").take(3000, ack=True)] == bodies


def test_in_a_cluster_a_bridge_runs_once_and_moves_with_the_leader(plan, start):
    centre = start()
    cluster = plan(bridge(centre.url("amqp"), "out", "uplink", "plant")).form()
    leader, *others = cluster.roles()
    Tcp(others[0]).send("uplink", "1", group="g")
    (consumer := Tcp(centre).subscribe("plant")).take(1, ack=True)
    assert [each["protocol"] for each in centre.items("connections")].count("amqp") == 1
    leader.kill()
    Tcp(cluster.until_led(*others)).send("uplink", "2", group="g")
    assert consumer.one()["body"] == "2"
    assert [status(node)["state"] for node in others] == ["connected"] * 2


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (bridge("http://u:hush@x", "out", "a", "b"), "write it as amqp://"),
        (bridge("mqtt://x", "out", "a/#", "a/#"), 'did you mean "topic://a/#"'),
        (bridge("mqtt://x", "out", "topic://a/+", "b/+/c"), "only the start of a topic"),
        (bridge("amqp://x", "both", "a", "b"), "direction"),
        (bridge("amqp://x", "out", "$share/g/a", "b"), "a share would end"),
        (bridge("mqtt://x", "in", "a", "b/#/c"), "the whole last level"),
        (bridge("amqp://x", "in", "a", "b", more='discover = "centre"'), "anybody can announce"),
        (bridge("amqps://x", "in", "a", "b", more='tls = { ca = "none.crt" }'), "cannot read"),
        (bridge("amqp://x", "in", "a", "b") * 2, "has this name already"),
    ],
)
def test_a_wrong_bridge_is_refused_with_its_cause(tmp_path, entry, cause):
    (tmp_path / "lanemq.toml").write_text(entry)
    told = lanemq("check", "--config", tmp_path / "lanemq.toml", check=False).stderr
    assert cause in told and "hush" not in told
