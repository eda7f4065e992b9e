// Usage: stomp_websocket.mjs URL VERSION [CA]. Echoes the queue "ask" to "answer" until an empty message comes.
import { readFileSync } from "node:fs";
import { Client, Versions } from "@stomp/stompjs";
import WebSocket from "ws";

const [url, version, ca] = process.argv.slice(2);
const stompVersions = new Versions([version]);
const client = new Client({
  stompVersions,
  reconnectDelay: 0,
  webSocketFactory: () => new WebSocket(url, stompVersions.protocolVersions(), { ca: ca && readFileSync(ca) }),
  onStompError: (frame) => {
    throw new Error(frame.body);
  },
  onConnect: () => client.subscribe("/queue/ask", echo, { ack: "client-individual" }),
});

function echo(message) {
  const body = message.headers.kind === "text" ? { body: message.body } : { binaryBody: message.binaryBody };
  const transaction = client.begin();
  client.publish({ destination: "/queue/answer", headers: { transaction: transaction.id }, ...body });
  message.ack({ transaction: transaction.id });
  transaction.commit();
  if (message.binaryBody.length === 0) client.deactivate();
}

client.activate();
