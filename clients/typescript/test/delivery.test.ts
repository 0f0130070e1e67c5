import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { describe, it, type TestContext } from "node:test";
import { connect } from "@nats-io/transport-node";
import { InvalidDeliveryError, readDelivery, readRedis, readSqs, type Delivery } from "evtoutbox";
import { Redis } from "ioredis";
import { cells } from "./cells.js";
import { evtoutbox, unique, until, urlOf, variable } from "./servers.js";

const sent = {
  id: "Ã© é😀",
  topic: "deliveries",
  key: "clé",
  headers: { payload: "日本" },
  payload: Buffer.from([0, 0xff, 0x5c]),
};

function assertSent({ id, topic, key, headers, payload, createdAt }: Delivery): void {
  assert.deepEqual({ id, topic, key, headers: { payload: headers.payload }, payload }, sent);
  assert.ok(createdAt && createdAt.getFullYear() > 2000);
  assert.ok(!Object.keys(headers).some((name) => /^outbox-/i.test(name)));
}

describe("from a real relay", () => {
  async function relay(t: TestContext, ...flags: string[]): Promise<void> {
    const table = unique();
    await evtoutbox("POSTGRES", "migrate", "--table", table);
    const cell = await cells.pg(urlOf("POSTGRES"), { outbox: { table } });
    await cell.transaction((tx) => tx.enqueue([sent])).finally(() => cell.close());
    const args = ["relay", "--store", urlOf("POSTGRES"), "--table", table, "--log-level", "warn", ...flags];
    const child = spawn(variable("BIN"), args, { stdio: ["ignore", "ignore", "inherit"] });
    t.after(() => child.kill("SIGKILL"));
  }

  for (const [name, flags] of Object.entries({ HTTP: [], CloudEvents: ["--cloudevents-source", "/shop"] })) {
    it(`reads ${name}`, { timeout: 180_000 }, async (t) => {
      const server = createServer().listen(0, "127.0.0.1");
      t.after(() => server.close().closeAllConnections());
      await once(server, "listening");
      const arrival = once(server, "request");
      await relay(t, "--transport", `http://127.0.0.1:${(server.address() as AddressInfo).port}/`, ...flags);
      const [request] = await arrival;
      const body = await buffer(request);
      assertSent(readDelivery(request.headers, body));
      assertSent(readDelivery(new Headers(request.headers), new Uint8Array(body).buffer));
    });
  }

  it("reads NATS", { timeout: 180_000 }, async (t) => {
    const nats = await connect({ servers: variable("NATS_URL") });
    t.after(() => nats.close());
    const stream = { name: "deliveries", subjects: [sent.topic] };
    await nats.request("$JS.API.STREAM.CREATE.deliveries", JSON.stringify(stream), { timeout: 60_000 });
    const messages = nats.subscribe(sent.topic, { max: 1 });
    await relay(t, "--transport", variable("NATS_URL"));
    const { value: message } = await messages[Symbol.asyncIterator]().next();
    assertSent(readDelivery(message.headers, message.data));
  });

  it("reads Redis", async (t) => {
    const redis = new Redis(variable("REDIS_URL"));
    t.after(() => redis.disconnect());
    await relay(t, "--transport", variable("REDIS_URL"));
    await until(async () => (await redis.xlen(sent.topic)) > 0);
    const [[, fields] = ["", []]] = await redis.xrangeBuffer(sent.topic, "-", "+");
    assertSent(readRedis(fields));
  });
});

describe("in the shapes of other clients", () => {
  const ours = {
    "Outbox-Id": sent.id,
    "Outbox-Topic": sent.topic,
    "Outbox-Key": sent.key,
    "Outbox-Created-At": "2031-02-03T04:05:06.789012Z",
  };
  const pairs = Object.entries({ ...ours, ...sent.headers });

  it("reads Kafka, as an object of buffers or a list of objects", () => {
    const buffers = pairs.map(([name, value]) => ({ [name]: Buffer.from(value) }));
    assertSent(readDelivery(buffers, sent.payload));
    assertSent(readDelivery(Object.assign({}, ...buffers), sent.payload));
    assert.equal(readDelivery(buffers, null).payload.length, 0);
  });

  it("reads RabbitMQ, past the broker's own headers", () => {
    assertSent(readDelivery({ ...Object.fromEntries(pairs), "x-death": [{ count: 1 }], none: null }, sent.payload));
  });

  it("reads Redis as an object", () => {
    assertSent(readRedis({ payload: sent.payload, ...ours, "Outbox-Header-payload": sent.headers.payload }));
  });

  const body = sent.payload.toString("base64");
  function attributes(field: string, changes = {}) {
    const all = { ...ours, "Outbox-Headers": JSON.stringify(sent.headers), "Outbox-Encoding": "base64", ...changes };
    return Object.fromEntries(Object.entries(all).map(([name, value]) => [name, { [field]: value }]));
  }

  it("reads SQS and SNS", () => {
    const notification = { Type: "Notification", Message: body, MessageAttributes: attributes("Value") };
    const envelope = JSON.stringify(notification);
    assertSent(readSqs({ Body: body, MessageAttributes: attributes("StringValue") }));
    assertSent(readSqs({ body, messageAttributes: attributes("stringValue") }));
    assertSent(readSqs(notification));
    assertSent(readSqs({ Body: envelope }));
    const read = (Body: string, encoding?: string) =>
      readSqs({ Body, MessageAttributes: attributes("StringValue", { "Outbox-Encoding": encoding }) }).text();
    assert.equal(read("-", "empty"), "");
    assert.equal(read(envelope), envelope);
  });

  it("refuses what it cannot read", () => {
    const sqs = (changes: object, Body = body) => readSqs({ Body, MessageAttributes: attributes("Value", changes) });
    for (const read of [
      () => readDelivery(undefined),
      () => readDelivery({ "Outbox-Id": "x".repeat(256) }),
      () => readDelivery(ours, sent.payload).text(),
      () => readDelivery(ours, "{").json(),
      () => readRedis(ours),
      () => readSqs({ Body: "null" }),
      () => sqs({}, "not base64"),
      () => sqs({ "Outbox-Encoding": "gzip" }),
      () => sqs({ "Outbox-Headers": '{"a":1}' }),
      () => sqs({ "Outbox-Headers": "[" }),
    ]) {
      assert.throws(read, InvalidDeliveryError, read.toString());
    }
  });
});
