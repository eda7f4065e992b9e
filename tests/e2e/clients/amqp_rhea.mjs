// Each feature that rhea can express. Usage: node amqp_rhea.mjs AMQP_URL MQTT_URL [CA_FILE]
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { setImmediate } from "node:timers/promises";

import mqtt from "mqtt";
import rhea from "rhea";
import WebSocket from "ws";

const [url, mqttUrl, caFile] = process.argv.slice(2);
const ca = caFile && readFileSync(caFile);

function open(options = {}) {
  const { protocol, hostname, port } = new URL(url);
  const transport = protocol.startsWith("ws")
    ? { connection_details: rhea.websocket_connect(WebSocket)(url, ["binary", "AMQPWSB10", "amqp"], { ca }) }
    : { host: hostname, port, ca, transport: ca ? "tls" : "tcp" };
  return rhea.create_container().connect({ reconnect: false, ...transport, ...options });
}

async function connect(options) {
  const connection = open(options);
  await once(connection, "connection_open");
  return connection;
}

/** The name of the outcome. */
async function send(connection, address, body, fields = {}) {
  const sender = connection.open_sender({ target: { address } });
  await once(sender, "sendable");
  sender.send({ body, durable: true, ...fields });
  return Promise.race(["accepted", "rejected"].map((outcome) => once(sender, outcome).then(() => outcome)));
}

async function receiver(connection, source, options = {}) {
  const link = connection.open_receiver({ source, credit_window: 0, autoaccept: false, ...options });
  await once(link, "receiver_open");
  return link;
}

async function one(link) {
  link.add_credit(1);
  return (await once(link, "message"))[0];
}

/** Accepts all that the broker has for the link now, and gives the bodies. */
async function drain(link) {
  const bodies = [];
  const take = ({ message, delivery }) => {
    bodies.push(message.body);
    delivery.accept();
  };
  // rhea would send the flow before earlier dispositions.
  await setImmediate();
  link.on("message", take);
  link.add_credit(100);
  link.drain_credit();
  await once(link, "receiver_drained");
  link.off("message", take);
  link.drain = false;
  return bodies;
}

async function end(link, how = "close") {
  await setImmediate();
  link[how]();
  await once(link, "receiver_close");
}

async function refusal(connection, source) {
  const link = connection.open_receiver({ source });
  await once(link, "receiver_error");
  return link.error.condition;
}

const checks = {
  async "groups and priority"(client) {
    for (const [body, priority] of Object.entries({ b1: 5, a1: 1, b2: 5, a2: 9, a3: 1 })) {
      await send(client, "lanes", body, { group_id: body[0], priority });
    }
    const link = await receiver(client, "lanes");
    const rounds = [await drain(link), await drain(link), await drain(link)];
    assert.deepEqual(rounds, [["a1", "b1"], ["a2", "b2"], ["a3"]]);
  },

  async "closing a group, and the flag for its next owner"(client) {
    await send(client, "closing", "last", { group_id: "g", group_sequence: 0xffffffff });
    assert.deepEqual(await drain(await receiver(client, "closing")), ["last"]);
    await send(client, "closing", "anew", { group_id: "g" });
    const { message } = await one(await receiver(client, "closing"));
    assert.deepEqual(message.application_properties, { JMSXGroupFirstForConsumer: true });
  },

  async outcomes(client) {
    await send(client, "outcomes", "job");
    const link = await receiver(client, "outcomes");
    const counts = [];
    for (const [outcome, details] of [["release"], ["modified", { delivery_failed: true }], ["reject"]]) {
      const { message, delivery } = await one(link);
      counts.push(message.delivery_count);
      delivery[outcome](details);
    }
    assert.deepEqual(counts, [0, 0, 1]);
    assert.equal((await one(await receiver(client, "outcomes.dlq"))).message.body, "job");
  },

  async "settle modes"(client) {
    const sender = client.open_sender({ target: "modes", snd_settle_mode: 1 });
    await once(sender, "sendable");
    ["first", "second"].forEach((body) => sender.send({ body }));
    assert.equal((await one(await receiver(client, "modes", { snd_settle_mode: 1 }))).delivery.remote_settled, true);
    const link = await receiver(client, "modes", { rcv_settle_mode: 1 });
    const { delivery } = await one(link);
    assert.equal(delivery.remote_settled, false);
    delivery.accept();
    await once(link, "settled");
  },

  async "selectors and browsing"(client) {
    for (const size of [1, 7]) await send(client, "sizes", size, { application_properties: { size } });
    const selecting = (text) => ({ address: "sizes", filter: rhea.filter.selector(text) });
    assert.equal(await refusal(client, selecting("size >")), "amqp:invalid-field");
    assert.deepEqual(await drain(await receiver(client, { address: "sizes", distribution_mode: "copy" })), [1, 7]);
    assert.deepEqual(await drain(await receiver(client, selecting("size > 5"))), [7]);
  },

  async "no-local"(client) {
    const filter = { "no-local": rhea.types.wrap_described([], 0x468c00000003) };
    const link = await receiver(client, { address: "topic://chat", filter });
    await send(client, "topic://chat", "own");
    await send(await connect(), "topic://chat", "foreign");
    assert.deepEqual(await drain(link), ["foreign"]);
  },

  async "durable and shared subscriptions"(client) {
    for (const capabilities of [["topic"], ["topic", "shared"], ["topic", "shared", "global"]]) {
      const source = { address: "news", durable: 2, expiry_policy: "never", capabilities };
      const subscribe = (suffix) => receiver(client, source, { name: `S${capabilities.length}${suffix}` });
      await end(await subscribe(""), "detach");
      await send(client, "topic://news", "kept");
      const link = await subscribe("|2");
      assert.equal((await one(link)).message.body, "kept");
      await end(link);
      assert.deepEqual(await drain(await subscribe("|3")), []);
    }
  },

  async "unique client ids"() {
    const options = { container_id: "app", desired_capabilities: ["sole-connection-for-container"] };
    await connect(options);
    const [{ connection }] = await once(open(options), "connection_error");
    assert.equal(connection.error.condition, "amqp:invalid-field");
  },

  async "temporary nodes and the anonymous relay"(client) {
    for (const kind of ["temporary-queue", "temporary-topic"]) {
      const link = await receiver(client, { dynamic: true, capabilities: [kind] });
      const to = link.source.address;
      await send(client, undefined, "answer", { to });
      assert.deepEqual(await drain(link), ["answer"]);
      await end(link);
      assert.equal(await send(client, undefined, "late", { to }), "rejected");
      assert.equal(await refusal(client, to), "amqp:not-found");
    }
  },

  async delay(client) {
    const due = Date.now() + 200;
    await send(client, "delayed", "later", { message_annotations: { "x-opt-delivery-time": new Date(due) } });
    await one(await receiver(client, "delayed"));
    assert.ok(Date.now() >= due);
  },

  async "bodies, with SASL and in small frames"() {
    const client = await connect({ max_frame_size: 512, username: "anonymous", idle_time_out: 20_000 });
    const { data_section, sequence_section } = rhea.message;
    const bodies = ["é".repeat(100_000), data_section(Buffer.of(0, 255)), { a: [1, null] }, sequence_section(["a", 2])];
    for (const body of bodies) await send(client, "bodies", body);
    const plain = (body) => body.content ?? body;
    assert.deepEqual((await drain(await receiver(client, "bodies"))).map(plain), bodies.map(plain));
  },

  async "request and reply with MQTT"(client) {
    const device = await mqtt.connectAsync(mqttUrl, { protocolVersion: 5, ca });
    await device.subscribeAsync("device/in");
    const link = await receiver(client, { dynamic: true });
    const asked = once(device, "message");
    await send(client, "topic://device/in", { do: "reboot" }, { reply_to: link.source.address, correlation_id: "c" });
    const [, payload, { properties }] = await asked;
    assert.deepEqual(JSON.parse(payload), { do: "reboot" });
    const told = { correlationData: properties.correlationData, responseTopic: "device/in" };
    await device.publishAsync(properties.responseTopic, "why?", { properties: told });
    const { message } = await one(link);
    const answered = once(device, "message");
    await send(client, message.reply_to, "because", { correlation_id: message.correlation_id });
    assert.equal(String((await answered)[2].properties.correlationData), "c");
  },
};

for (const [name, check] of Object.entries(checks)) {
  console.log(name);
  await check(await connect());
}
console.log("all passed");
process.exit(0);
