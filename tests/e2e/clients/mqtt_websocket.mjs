// Usage: mqtt_websocket.mjs URL LEVEL [CA]. Echoes "ask" to "answer" until an empty message comes.
import { readFileSync } from "node:fs";
import mqtt from "mqtt";

const [url, level, ca] = process.argv.slice(2);
const client = await mqtt.connectAsync(url, {
  protocolVersion: Number(level),
  protocolId: level === "3" ? "MQIsdp" : "MQTT",
  ca: ca && readFileSync(ca),
  reconnectPeriod: 0,
  will: { topic: "answer", payload: "gone", qos: 1 },
});
client.on("message", (_topic, body, { qos }) => {
  if (body.length === 0) process.exit(0);
  client.publish("answer", body, { qos });
});
await client.subscribeAsync("ask", { qos: 2 });
await client.publishAsync("answer", "ready", { qos: 1 });
