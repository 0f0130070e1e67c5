// What `evtoutbox conform --producer` cannot ask of a driver. The connections have odd settings throughout.
import assert from "node:assert/strict";
import { after, before, describe, it } from "node:test";
import { IdConflictError, NoTransactionError, type Message } from "evtoutbox";
import { cells, type Calls, type Cell } from "./cells.js";
import { evtoutbox, stored, storedIds, tomorrow, unique, until, urlOf, type Store } from "./servers.js";

const table: [keyof typeof cells, Store][] = [
  ["pg", "POSTGRES"],
  ["postgres-js", "POSTGRES"],
  ["drizzle-postgres", "POSTGRES"],
  ["mysql2", "MYSQL"],
  ["mysql2", "MARIADB"],
  ["drizzle-mysql", "MYSQL"],
  ["better-sqlite3", "SQLITE"],
  ["drizzle-sqlite", "SQLITE"],
  ["async-sqlite", "SQLITE"],
  ["mongodb", "MONGODB"],
];

for (const [name, store] of table) {
  describe(`${name} on ${store}`, () => {
    let cell: Cell;
    before(async () => (cell = await cells[name](urlOf(store), { odd: true, outbox: { maxMessageBytes: 8 << 20 } })));
    after(() => cell.close());
    const enqueue = (...messages: Message[]) => cell.transaction((tx) => tx.enqueue(messages));

    it("stores bytes, views, text and JSON as they were at the call", async () => {
      const topic = unique();
      const bytes = Uint8Array.from([1, 2, 0x5c, 0x27, 0xff, 6]);
      const views = [bytes.subarray(2, 5), new DataView(bytes.buffer, 4), new Uint16Array(bytes.buffer, 2, 1)];
      const payloads = [...views, bytes.buffer, "", "\\'😀", { a: "\\" }, null];
      await cell.transaction((tx) => {
        const done = tx.enqueue(payloads.map((payload) => ({ topic, payload })));
        bytes.fill(0);
        return done;
      });
      assert.deepEqual(
        (await stored(store, topic)).map(({ hex }) => hex),
        ["5c27ff", "ff06", "5c27", "01025c27ff06", "", "5c27f09f9880", "7b2261223a225c5c227d", "6e756c6c"],
      );
    });

    it("tells duplicates from conflicts, and adds nothing after a conflict", async () => {
      const topic = unique();
      const message = (n: number) => ({ id: `${topic} é'\\😀,${n}`, key: "k ü", topic, payload: "x" });
      await enqueue(message(1), message(2));
      await cell.transaction(async (tx) => {
        const conflict = { ...message(2), key: undefined };
        await assert.rejects(tx.enqueue([message(9), message(1), conflict]), IdConflictError);
        await assert.rejects(tx.enqueue([conflict]), { id: conflict.id, message: /key "k ü"/ });
        const receipts = await tx.enqueue([1, 3, 2, 3].map(message));
        assert.deepEqual(
          receipts.map(({ duplicate }) => duplicate),
          [true, false, true, true],
        );
      });
      assert.deepEqual(
        await storedIds(store, topic),
        [1, 2, 3].map((n) => message(n).id),
      );
    });

    it("cancels more IDs than one statement takes, and reschedules", async () => {
      const topic = unique();
      const ids = Array.from({ length: 600 }, (_, n) => `${topic}-é${n}`);
      const later = (id: string) => ({ id, topic, payload: "", deliverAfter: tomorrow() });
      await enqueue(...ids.map(later), { ...later(topic), deliverAfter: new Date(Date.now() - 60_000) });
      await cell.transaction(async (tx) => {
        const outcomes = await tx.cancel([...ids, topic, unique(), "", "\0", "\ud83d"]);
        assert.deepEqual(
          outcomes.map(({ outcome }) => outcome),
          [...ids.map(() => "cancelled"), "too_late", ...Array<string>(4).fill("not_found")],
        );
        assert.equal((await tx.cancel([`${topic}-é1`]))[0]?.outcome, "not_found");
        assert.equal((await tx.enqueue([later(`${topic}-é0`)]))[0]?.duplicate, false);
      });
      assert.deepEqual(await storedIds(store, topic), [topic, `${topic}-é0`]);
    });

    it("takes the largest message", async () => {
      const topic = unique();
      const payload = Buffer.alloc((8 << 20) - 2 * topic.length, 0xa5);
      await enqueue({ id: topic, topic, payload });
      assert.ok((await stored(store, topic))[0]?.hex === payload.toString("hex"));
    });

    it("refuses a transaction that has ended", async () => {
      const topic = unique();
      for (const calls of [cell.outside, await cell.transaction(async (tx) => tx)]) {
        await assert.rejects(calls.enqueue([{ topic, payload: "" }]), NoTransactionError);
        await assert.rejects(calls.enqueue([]), NoTransactionError);
        await assert.rejects(calls.cancel([topic]), NoTransactionError);
        await assert.rejects(calls.markSeen(topic), NoTransactionError);
      }
      assert.deepEqual(await stored(store, topic), []);
      assert.equal(await cell.transaction((tx) => tx.markSeen(topic)), false);
    });

    // MongoDB's driver forbids overlapping calls in a transaction.
    if (name !== "mongodb") {
      it("commits nothing when a rollback overtakes it", async () => {
        const topic = unique();
        let late: Promise<unknown> = Promise.resolve();
        const failing = cell.transaction(async (tx) => {
          late = tx.enqueue(Array<Message>(600).fill({ topic, payload: "" })).catch((error: unknown) => error);
          throw new Error("another branch failed");
        });
        await assert.rejects(failing, /another branch/);
        await late;
        assert.deepEqual(await stored(store, topic), []);
      });
    }

    it("keeps a table's name as text", async (t) => {
      const table = `${unique()} "a'\`;\\ :b${name === "drizzle-mysql" ? "" : "?"}`;
      await evtoutbox(store, "migrate", "--table", table);
      const named = await cells[name](urlOf(store), { outbox: { table } });
      t.after(() => named.close());
      await named.transaction(async (tx) => {
        await tx.enqueue(["a", "b"].map((id) => ({ id, topic: "t", payload: "", deliverAfter: tomorrow() })));
        await tx.cancel(["a"]);
      });
      assert.deepEqual(await storedIds(store, "t", table), ["b"]);
    });

    it("purges expired IDs as it marks others, and only those", async (t) => {
      const [kept, expiring] = [unique(), unique()];
      const brief = await cells[name](urlOf(store), { odd: true, inbox: { retentionMs: 1 } });
      t.after(() => brief.close());
      assert.equal(await cell.transaction((tx) => tx.markSeen(kept)), false);
      await brief.transaction((tx) => tx.markSeen(expiring));
      await until(async () => {
        await brief.transaction(async (tx) => {
          for (let n = 0; n < 50; n++) await tx.markSeen(unique());
        });
        return !(await storedIds(store, "outbox.seen", "inbox")).includes(expiring);
      });
      assert.equal(await cell.transaction((tx) => tx.markSeen(kept)), true);
    });

    if (store === "SQLITE") return; // One transaction writes at a time.

    /** Runs a transaction again if the driver's own error says to, as an application would. */
    async function retrying<T>(work: (tx: Calls) => Promise<T>): Promise<T> {
      let result: T | undefined;
      await until(() =>
        cell.transaction(work).then(
          (value) => ((result = value), true),
          (error: Error & { errno?: number; errorLabels?: string[]; cause?: { errno?: number } }) => {
            const errno = error.errno ?? error.cause?.errno;
            if (errno === 1213 || error.errorLabels?.includes("TransientTransactionError")) return false;
            throw error;
          },
        ),
      );
      return result as T;
    }

    it("lets one of several transactions be the first", async () => {
      const id = unique();
      const race = <T>(work: (tx: Calls) => Promise<T>) => Promise.all([1, 2, 3, 4].map(() => retrying(work)));
      const receipts = await race((tx) => tx.enqueue([{ id, topic: id, payload: "" }]));
      assert.deepEqual(receipts.map(([receipt]) => receipt?.duplicate).sort(), [false, true, true, true]);
      assert.deepEqual((await race((tx) => tx.markSeen(id))).sort(), [false, true, true, true]);
    });

    it("sees what committed after its snapshot", async () => {
      const afterSnapshot = <T>(id: string, work: (tx: Calls) => Promise<T>) =>
        retrying(async (tx) => {
          await tx.cancel([unique()]);
          await enqueue({ id, topic: id, payload: "", deliverAfter: tomorrow() });
          return work(tx);
        });
      const [copied, cancelled] = [unique(), unique()];
      assert.deepEqual(await afterSnapshot(copied, (tx) => tx.enqueue([{ id: copied, topic: copied, payload: "" }])), [
        { id: copied, duplicate: true },
      ]);
      assert.deepEqual(await afterSnapshot(cancelled, (tx) => tx.cancel([cancelled])), [
        { id: cancelled, outcome: "cancelled" },
      ]);
    });
  });
}
