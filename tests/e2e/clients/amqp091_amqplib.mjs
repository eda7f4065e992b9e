// The patterns of RabbitMQ's programs. Usage: node amqp091_amqplib.mjs URL [CA_FILE]
import assert from "node:assert/strict";
import { EventEmitter, on, once } from "node:events";
import { readFileSync } from "node:fs";

import amqp from "amqplib";

const [url, caFile] = process.argv.slice(2);
const connection = await amqp.connect(url, caFile && { ca: readFileSync(caFile) });
const sender = await connection.createConfirmChannel();

/** Returns a function that gives the next message. */
async function consume(channel, queue, options) {
  const events = new EventEmitter();
  const messages = on(events, "message");
  await channel.consume(queue, (message) => events.emit("message", message), options);
  return async () => (await messages.next()).value[0];
}

async function drain(queue) {
  const bodies = [];
  for (let message; (message = await sender.get(queue, { noAck: true })); ) bodies.push(String(message.content));
  return bodies;
}

async function workQueue() {
  await sender.assertQueue("tasks");
  for (const body of ["a", "b"]) sender.sendToQueue("tasks", Buffer.from(body), { persistent: true });
  await sender.waitForConfirms();
  const worker = await connection.createChannel();
  await worker.prefetch(1);
  const next = await consume(worker, "tasks");
  worker.nack(await next());
  const again = await next();
  assert.deepEqual([String(again.content), again.fields.redelivered], ["a", true]);
  assert.equal((await sender.checkQueue("tasks")).messageCount, 1);
  worker.ack(again);
  assert.equal(String((await next()).content), "b");
  await worker.close();
  assert.deepEqual(await drain("tasks"), ["b"]);
}

async function exchange(type, bindingKey, expected) {
  await sender.assertExchange(type, type, { durable: false });
  const { queue } = await sender.assertQueue("", { exclusive: true });
  await sender.bindQueue(queue, type, bindingKey);
  for (const key of ["kern.error", "app.error", "app.info"]) sender.publish(type, key, Buffer.from(key));
  assert.deepEqual(await drain(queue), expected);
}

async function rpc() {
  const server = await connection.createChannel();
  await server.assertQueue("rpc");
  await server.consume("rpc", ({ content, properties: { replyTo, correlationId } }) => {
    server.sendToQueue(replyTo, Buffer.from(String(2 * Number(content))), { correlationId });
  }, { noAck: true });
  const next = await consume(sender, "amq.rabbitmq.reply-to", { noAck: true });
  sender.sendToQueue("rpc", Buffer.from("21"), { replyTo: "amq.rabbitmq.reply-to", correlationId: "c" });
  const reply = await next();
  assert.deepEqual([String(reply.content), reply.properties.correlationId], ["42", "c"]);
}

async function confirms() {
  const returned = once(sender, "return");
  sender.sendToQueue("nowhere", Buffer.from("back"), { mandatory: true });
  assert.equal((await returned)[0].fields.replyCode, 312);
  await sender.assertQueue("small", { maxLength: 1, overflow: "reject-publish" });
  const isConfirmed = () => new Promise((resolve) => sender.sendToQueue("small", Buffer.alloc(300_000), {}, (error) => resolve(!error)));
  assert.deepEqual(await Promise.all([isConfirmed(), isConfirmed()]), [true, false]);
}

await workQueue();
await exchange("fanout", "", ["kern.error", "app.error", "app.info"]);
await exchange("direct", "app.info", ["app.info"]);
await exchange("topic", "*.error", ["kern.error", "app.error"]);
await rpc();
await confirms();
await connection.close();
console.log("all passed");
