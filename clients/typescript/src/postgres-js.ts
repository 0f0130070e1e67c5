import { NoTransactionError } from "./errors.js";
import { postgres, remedy } from "./internal/postgres.js";
import { causedBy, sqlInbox, sqlOutbox } from "./internal/statement.js";
import type { Inbox, InboxOptions, Outbox, OutboxOptions, Statement, TableOptions } from "./types.js";

/** The `sql` that `sql.begin` passes to its callback, or a reserved one after `BEGIN`. The pool's is refused. */
export interface Transaction {
  (strings: TemplateStringsArray, ...values: never[]): { raw(): PromiseLike<unknown> };
  readonly end?: never;
}

async function run(sql: Transaction, { strings, values }: Statement): Promise<unknown> {
  try {
    return await sql(strings, ...(values as never[])).raw();
  } catch (cause) {
    const ended = causedBy(cause, ({ code }) => code === "UNSAFE_TRANSACTION");
    throw ended ? new NoTransactionError(remedy, { cause }) : cause;
  }
}

/** Returns an outbox on PostgreSQL, for Postgres.js. */
export function createOutbox(options: OutboxOptions & TableOptions = {}): Outbox<Transaction> {
  return sqlOutbox(postgres, run, options);
}

/** Returns an inbox on PostgreSQL, for Postgres.js. */
export function createInbox(options: InboxOptions & TableOptions = {}): Inbox<Transaction> {
  return sqlInbox(postgres, run, options);
}
