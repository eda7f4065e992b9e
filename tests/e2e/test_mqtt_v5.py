"""What MQTT 5 adds: properties, options, limits and reasons."""

import pytest
from harness import Mqtt
from harness.mqtt import Bare, field, user_properties


def test_a_request_keeps_its_properties_and_gets_its_response(broker):
    server, device = Mqtt(broker).subscribe("ask"), Mqtt(broker).subscribe("answer")
    pairs = [("b", "1"), ("a", "2"), ("b", "3")]
    told = {"ResponseTopic": "answer", "ContentType": "text/plain", "PayloadFormatIndicator": 1}
    device.publish("ask", "?", CorrelationData=b"\xff\x00", UserProperty=pairs, **told)
    request = server.one()
    assert user_properties(request) == pairs
    assert {name: getattr(request.properties, name) for name in told} == told
    server.publish(request.properties.ResponseTopic, "!", CorrelationData=request.properties.CorrelationData)
    assert device.one().properties.CorrelationData == b"\xff\x00"


def test_an_assigned_client_id_names_a_session(broker):
    first, second = (Mqtt(broker, "", SessionExpiryInterval=60).told.AssignedClientIdentifier for _ in range(2))
    assert first != second
    assert Mqtt(broker, first, clean=False).session_present


def test_topic_aliases_work_both_ways_within_their_maximum(broker):
    subscriber = Bare(broker, "c", TopicAliasMaximum=1).subscribe("long/#", 0)
    publisher = Mqtt(broker)
    most = publisher.told.TopicAliasMaximum
    for topic in ("long/a", "", "long/b", ""):
        publisher.publish(topic, TopicAlias=most)
    got = [subscriber.one() for _ in range(4)]
    got = [(message.topic, getattr(message.properties, "TopicAlias", None)) for message in got]
    assert got == [("long/a", 1), ("", 1), ("long/b", None), ("long/b", None)]
    publisher.offer("long/a", TopicAlias=most + 1)
    assert publisher.until_disconnected() == 0x94


def test_overlapping_subscriptions_give_one_copy_with_every_identifier(broker):
    client = Mqtt(broker, "c", clean=False, SessionExpiryInterval=60)
    client.subscribe("a/#", 0, identifier=1).subscribe("a/+", 2, identifier=2).subscribe("$share/g/b", identifier=3)
    client = Mqtt(broker.crash_and_restart(), "c", clean=False)
    client.publish("a/x", qos=2)
    message = client.one()
    assert (message.qos, sorted(message.properties.SubscriptionIdentifier)) == (2, [1, 2])
    client.publish("b")
    assert client.one().properties.SubscriptionIdentifier == [3]


def test_no_local_leaves_out_a_clients_own_messages(broker):
    client = Mqtt(broker).subscribe("t", noLocal=True)
    client.publish("t", "own")
    Mqtt(broker).publish("t", "other")
    assert client.one().payload == b"other"


def test_the_receive_maximum_covers_topics_and_shares_together(broker):
    client = Bare(broker, "c", ReceiveMaximum=2).subscribe("a", 1).subscribe("$share/g/b", 1)
    publisher = Mqtt(broker)
    for topic in "abab":
        publisher.publish(topic)
    unsettled = [client.one(), client.one()]
    for _ in range(2):
        client.expect_nothing()
        client.ack(Bare.PUBACK, unsettled.pop(0).mid)
        unsettled.append(client.one())


def test_only_what_is_over_the_clients_maximum_packet_size_is_left_out(broker):
    client = Bare(broker, "c", MaximumPacketSize=100, ReceiveMaximum=1, TopicAliasMaximum=5).subscribe("t", 1)
    Mqtt(broker).publish_all("t", [93 * "x", 92 * "x"])
    assert len(client.one().payload) == 92


def test_a_packet_over_the_servers_maximum_ends_the_connection(start):
    broker = start('[limits]\nmessage_size = "1KiB"')
    client = Mqtt(broker)
    client.publish("t", 1024 * "x")
    client.offer("t", client.told.MaximumPacketSize * "x")
    assert client.until_disconnected() == 0x95
    assert "limits.message_size" in client.ending[1].ReasonString


def test_refusals_have_a_code_and_on_request_a_reason(start):
    broker = start('[auth]\nanonymous = true\n[[users]]\nname = "anonymous"\nsend = ["topic://open"]')
    for wants_reason in (1, 0):
        client = Bare(broker, "c", RequestProblemInformation=wants_reason)
        client.publish("closed", b"", 1, 5)
        kind, body = client.read()
        assert (kind, body[:3], b"closed" in body) == (Bare.PUBACK, b"\x00\x05\x87", wants_reason)
        client.publish("open", b"", 1, 6)
        client.expect(Bare.PUBACK, 6)
    client = Mqtt(broker)
    assert client.try_subscribe("closed") == 0x87
    assert client.unsubscribe("closed")[0] == 0x11
    assert Mqtt(broker, version=3).try_subscribe("closed") == 0x80
    assert Mqtt(broker, will={"topic": "closed"}, refused=True).code == 0x87


def test_an_authentication_method_is_refused(broker):
    assert Mqtt(broker, refused=True, AuthenticationMethod="SCRAM-SHA-256").code == 0x8C


def test_a_protocol_error_is_named(broker):
    client = Bare(broker, "c")
    client.send(0x82, b"\x00\x01\x00" + field("a/#/b") + b"\x00")
    kind, body = client.read()
    assert (kind, body[0]) == (0xE0, 0x8F) and b"last level" in body
    assert client.input.read() == b""


def test_a_stopping_broker_says_so(broker):
    client = Mqtt(broker)
    broker.stop()
    assert client.until_disconnected() == 0x8B


def test_a_connect_that_cannot_be_answered_touches_no_session(broker):
    holder = Bare(broker, "c")
    with pytest.raises(ValueError, match="not enough values"):
        Bare(broker, "c", MaximumPacketSize=4)
    holder.expect_nothing()


@pytest.mark.parametrize(("filters", "code"), [(["t"] * 20, 0x95), (["$queue/#"], 0x8F)])
def test_a_subscribe_that_cannot_be_served_disconnects(broker, filters, code):
    client = Bare(broker, "c", MaximumPacketSize=20)
    client.send(0x82, b"\0\1\0" + b"".join(field(each) + b"\0" for each in filters))
    assert client.read() == (0xE0, bytes([code, 0]))
