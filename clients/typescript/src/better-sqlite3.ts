import { NoTransactionError } from "./errors.js";
import { remedy, sqlite } from "./internal/sqlite.js";
import { sqlSyncInbox, sqlSyncOutbox } from "./internal/statement.js";
import type { InboxOptions, OutboxOptions, Statement, SyncInbox, SyncOutbox, TableOptions } from "./types.js";

/** A `Database`, within the function given to `db.transaction` or after `BEGIN`. */
export interface Transaction {
  readonly inTransaction: boolean;
  prepare(source: string): { all(values: unknown[]): unknown; run(values: unknown[]): unknown };
}

function run(db: Transaction, { text, values, returnsRows }: Statement): unknown {
  if (!db.inTransaction) throw new NoTransactionError(remedy);
  return returnsRows ? db.prepare(text).all(values) : db.prepare(text).run(values);
}

/** Returns an outbox on SQLite. It is synchronous, as the driver's transactions are. */
export function createOutbox(options: OutboxOptions & Pick<TableOptions, "table"> = {}): SyncOutbox<Transaction> {
  return sqlSyncOutbox(sqlite, run, options);
}

/** Returns an inbox on SQLite. It is synchronous, as the driver's transactions are. */
export function createInbox(options: InboxOptions & Pick<TableOptions, "table"> = {}): SyncInbox<Transaction> {
  return sqlSyncInbox(sqlite, run, options);
}
