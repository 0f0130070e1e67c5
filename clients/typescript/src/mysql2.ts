import { NoTransactionError, SetupError } from "./errors.js";
import { guarded, mysql, remedy } from "./internal/mysql.js";
import { sqlInbox, sqlOutbox } from "./internal/statement.js";
import type { Inbox, InboxOptions, Outbox, OutboxOptions, Statement, TableOptions } from "./types.js";

/** A connection of `mysql2/promise`, after `beginTransaction`. A pool is refused. */
export interface Transaction {
  query(options: { sql: string }): Promise<[unknown, unknown]>;
  readonly getConnection?: never;
}

/** These override the connection's own. */
const plainRows = {
  rowsAsArray: true,
  nestTables: false,
  namedPlaceholders: false,
  typeCast: (field: { buffer(): unknown }) => field.buffer(),
};

async function run(connection: Transaction, { strings, values }: Statement): Promise<unknown> {
  if ("getConnection" in connection) throw new NoTransactionError(remedy);
  if ("promise" in connection) throw new SetupError("this connection takes callbacks; pass connection.promise()");
  // Values are base64, digits or a time, which need no escaping. Binding them would prepare a statement for each size
  // of batch, and the driver's own formatting would take a ? in the table's name for a placeholder.
  const sql = String.raw(strings, ...values.map((value) => (typeof value === "string" ? `'${value}'` : "NULL")));
  return (await connection.query({ sql, ...plainRows }))[0];
}

/** Returns an outbox on MySQL or MariaDB. */
export function createOutbox(options: OutboxOptions & TableOptions = {}): Outbox<Transaction> {
  return sqlOutbox(mysql, guarded(run), options);
}

/** Returns an inbox on MySQL or MariaDB. */
export function createInbox(options: InboxOptions & TableOptions = {}): Inbox<Transaction> {
  return sqlInbox(mysql, guarded(run), options);
}
