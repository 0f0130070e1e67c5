// Each driver behind one interface, for the shared tests and for `evtoutbox conform --producer`.
import Database from "better-sqlite3";
import { sql } from "drizzle-orm";
import type { BetterSQLite3Database } from "drizzle-orm/better-sqlite3";
import type { MySql2Database } from "drizzle-orm/mysql2";
import type { NodePgDatabase } from "drizzle-orm/node-postgres";
import type { Inbox, InboxOptions, Message, Outbox, OutboxOptions, SyncInbox, SyncOutbox } from "evtoutbox";
import type { Cancellation, Receipt, TableOptions } from "evtoutbox";
import * as orm from "evtoutbox/sql";
import type { Run, SyncRun } from "evtoutbox/sql";

export interface Calls {
  enqueue(messages: Message[]): Promise<Receipt[]>;
  cancel(ids: string[]): Promise<Cancellation[]>;
  markSeen(id: string): Promise<boolean>;
}

export interface Cell {
  /** Commits unless the work throws. Nothing is retried. */
  transaction<T>(work: (calls: Calls) => Promise<T>): Promise<T>;
  /** Calls with no transaction open. */
  outside: Calls;
  close(): Promise<unknown>;
}

export interface Settings {
  outbox?: OutboxOptions & TableOptions;
  inbox?: InboxOptions & TableOptions;
  /** Gives the connection every setting that could change what is written or read. */
  odd?: boolean;
}

function bind<Tx>(outbox: Outbox<Tx> | SyncOutbox<Tx>, inbox: Inbox<Tx> | SyncInbox<Tx>): (tx: Tx) => Calls {
  return (tx) => ({
    enqueue: async (messages) => outbox.enqueue(tx, messages),
    cancel: async (ids) => outbox.cancel(tx, ids),
    markSeen: async (id) => inbox.markSeen(tx, id),
  });
}

async function between<T>(run: (statement: string) => unknown, work: () => Promise<T>): Promise<T> {
  await run("BEGIN");
  try {
    const result = await work();
    await run("COMMIT");
    return result;
  } catch (error) {
    await run("ROLLBACK");
    throw error;
  }
}

const oddPostgres = {
  DateStyle: "SQL,DMY",
  TimeZone: "Pacific/Chatham",
  bytea_output: "escape",
  standard_conforming_strings: "off",
  array_nulls: "off",
};

export async function mysqlPool(url: string, odd = false) {
  const { createPool } = await import("mysql2/promise");
  const settings = { charset: "latin1", nestTables: true, namedPlaceholders: true, typeCast: () => 0 };
  const pool = createPool({ uri: url, ...(odd && settings) });
  if (odd) {
    pool.pool.on("connection", (connection) =>
      connection.query(`SET sql_mode = 'ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PIPES_AS_CONCAT', time_zone = '+11:00',
        sql_select_limit = 1, sql_safe_updates = 1, character_set_connection = utf16`),
    );
  }
  return pool;
}

export function openSqlite(url: string): Database.Database {
  return new Database(url.slice("sqlite:".length), { timeout: 60_000 });
}

export const cells = {
  async pg(url: string, settings: Settings): Promise<Cell> {
    const [{ Pool }, adapter] = await Promise.all([import("pg"), import("evtoutbox/pg")]);
    const options = Object.entries(oddPostgres).map(([name, value]) => `-c ${name}=${value}`);
    const odd = { options: options.join(" "), types: { getTypeParser: () => () => 0 } };
    const pool = new Pool({ connectionString: url, ...(settings.odd && odd) });
    const calls = bind(adapter.createOutbox(settings.outbox), adapter.createInbox(settings.inbox));
    return {
      async transaction(work) {
        const client = await pool.connect();
        return between(
          (text) => client.query(text),
          () => work(calls(client)),
        ).finally(() => client.release());
      },
      // @ts-expect-error A pool is no transaction.
      outside: calls(pool),
      close: () => pool.end(),
    };
  },

  async "postgres-js"(url: string, settings: Settings): Promise<Cell> {
    const [{ default: postgres }, adapter] = await Promise.all([import("postgres"), import("evtoutbox/postgres-js")]);
    const transform = { column: { from: (name: string) => name.toUpperCase() }, value: { from: () => 0 } };
    const pool = postgres(url, settings.odd ? { connection: oddPostgres, transform } : {});
    const calls = bind(adapter.createOutbox(settings.outbox), adapter.createInbox(settings.inbox));
    return {
      transaction: async (work) => (await pool.begin(async (tx) => ({ result: await work(calls(tx)) }))).result,
      // @ts-expect-error A pool is no transaction.
      outside: calls(pool),
      close: () => pool.end(),
    };
  },

  async mysql2(url: string, settings: Settings): Promise<Cell> {
    const [pool, adapter] = await Promise.all([mysqlPool(url, settings.odd), import("evtoutbox/mysql2")]);
    const calls = bind(adapter.createOutbox(settings.outbox), adapter.createInbox(settings.inbox));
    return {
      async transaction(work) {
        const connection = await pool.getConnection();
        return between(
          (text) => connection.query(text),
          () => work(calls(connection)),
        ).finally(() => connection.release());
      },
      outside: calls(await pool.getConnection()),
      close: () => pool.end(),
    };
  },

  async "better-sqlite3"(url: string, settings: Settings): Promise<Cell> {
    const adapter = await import("evtoutbox/better-sqlite3");
    const db = openSqlite(url).defaultSafeIntegers(settings.odd ?? false);
    const calls = bind(adapter.createOutbox(settings.outbox), adapter.createInbox(settings.inbox));
    return sqliteCell(db, calls(db));
  },

  async mongodb(url: string, settings: Settings): Promise<Cell> {
    const [{ MongoClient }, adapter] = await Promise.all([import("mongodb"), import("evtoutbox/mongodb")]);
    const odd = { readPreference: "secondaryPreferred", promoteValues: false, forceServerObjectId: true } as const;
    const client = await MongoClient.connect(url, settings.odd ? odd : {});
    const { table: outbox, ...outboxOptions } = settings.outbox ?? {};
    const { table: inbox, ...inboxOptions } = settings.inbox ?? {};
    const calls = bind(
      adapter.createOutbox(client.db(), { ...outboxOptions, collection: outbox }),
      adapter.createInbox(client.db(), { ...inboxOptions, collection: inbox }),
    );
    return {
      transaction: (work) =>
        client.withSession({ causalConsistency: !settings.odd }, async (session) => {
          session.startTransaction();
          const result = await work(calls(session));
          await session.commitTransaction();
          return result;
        }),
      outside: calls(client.startSession()),
      close: () => client.close(),
    };
  },

  async "drizzle-postgres"(url: string, settings: Settings): Promise<Cell> {
    const db = (await import("drizzle-orm/node-postgres")).drizzle(url);
    const run: Run<NodePgDatabase> = async (tx, s) => (await tx.execute(sql(s.strings, ...s.values))).rows;
    const calls = bind(
      orm.createOutbox("postgres", run, settings.outbox),
      orm.createInbox("postgres", run, settings.inbox),
    );
    return {
      transaction: (work) => db.transaction((tx) => work(calls(tx))),
      outside: calls(db),
      close: () => db.$client.end(),
    };
  },

  async "drizzle-mysql"(url: string, settings: Settings): Promise<Cell> {
    const pool = await mysqlPool(url);
    const db = (await import("drizzle-orm/mysql2")).drizzle(pool);
    const run: Run<MySql2Database> = async (tx, s) => (await tx.execute(sql(s.strings, ...s.values)))[0];
    const calls = bind(orm.createOutbox("mysql", run, settings.outbox), orm.createInbox("mysql", run, settings.inbox));
    return {
      transaction: (work) => db.transaction((tx) => work(calls(tx))),
      outside: calls(db),
      close: () => pool.end(),
    };
  },

  async "drizzle-sqlite"(url: string, settings: Settings): Promise<Cell> {
    const db = (await import("drizzle-orm/better-sqlite3")).drizzle(openSqlite(url));
    const run: SyncRun<BetterSQLite3Database> = (tx, s) =>
      tx[s.returnsRows ? "all" : "run"](sql(s.strings, ...s.values));
    const calls = bind(orm.createSyncOutbox(run, settings.outbox), orm.createSyncInbox(run, settings.inbox));
    return sqliteCell(db.$client, calls(db));
  },

  /** As an ORM whose calls to SQLite return promises. */
  async "async-sqlite"(url: string, settings: Settings): Promise<Cell> {
    const db = openSqlite(url);
    const run: Run<typeof db> = async (tx, s) => tx.prepare(s.text)[s.returnsRows ? "all" : "run"](s.values);
    const calls = bind(
      orm.createOutbox("sqlite", run, settings.outbox),
      orm.createInbox("sqlite", run, settings.inbox),
    );
    return sqliteCell(db, calls(db));
  },
};

function sqliteCell(db: Database.Database, calls: Calls): Cell {
  return {
    transaction: (work) =>
      between(
        (text) => db.exec(text),
        () => work(calls),
      ),
    outside: calls,
    close: async () => db.close(),
  };
}
