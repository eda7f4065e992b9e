"""One connection with a chosen client id, several topics and a state."""

import json

import pytest
from harness import Mqtt, Tcp, lanemq, until
from harness.bridges import status, until_status


def bridge(url, *topics, more=""):
    entries = "".join(
        f'[[bridges.topics]]\ndirection = "{direction}"\nlocal = "{local}"\nremote = "{remote}"\n'
        for direction, local, remote in topics
    )
    return f'[[bridges]]\nname = "link"\nurl = "{url}"\nclient_id = "site-7"\n{more}\n{entries}'


TOPICS = [
    ("out", "topic://up/+/t", "sites/7/+/t"),
    ("out", "outbox", "sites/7/queued"),
    ("in", "topic://#", "sites/7/down/#"),
    ("in", "inbox", "sites/7/work"),
    ("both", "topic://shared/#", "sites/7/shared/#"),
]


def until_subscribed(site, peer, topic, received):
    """The other broker does not say when a subscription stands, so this sends until one message arrives."""
    sender = Mqtt(peer)
    until(lambda: sender.publish(topic, b"probe") or not received.messages.empty(), "the subscription")
    sender.publish(topic, b"last probe")
    until(lambda: received.one().payload == b"last probe")
    assert status(site)["state"] == "connected"
    return sender


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_several_topics_go_both_ways_under_the_id_that_mosquitto_grants_rights_to(start, other, tmp_path, version):
    (acl := tmp_path / "acl").write_text("pattern readwrite sites/7/#\npattern write state/%c\npattern read state/#\n")
    peer = other("mosquitto", f"acl_file {acl}")
    there = Mqtt(peer).subscribe("sites/7/+/t").subscribe("sites/7/queued").subscribe("sites/7/shared/#")
    more = f'mqtt_version = "{version}"\nstate_topic = "state/site-7"'
    site = start(bridge(f"mqtt://127.0.0.1:{peer.ports[version]}", *TOPICS, more=more))
    here = Mqtt(site).subscribe("valve").subscribe("shared/#")
    sender = until_subscribed(site, peer, "sites/7/down/valve", here)

    local = Tcp(site)
    for to, topic in [
        ("topic://up/1/t", "sites/7/1/t"),
        ("outbox", "sites/7/queued"),
        ("topic://shared/a", "sites/7/shared/a"),
    ]:
        local.send(to, "x")
        assert there.one().topic == topic
    for topic in ("work", "shared/b", "down/valve"):
        sender.publish(f"sites/7/{topic}")
    assert [message.topic for message in here.take(3)] == ["shared/a", "shared/b", "valve"]
    assert local.subscribe("inbox").one()["address"] == "topic://sites/7/work"
    assert peer.log.count("as site-7 ") == 1 and status(site)["direction"] == "both"

    states = [Mqtt(each).subscribe("state/site-7") for each in (site, peer)]
    assert [state.one().payload for state in states] == [b"1", b"1"]
    site.kill()
    assert states[1].one().payload == b"0"


def test_the_state_here_follows_the_link(start):
    centre = start()
    site = start(
        f'[[bridges]]\nname = "link"\nurl = "{centre.url("amqp")}"\n'
        'direction = "out"\nlocal = "q"\nremote = "q"\nstate_topic = "link"'
    )
    until_status(site, state="connected")
    state = Mqtt(site).subscribe("link")
    assert state.one().payload == b"1"
    centre.kill()
    assert state.one().payload == b"0"


def test_a_topic_that_is_taken_out_is_no_longer_subscribed_and_lanemq_knows_its_own_under_any_id(start):
    centre = start()
    both = [("in", f"topic://{name}/#", f"{name}/#") for name in "ab"]
    site = start(
        bridge(centre.url("mqtt"), *both, ("out", "topic://a/#", "a/#")) + '[[queues]]\nname = "copy"\ntopics = ["a/#"]'
    )

    def filters():
        return {each["filter"] for each in centre.items("subscriptions") if each["subscriber"] == "session site-7"}

    until(lambda: filters() == {"a/#", "b/#"})
    here = Mqtt(site).subscribe("a/#")
    Mqtt(centre).publish("a/1")
    assert here.one().topic == "a/1"
    assert "dedup" in json.dumps(Tcp(site).subscribe("copy").one())
    until_status(site, echoes=1)
    site.reload(bridge(centre.url("mqtt"), both[1]))
    until(lambda: filters() == {"b/#"})


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (bridge("amqp://localhost", TOPICS[0]), "needs a url with mqtt://"),
        (bridge("mqtt://localhost", TOPICS[0], more='local = "q"'), "stands beside topics"),
        (bridge("mqtt://localhost", TOPICS[0], TOPICS[0]), "the same messages already"),
        (bridge("mqtt://localhost", ("in", "a", "s/#"), ("in", "b", "s/b/#")), "the same messages already"),
        (bridge("mqtt://localhost", ("in", "q", "queue://q")), "name a topic filter"),
        (bridge("mqtt://localhost", ("out", "topic://a/+/b", "x/+/c")), "only the start of a topic"),
        (bridge("mqtt://localhost", TOPICS[0], more='state_topic = "a/#"'), "state_topic"),
        (
            bridge("mqtt://localhost", TOPICS[0]) + bridge("mqtt://localhost", TOPICS[1]).replace("link", "two"),
            "each other's connection",
        ),
    ],
)
def test_a_mistake_is_named(tmp_path, config, cause):
    (tmp_path / "bad.toml").write_text(config)
    assert cause in lanemq("check", "--config", tmp_path / "bad.toml", check=False).stderr
