import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { describe, it } from "node:test";
import { runInNewContext } from "node:vm";
import { context, propagation, trace } from "@opentelemetry/api";
import { AsyncLocalStorageContextManager } from "@opentelemetry/context-async-hooks";
import { W3CTraceContextPropagator } from "@opentelemetry/core";
import { IdConflictError, InvalidMessageError, OutboxError, SetupError, type Message, type Outbox } from "evtoutbox";
import * as forMysql from "evtoutbox/mysql2";
import * as forPg from "evtoutbox/pg";
import { fakeInbox, fakeOutbox, fakeSyncInbox, fakeSyncOutbox } from "evtoutbox/testing";
import { toMessage, type WireMessage } from "./protocol.js";

function enqueued(message: Message, maxMessageBytes?: number) {
  const outbox = fakeSyncOutbox({ maxMessageBytes });
  outbox.enqueue(null, message);
  assert.ok(outbox.messages[0]);
  return outbox.messages[0];
}

it("agrees with the test vectors", () => {
  type Vector = { name: string; message: WireMessage; body_hex: string; field: string };
  const expand = (_: string, value: unknown) =>
    Array.isArray(value) && Array.isArray(value[0])
      ? value
          .map(([text, count]) => (typeof text === "number" ? String.fromCharCode(text) : text).repeat(count))
          .join("")
      : value;
  const file = readFileSync(new URL("../../../../docs/vectors.json", import.meta.url), "utf8");
  const { accepted, refused, malformed } = JSON.parse(file, expand) as Record<string, Vector[]>;
  assert.ok(accepted?.length && refused?.length && malformed?.length);
  for (const { name, message, body_hex } of accepted) {
    assert.ok(Buffer.from(enqueued(toMessage(message)).payload).toString("hex") === body_hex, name);
  }
  for (const { name, message, field } of [...refused, ...malformed]) {
    assert.throws(() => enqueued(toMessage(message)), { field: field.replace("_a", "A") }, name);
  }
});

describe("a message", () => {
  it("is refused when JSON would lose part of it", () => {
    const cycle: unknown[] = [];
    cycle.push(cycle);
    const lossy = [1n, NaN, -Infinity, new Map([[1, 2]]), new Set([1]), new Date(NaN), Promise.resolve(), () => 1];
    const more = [new Error("x"), new Blob(["x"]), Symbol("x"), "\ud83d", [undefined], { "\ud83d": 1 }, cycle];
    const payloads = [...lossy, ...more].flatMap((value) => [value, { a: [value] }]);
    for (const payload of [...payloads, undefined, { a: new Uint8Array(1) }]) {
      assert.throws(() => enqueued({ topic: "t", payload } as Message), { field: "payload" });
    }
  });

  it("is written as JSON.stringify would otherwise", () => {
    const payload = { at: new Date(0), absent: undefined, own: { toJSON: () => "x" }, list: [null, true] };
    assert.equal(enqueued({ topic: "t", payload }).text(), JSON.stringify(payload));
  });

  it("may come from another context, as under Jest", () => {
    const message = enqueued(
      runInNewContext("({topic: 't', payload: new Uint8Array([65]), deliverAfter: new Date(5)})"),
    );
    assert.deepEqual([message.text(), message.deliverAfter], ["A", new Date(5)]);
  });

  it("is refused for a wrong type or an unknown property", () => {
    const faults: [string, object][] = [
      ["id", { id: 42 }],
      ["key", { key: 0 }],
      ["topic", { topic: undefined }],
      ["priority", { priority: 1.5 }],
      ["headers", { headers: new Map([["a", "b"]]) }],
      ["headers", { headers: { a: 1 } }],
      ["deliverAfter", { deliverAfter: Date.now() }],
      ["deliverAfter", { deliverAfter: new Date(NaN) }],
      ["message", { deliver_after: new Date() }],
    ];
    for (const [field, fault] of faults)
      assert.throws(() => enqueued({ topic: "t", payload: "", ...fault }), { field });
  });

  it("is named by its place in a batch, and its secrets are not", () => {
    const batch = [
      { topic: "t", payload: "" },
      { topic: "t", payload: "", headers: { a: "secret\n" } },
    ];
    assert.throws(() => fakeSyncOutbox().enqueue(null, batch), { message: /^message 2 of 2(?!.*secret)/ });
  });

  it("gets a UUIDv7 of the present", () => {
    const before = Date.now();
    const { id } = enqueued({ topic: "t", payload: "" });
    assert.match(id, /^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/);
    const time = parseInt(id.replace("-", "").slice(0, 12), 16);
    assert.ok(before <= time && time <= Date.now());
  });
});

it("refuses bad options at once", () => {
  const bad = [
    { maxMessageBytes: (8 << 20) + 1 },
    { table: "" },
    { table: "x".repeat(49) },
    { schema: "\0" },
    { tabel: "x" },
  ];
  for (const options of bad) assert.throws(() => forPg.createOutbox(options), SetupError);
  assert.throws(() => forPg.createInbox({ retentionMs: 0 }), SetupError);
  assert.throws(() => forMysql.createOutbox({ table: "é" }), SetupError);
});

it("has the same errors under import and require", () => {
  const required = createRequire(import.meta.url)("evtoutbox") as typeof import("evtoutbox");
  assert.notEqual(required.OutboxError, OutboxError);
  const error = new required.InvalidMessageError("topic", "is required");
  const classes = [InvalidMessageError, OutboxError, Error, SetupError];
  assert.deepEqual(
    classes.map((kind) => error instanceof kind),
    [true, true, true, false],
  );
  assert.ok(!(new Error("x") instanceof OutboxError));
});

it("carries the active trace, unless that would harm the message", (t) => {
  const span = { traceId: "a".repeat(32), spanId: "b".repeat(16), traceFlags: 1 };
  const headers = (own: Record<string, string>, limit?: number) =>
    context.with(trace.setSpanContext(context.active(), span), () =>
      enqueued({ topic: "t", payload: "", headers: own }, limit),
    ).headers;
  assert.deepEqual(headers({}), {});

  context.setGlobalContextManager(new AsyncLocalStorageContextManager());
  propagation.setGlobalPropagator(new W3CTraceContextPropagator());
  t.after(() => (context.disable(), propagation.disable()));
  assert.deepEqual(headers(Object.freeze({ a: "b" })), { a: "b", traceparent: `00-${span.traceId}-${span.spanId}-01` });
  assert.deepEqual(headers({ TraceParent: "mine" }), { TraceParent: "mine" });
  assert.deepEqual(headers({}, 40), {});
  const full = Object.fromEntries(Array.from({ length: 128 }, (_, n) => [`h${n}`, "x"]));
  assert.deepEqual(headers(full), full);
});

describe("the fakes", () => {
  it("de-duplicate, cancel and fail as a store would", async () => {
    const fake = fakeOutbox();
    const outbox: Outbox<forPg.Transaction> = fake;
    const tx = {} as forPg.Transaction;
    const now = { id: "now", topic: "t", payload: { n: 1 } };
    await outbox.enqueue(tx, [now, { ...now, id: "later", deliverAfter: new Date(Date.now() + 3_600_000) }]);
    assert.deepEqual(await outbox.enqueue(tx, now), { id: "now", duplicate: true });
    await assert.rejects(
      outbox.enqueue(tx, [
        { ...now, id: "new" },
        { ...now, key: "k" },
      ]),
      IdConflictError,
    );
    await assert.rejects(outbox.enqueue(tx, { ...now, topic: "other" }), { id: "now", topic: "t", key: undefined });
    const outcomes = await outbox.cancel(tx, ["now", "later", "new", "later"]);
    assert.deepEqual(
      outcomes.map(({ outcome }) => outcome),
      ["too_late", "cancelled", "not_found", "cancelled"],
    );
    assert.deepEqual(
      fake.messages.map((message) => [message.id, message.json()]),
      [["now", { n: 1 }]],
    );
    assert.deepEqual(
      fake.cancelled.map(({ id }) => id),
      ["later"],
    );
    fake.failWith = new Error("down");
    await assert.rejects(outbox.enqueue(tx, now), /down/);
  });

  it("remember IDs", async () => {
    for (const inbox of [fakeInbox(), fakeSyncInbox()]) {
      assert.deepEqual([await inbox.markSeen(null, "a"), await inbox.markSeen(null, "a")], [false, true]);
      await assert.rejects(async () => inbox.markSeen(null, ""), { field: "id" });
    }
  });
});
