import { SetupError } from "./errors.js";
import * as mysql from "./internal/mysql.js";
import { postgres } from "./internal/postgres.js";
import * as sqlite from "./internal/sqlite.js";
import { sqlInbox, sqlOutbox, sqlSyncInbox, sqlSyncOutbox, type Dialect } from "./internal/statement.js";
import type { Inbox, InboxOptions, Outbox, OutboxOptions, Statement } from "./types.js";
import type { SyncInbox, SyncOutbox, TableOptions } from "./types.js";

export type { Statement };

/** Runs a statement in your ORM's transaction, and returns its rows: an array of objects or of arrays. */
export type Run<Tx> = (tx: Tx, statement: Statement) => PromiseLike<unknown>;

/** A {@link Run} for SQLite under an ORM whose transactions are synchronous. */
export type SyncRun<Tx> = (tx: Tx, statement: Statement) => unknown;

export type DialectName = "postgres" | "mysql" | "sqlite";

const dialects = new Map<DialectName, Dialect>([
  ["postgres", postgres],
  ["mysql", mysql.mysql(mysql.checkTransaction)],
  ["sqlite", sqlite.sqlite(sqlite.checkTransaction)],
]);

function dialect(name: DialectName): Dialect {
  const found = dialects.get(name);
  if (!found) throw new SetupError(`the dialect must be one of ${[...dialects.keys()].join(", ")}`);
  return found;
}

/** Returns an outbox for any library that can run a statement. */
export function createOutbox<Tx>(
  name: DialectName,
  run: Run<Tx>,
  options: OutboxOptions & TableOptions = {},
): Outbox<Tx> {
  return sqlOutbox(dialect(name), run, options);
}

/** Returns an inbox for any library that can run a statement. */
export function createInbox<Tx>(name: DialectName, run: Run<Tx>, options: InboxOptions & TableOptions = {}): Inbox<Tx> {
  return sqlInbox(dialect(name), run, options);
}

/** Returns a synchronous outbox on SQLite. */
export function createSyncOutbox<Tx>(
  run: SyncRun<Tx>,
  options: OutboxOptions & Pick<TableOptions, "table"> = {},
): SyncOutbox<Tx> {
  return sqlSyncOutbox(dialect("sqlite"), run, options);
}

/** Returns a synchronous inbox on SQLite. */
export function createSyncInbox<Tx>(
  run: SyncRun<Tx>,
  options: InboxOptions & Pick<TableOptions, "table"> = {},
): SyncInbox<Tx> {
  return sqlSyncInbox(dialect("sqlite"), run, options);
}
