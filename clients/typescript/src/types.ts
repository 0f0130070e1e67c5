/**
 * A message to enqueue. The ID, topic, key and header values are text with no control
 * characters and no space at either end.
 */
export interface Message {
  /** Where the message goes. Up to 255 bytes. */
  readonly topic: string;
  /**
   * Bytes are sent unchanged, a string as UTF-8, and any other value as JSON. A value that JSON would damage is
   * refused: a `BigInt`, `NaN`, `Map`, `Set`, promise, invalid `Date`, or `undefined` in an array. A property that is
   * `undefined` is left out.
   */
  readonly payload: string | number | boolean | object | null;
  /** Identifies this message, not the entity that it is about. Up to 255 bytes; a UUIDv7 by default. */
  readonly id?: string | undefined;
  /** Messages with the same key are delivered in order, even across topics. Up to 255 bytes. */
  readonly key?: string | undefined;
  /** Up to 128, of 32 KiB together. Names that begin with `Outbox-` are reserved. */
  readonly headers?: Readonly<Record<string, string>> | undefined;
  /** Higher goes first, but never ahead of an earlier message with the same key. From -32,768 to 32,767. */
  readonly priority?: number | undefined;
  /** Delays the message until then, by the database's clock, and takes it out of its key's order. */
  readonly deliverAfter?: Date | undefined;
}

/** What `enqueue` did with one message. */
export interface Receipt {
  readonly id: string;
  /** A message with this ID was already stored, so nothing was added. */
  readonly duplicate: boolean;
}

/** What `cancel` did about one ID. */
export interface Cancellation {
  readonly id: string;
  /**
   * - `cancelled`: the message is never sent, if the transaction commits.
   * - `too_late`: the message stays, because it is due, was attempted or was never scheduled.
   * - `not_found`: no such message is stored. It may have been sent.
   */
  readonly outcome: "cancelled" | "too_late" | "not_found";
}

/** Writes messages in your transaction. It holds no connection, so make one and share it. */
export interface Outbox<Tx> {
  /**
   * Adds messages, in order. They exist if and only if the transaction commits. After an `InvalidMessageError`
   * or an `IdConflictError` no message was added, and the transaction is still usable. After any other error, roll back.
   *
   * If OpenTelemetry is set up, the active trace is added to each message's headers, unless the message has its own
   * `traceparent` or would become too large.
   */
  enqueue(tx: Tx, message: Message): Promise<Receipt>;
  enqueue(tx: Tx, messages: readonly Message[]): Promise<Receipt[]>;
  /** Deletes messages that are scheduled, not yet due and were never attempted. Their IDs are free at once. */
  cancel(tx: Tx, id: string): Promise<Cancellation>;
  cancel(tx: Tx, ids: readonly string[]): Promise<Cancellation[]>;
}

/** An {@link Outbox} for a driver whose transactions are synchronous. */
export interface SyncOutbox<Tx> {
  enqueue(tx: Tx, message: Message): Receipt;
  enqueue(tx: Tx, messages: readonly Message[]): Receipt[];
  cancel(tx: Tx, id: string): Cancellation;
  cancel(tx: Tx, ids: readonly string[]): Cancellation[];
}

/** Remembers the IDs that a consumer has handled, so it can drop duplicates. Each consumer needs its own table. */
export interface Inbox<Tx> {
  /**
   * Records the ID in the transaction, and returns true if it was seen before. In that case skip the work, but still
   * commit. A rollback forgets the ID. Some calls also delete IDs that have expired.
   */
  markSeen(tx: Tx, id: string): Promise<boolean>;
}

/** An {@link Inbox} for a driver whose transactions are synchronous. */
export interface SyncInbox<Tx> {
  markSeen(tx: Tx, id: string): boolean;
}

export interface OutboxOptions {
  /** Limits the ID, topic, key, headers and payload together. 960 KiB by default, and at most 8 MiB. */
  readonly maxMessageBytes?: number | undefined;
}

export interface InboxOptions {
  /** How long an ID is remembered. Seven days by default. */
  readonly retentionMs?: number | undefined;
}

export interface TableOptions {
  /** `outbox` or `inbox` by default. */
  readonly table?: string | undefined;
  /** PostgreSQL's schema or MySQL's database, if not the connection's own. SQLite has none. */
  readonly schema?: string | undefined;
}

/**
 * A statement that `evtoutbox/sql` asks your function to run, in the two forms that libraries take. Let its errors
 * through: on MySQL and SQLite, some statements are meant to fail, to prove that a transaction is open.
 */
export interface Statement {
  /** With `$1` for a value on PostgreSQL, and `?` elsewhere. */
  readonly text: string;
  /** The text between the values, for a template tag: `sql(strings, ...values)`. */
  readonly strings: TemplateStringsArray;
  /** Only SQLite is given bytes. */
  readonly values: (string | null | Uint8Array)[];
  /** If false, what the function returns is ignored. */
  readonly returnsRows: boolean;
}
