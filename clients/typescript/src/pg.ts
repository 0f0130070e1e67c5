import { postgres } from "./internal/postgres.js";
import { sqlInbox, sqlOutbox } from "./internal/statement.js";
import type { Inbox, InboxOptions, Outbox, OutboxOptions, Statement, TableOptions } from "./types.js";

/** A `Client`, or what `pool.connect()` returns, after `BEGIN`. A `Pool` is refused. */
export interface Transaction {
  query(config: { text: string; values: unknown[] }): Promise<{ rows: unknown[] }>;
  readonly totalCount?: never;
}

const unparsed = { getTypeParser: () => (text: unknown) => text };

async function run(client: Transaction, { text, values }: Statement): Promise<unknown> {
  const config = { text, values, rowMode: "array", types: unparsed };
  return (await client.query(config)).rows;
}

/** Returns an outbox on PostgreSQL, for node-postgres. */
export function createOutbox(options: OutboxOptions & TableOptions = {}): Outbox<Transaction> {
  return sqlOutbox(postgres, run, options);
}

/** Returns an inbox on PostgreSQL, for node-postgres. */
export function createInbox(options: InboxOptions & TableOptions = {}): Inbox<Transaction> {
  return sqlInbox(postgres, run, options);
}
