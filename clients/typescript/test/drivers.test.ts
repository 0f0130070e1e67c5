// What is peculiar to one database or driver.
import assert from "node:assert/strict";
import { describe, it, type TestContext } from "node:test";
import { IdConflictError, NoTransactionError, SetupError } from "evtoutbox";
import * as forSqlite from "evtoutbox/better-sqlite3";
import * as forMongo from "evtoutbox/mongodb";
import * as forMysql from "evtoutbox/mysql2";
import * as forPg from "evtoutbox/pg";
import * as orm from "evtoutbox/sql";
import { MongoClient, Timestamp } from "mongodb";
import { createConnection as withCallbacks } from "mysql2";
import { createConnection } from "mysql2/promise";
import { Client } from "pg";
import { cells, mysqlPool, openSqlite } from "./cells.js";
import { evtoutbox, exec, query, storedIds, tomorrow, unique, until, urlOf, variable } from "./servers.js";

describe("PostgreSQL", () => {
  const outbox = forPg.createOutbox();

  async function begin(t: TestContext, mode = "", url = urlOf("POSTGRES")): Promise<Client> {
    const client = new Client(url);
    await client.connect();
    t.after(() => client.end());
    await client.query(`BEGIN ${mode}`);
    return client;
  }

  it("needs only the documented privileges", async (t) => {
    const client = await begin(t);
    const [role, topic] = [unique(), unique()];
    await client.query(`CREATE ROLE ${role}; GRANT INSERT, SELECT (id, topic, ordering_key) ON outbox TO ${role};
      GRANT EXECUTE ON FUNCTION outbox_cancel TO ${role}; SET LOCAL ROLE ${role}`);
    const message = { id: topic, topic, payload: "", deliverAfter: tomorrow() };
    await outbox.enqueue(client, message);
    assert.equal((await outbox.enqueue(client, message)).duplicate, true);
    await assert.rejects(
      outbox.enqueue(client, [
        { topic, payload: "" },
        { ...message, key: "k" },
      ]),
      IdConflictError,
    );
    assert.equal((await outbox.cancel(client, topic)).outcome, "cancelled");
  });

  it("passes on a serialization failure", async (t) => {
    const message = { id: unique(), topic: unique(), payload: "" };
    const [old, other] = [await begin(t, "ISOLATION LEVEL REPEATABLE READ"), await begin(t)];
    await old.query("SELECT 1");
    await outbox.enqueue(other, message);
    await other.query("COMMIT");
    await assert.rejects(outbox.enqueue(old, message), { code: "40001" });
  });

  it("takes the others back when a conflict commits during the insert", async (t) => {
    const topic = unique();
    const [first, second] = [await begin(t), await begin(t)];
    const { pid } = (await second.query("SELECT pg_backend_pid() AS pid")).rows[0];
    await outbox.enqueue(first, { id: topic, topic, payload: "" });
    const batch = [
      { topic, payload: "" },
      { id: topic, topic, key: "other", payload: "" },
    ];
    const refused = assert.rejects(outbox.enqueue(second, batch), IdConflictError);
    await until(async () => (await query("POSTGRES", `SELECT unnest(pg_blocking_pids(${pid}))`)).length > 0);
    await first.query("COMMIT");
    await refused;
    assert.equal((await second.query("COMMIT")).command, "COMMIT");
    assert.deepEqual(await storedIds("POSTGRES", topic), [topic]);
  });

  it("holds any text in a database that is not UTF-8, in a schema of its own", async (t) => {
    const url = new URL(urlOf("POSTGRES"));
    url.pathname = unique();
    await query("POSTGRES", `CREATE DATABASE ${url.pathname.slice(1)} TEMPLATE template0 ENCODING LATIN1 LOCALE 'C'`);
    const store = ["--store", url.href, "--schema", 'a "b'];
    const client = await begin(t, "", url.href);
    t.after(() => query("POSTGRES", `DROP DATABASE ${url.pathname.slice(1)} WITH (FORCE)`));
    await client.query('CREATE SCHEMA "a ""b"; COMMIT');
    await exec(variable("BIN"), ["migrate", ...store]);
    const latin = forPg.createOutbox({ schema: 'a "b' });
    const message = { id: "é😀", topic: "日本", headers: { a: "€" }, payload: "", deliverAfter: tomorrow() };
    await client.query("BEGIN");
    await latin.enqueue(client, message);
    await client.query("COMMIT; BEGIN");
    assert.match((await exec(variable("BIN"), ["show", ...store, "é😀"])).stdout, /日本[^]*€/);
    assert.equal((await latin.enqueue(client, message)).duplicate, true);
    assert.equal((await latin.cancel(client, message.id)).outcome, "cancelled");
  });

  it("does not take a function's missing rows for a copy", async (t) => {
    const client = await begin(t);
    for (const result of [[], undefined, { rows: [] }, [{ count: 1 }]]) {
      const inbox = orm.createInbox("postgres", (tx: Client, s) => tx.query(s.text, s.values).then(() => result));
      await assert.rejects(inbox.markSeen(client, unique()), SetupError);
    }
  });
});

for (const store of ["MYSQL", "MARIADB"] as const) {
  describe(store, () => {
    const outbox = forMysql.createOutbox();

    it("needs only the documented privileges", async (t) => {
      const [user, topic] = [unique(), unique()];
      await query(
        store,
        `CREATE USER ${user}; GRANT INSERT, SELECT (id, topic, ordering_key, revision) ON outbox TO ${user}`,
      );
      t.after(() => query(store, `DROP USER ${user}`));
      const url = Object.assign(new URL(urlOf(store)), { username: user, password: "" });
      const cell = await cells.mysql2(url.href, {});
      t.after(() => cell.close());
      const message = { id: topic, topic, payload: "", deliverAfter: tomorrow() };
      await cell.transaction((tx) => tx.enqueue([message]));
      await cell.transaction(async (tx) => {
        assert.equal((await tx.enqueue([message]))[0]?.duplicate, true);
        await assert.rejects(tx.enqueue([{ ...message, key: "k" }]), IdConflictError);
      });
      await query(store, `GRANT SELECT (started, deliver_after), DELETE ON outbox TO ${user}`);
      assert.equal((await cell.transaction((tx) => tx.cancel([topic])))[0]?.outcome, "cancelled");
    });

    it("refuses to go on after a deadlock, and leaves the connection writable", async (t) => {
      const topic = unique();
      const sides = await Promise.all(
        ["a", "b"].map(async (own) => {
          const connection = await createConnection(urlOf(store));
          t.after(() => connection.end());
          await connection.beginTransaction();
          await outbox.enqueue(connection, { id: topic + own, topic, payload: "" });
          return { connection, other: own === "a" ? "b" : "a" };
        }),
      );
      const errors = await Promise.all(
        sides.map(({ connection, other }) =>
          outbox.enqueue(connection, { id: topic + other, topic, payload: "" }).then(
            () => undefined,
            (error: { code: string }) => error.code,
          ),
        ),
      );
      const loser = sides[errors.indexOf("ER_LOCK_DEADLOCK")]?.connection;
      assert.ok(loser, String(errors));
      await assert.rejects(outbox.enqueue(loser, { topic, payload: "" }), NoTransactionError);
      assert.deepEqual(await storedIds(store, topic), []);
      await sides[errors.indexOf(undefined)]?.connection.rollback();
      await loser.query(`INSERT INTO outbox (topic, payload) VALUES ('${unique()}', 'x')`);
    });

    it("holds up no other consumer with an open purge", async (t) => {
      const table = unique();
      await evtoutbox(store, "migrate", "--inbox", "--table", table);
      const [purger, other] = [await createConnection(urlOf(store)), await createConnection(urlOf(store))];
      t.after(() => Promise.all([purger.end(), other.end()]));
      const inbox = forMysql.createInbox({ table });
      await other.query("SET innodb_lock_wait_timeout = 1");
      await other.beginTransaction();
      await inbox.markSeen(other, "copy");
      await other.commit();

      await purger.beginTransaction();
      await forMysql.createInbox({ table }).markSeen(purger, "first");
      await other.beginTransaction();
      assert.deepEqual([await inbox.markSeen(other, "new"), await inbox.markSeen(other, "copy")], [false, true]);
    });

    it("refuses a pool, and a connection that takes callbacks", async (t) => {
      const [pool, connection] = [await mysqlPool(urlOf(store)), withCallbacks(urlOf(store))];
      t.after(() => Promise.all([pool.end(), connection.promise().end()]));
      // @ts-expect-error A pool is no transaction.
      await assert.rejects(outbox.enqueue(pool, []), NoTransactionError);
      // @ts-expect-error It returns no promises.
      await assert.rejects(outbox.enqueue(connection, []), /connection\.promise\(\)/);
    });
  });
}

describe("SQLite", () => {
  it("commits and rolls back with db.transaction", (t) => {
    const db = openSqlite(urlOf("SQLITE"));
    t.after(() => db.close());
    const [outbox, topic] = [forSqlite.createOutbox(), unique()];
    const place = db.transaction((id: string) => {
      outbox.enqueue(db, { id: topic + id, topic, payload: "" });
      if (id === "bad") throw new Error("out of stock");
    });
    place("good");
    assert.throws(() => place("bad"), /out of stock/);
    assert.deepEqual(db.prepare("SELECT id FROM outbox WHERE topic = ?").pluck().all(topic), [`${topic}good`]);
  });

  it("refuses an outbox of promises in a synchronous transaction", async (t) => {
    const db = openSqlite(urlOf("SQLITE"));
    t.after(() => db.close());
    const outbox = orm.createOutbox("sqlite", async (tx: typeof db, s) => tx.prepare(s.text).run(s.values));
    const topic = unique();
    const [late] = db.transaction(() => [outbox.enqueue(db, { topic, payload: "" })] as const)();
    await assert.rejects(late, NoTransactionError);
    assert.deepEqual(await storedIds("SQLITE", topic), []);
  });
});

describe("MongoDB", () => {
  async function connect(t: TestContext) {
    const client = await MongoClient.connect(urlOf("MONGODB"));
    t.after(() => client.close());
    const table = unique();
    await evtoutbox("MONGODB", "migrate", "--table", table);
    const [db, session] = [client.db(), client.startSession()];
    const [messages, claims] = [db.collection(table), db.collection(`${table}.claims`)];
    const { insertedId } = await messages.insertOne({
      ...{ topic: "t", payload: "", priority: 0, status: "pending", deliver_after: tomorrow() },
      seq: new Timestamp({ t: 0, i: 0 }),
    });
    const ticket = { _id: insertedId, seq: (await messages.findOne())?.seq, epoch: 0 };
    session.startTransaction();
    return { outbox: forMongo.createOutbox(db, { collection: table }), session, claims, ticket };
  }

  it("knows a plain insert by its ObjectId's hex", async (t) => {
    const { outbox, session, ticket } = await connect(t);
    const id = ticket._id.toHexString();
    assert.equal((await outbox.enqueue(session, { id, topic: "t", payload: "" })).duplicate, true);
    assert.equal((await outbox.cancel(session, id)).outcome, "cancelled");
  });

  for (const causalConsistency of [true, false]) {
    it(`has a copy wait for a majority, and for no later write (causal: ${causalConsistency})`, async (t) => {
      const client = await MongoClient.connect(urlOf("MONGODB"), { monitorCommands: true });
      t.after(() => client.close());
      const awaited: Timestamp[] = [];
      client.on("commandStarted", ({ command: { readConcern } }) => {
        if (readConcern?.level === "majority") awaited.push(readConcern.afterClusterTime);
      });
      const [outbox, id] = [forMongo.createOutbox(client.db()), unique()];
      await client.withSession((s) => s.withTransaction(() => outbox.enqueue(s, { id, topic: id, payload: "" })));
      const seq = (await client.db().collection("outbox").findOne({ topic: id }))?.seq;

      const session = client.startSession({ causalConsistency });
      session.startTransaction();
      await outbox.enqueue(session, { topic: id, payload: "" }); // This moves the cluster's time on.
      await outbox.enqueue(session, { id, topic: id, payload: "" });
      assert.equal(awaited.length, 1);
      assert.ok(awaited[0]?.greaterThan(seq));
      const oplog = client.db("local").collection("oplog.rs");
      assert.ok(await oplog.findOne({ ts: awaited[0] }), "it waited for a time at which nothing was written");
    });
  }

  it("keeps claims off a message while its cancel is open", async (t) => {
    const { outbox, session, claims, ticket } = await connect(t);
    await outbox.cancel(session, ticket._id.toHexString());
    const relay = claims.db.client.startSession();
    relay.startTransaction();
    await assert.rejects(claims.insertOne({ tickets: [ticket] }, { session: relay }), { code: 112 });
  });

  it("is too late for a message that a claim has", async (t) => {
    const { outbox, session, claims, ticket } = await connect(t);
    await claims.insertOne({ tickets: [ticket] });
    assert.equal((await outbox.cancel(session, ticket._id.toHexString())).outcome, "too_late");
    await session.commitTransaction();
  });
});
