import { SetupError } from "./errors.js";
import * as mysql from "./internal/mysql.js";
import { postgres } from "./internal/postgres.js";
import * as sqlite from "./internal/sqlite.js";
import { checked, sqlInbox, sqlOutbox, sqlSyncInbox, sqlSyncOutbox } from "./internal/statement.js";
import type { Dialect, Runner } from "./internal/statement.js";
import type { Inbox, InboxOptions, Outbox, OutboxOptions, Statement } from "./types.js";
import type { SyncInbox, SyncOutbox, TableOptions } from "./types.js";

export type { Statement };

/** Runs a statement in your ORM's transaction, and returns its rows: an array of objects or of arrays. */
export type Run<Tx> = (tx: Tx, statement: Statement) => PromiseLike<unknown>;

/** A {@link Run} for SQLite under an ORM whose transactions are synchronous. */
export type SyncRun<Tx> = (tx: Tx, statement: Statement) => unknown;

export type DialectName = "postgres" | "mysql" | "sqlite";

const checkedSqlite = checked(sqlite.sqlite, sqlite.checkTransaction);

function adapt<Tx>(name: DialectName, run: Run<Tx>): [Dialect, Runner<Tx>] {
  switch (name) {
    case "postgres":
      return [postgres, run];
    case "mysql":
      return [checked(mysql.mysql, mysql.checkTransaction), mysql.guarded(run)];
    case "sqlite":
      return [checkedSqlite, sqlite.guarded(run)];
    default:
      throw new SetupError("the dialect must be postgres, mysql or sqlite");
  }
}

/** Returns an outbox for any library that can run a statement. */
export function createOutbox<Tx>(
  name: DialectName,
  run: Run<Tx>,
  options: OutboxOptions & TableOptions = {},
): Outbox<Tx> {
  return sqlOutbox(...adapt(name, run), options);
}

/** Returns an inbox for any library that can run a statement. */
export function createInbox<Tx>(name: DialectName, run: Run<Tx>, options: InboxOptions & TableOptions = {}): Inbox<Tx> {
  return sqlInbox(...adapt(name, run), options);
}

/** Returns a synchronous outbox on SQLite. */
export function createSyncOutbox<Tx>(
  run: SyncRun<Tx>,
  options: OutboxOptions & Pick<TableOptions, "table"> = {},
): SyncOutbox<Tx> {
  return sqlSyncOutbox(checkedSqlite, run, options);
}

/** Returns a synchronous inbox on SQLite. */
export function createSyncInbox<Tx>(
  run: SyncRun<Tx>,
  options: InboxOptions & Pick<TableOptions, "table"> = {},
): SyncInbox<Tx> {
  return sqlSyncInbox(checkedSqlite, run, options);
}
