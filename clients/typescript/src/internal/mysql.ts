import { NoTransactionError, SetupError } from "../errors.js";
import type { Receipt } from "../types.js";
import { seenTopic, type Outcomes } from "./client.js";
import { chunks, deduplicate, headersJson, type Identity, type Prepared } from "./message.js";
import { checkName } from "./options.js";
import { causedBy, fromHex, identifier, list, query, raw, render, runTogether, sql, write } from "./statement.js";
import type { Runner, Sql, Steps, Table } from "./statement.js";

/** Below the 1,000 values from which MariaDB makes a join of a list. */
const listSize = 500;
/** Even in base64 this fits the smallest packets in use. A larger message goes alone. */
const statementBytes = 256 << 10;
const marksPerPurge = 32;

const now = sql`UTC_TIMESTAMP(6)`;

export const remedy =
  "call this between BEGIN and COMMIT, on the transaction's own connection and not on a pool; after a deadlock, begin again";

function hasNumber(error: unknown, errno: number): boolean {
  return causedBy(error, (inner) => [inner.errno, inner.code, inner.originalCode].map(String).includes(String(errno)));
}

/** The error for SET TRANSACTION inside a transaction. No other sign holds under every setting, or after a deadlock. */
const inTransaction = 1568;
const tableDenied = 1142;

const readOnly = render(sql`SET TRANSACTION READ ONLY`);
const readWrite = render(sql`SET TRANSACTION READ WRITE`);

/**
 * In Promise.all, another branch's ROLLBACK could come between a check and a write, which would then commit by itself.
 * So a write is queued together with two settings. A transaction refuses both; without one, the write is refused.
 */
export function guarded<Tx>(run: Runner<Tx>): Runner<Tx> {
  return async (tx, step) => {
    if (!step.writes) return run(tx, step);
    const [guard, result] = await runTogether(run, tx, [readOnly, step, readWrite]);
    if (guard?.status !== "rejected") throw new NoTransactionError(remedy);
    if (!hasNumber(guard.reason, inTransaction)) throw guard.reason;
    if (result?.status === "rejected") throw result.reason;
    return undefined;
  };
}

/** For what may be a pool, on which a guard and its write would take different connections. */
export function* checkTransaction(): Steps<void> {
  try {
    yield readWrite;
  } catch (error) {
    if (hasNumber(error, inTransaction)) return;
    throw error;
  }
  throw new NoTransactionError(remedy);
}

/** No character set changes base64, and no sql_mode changes how it is quoted. */
function bytes(value: string | Buffer | null): Sql {
  if (value === null) return sql`NULL`;
  return value.length === 0 ? sql`x''` : sql`FROM_BASE64(${Buffer.from(value).toString("base64")})`;
}

function hasId(ids: readonly string[]): Sql {
  return sql`id IN (${list(ids.map(bytes))})`;
}

/** A row's first revision is random, by which a statement's own rows are told from those that were there. */
function newRevision(): string {
  return String(1n + (crypto.getRandomValues(Buffer.alloc(8)).readBigUInt64BE() >> 2n));
}

/** In some character sets, a byte beyond ASCII can swallow the closing quote. */
function checkAscii(option: string, name: string, maxBytes: number): string {
  if (!/^[ -~]*[!-~]$/.test(checkName(option, name, maxBytes))) {
    throw new SetupError(`${option} must be printable ASCII, with no space at the end`);
  }
  return name;
}

/** Its statements need a {@link guarded} runner. */
export function mysql(name: string, schema: string | undefined): Table {
  if (schema !== undefined) checkAscii("schema", schema, 64);
  const table = identifier("`", schema, checkAscii("table", name, 48));
  // An outbox's statistics are often those of an empty table, and a scan would lock other producers' rows.
  const byId = sql`${table} FORCE INDEX (PRIMARY)`;
  let marks = 0;

  /** Returns each row's ID and further columns. The limit overrides the session's sql_select_limit. */
  function* read(columns: Sql, from: Sql, limit: number, locking = sql``): Steps<[string, ...string[]][]> {
    const lines = yield* query(
      sql`SELECT CONCAT_WS(' ', HEX(id), ${columns}) AS result FROM ${from} LIMIT ${raw(String(limit))} ${locking}`,
    );
    return lines.map((line) => line.split(" ")).map(([id, ...rest]) => [fromHex(id), ...rest]);
  }

  function* remove(ids: readonly string[]): Steps<void> {
    for (const some of chunks(ids, listSize)) {
      yield* write(sql`/*M! SET STATEMENT sql_safe_updates = 0 FOR */
DELETE ${table} FROM ${byId} WHERE revision IS NOT NULL AND ${hasId(some)}`);
    }
  }

  /**
   * Inserts rows, and returns those that were there instead. Duplicates are ignored, since undoing a statement
   * leaves gap locks. Only a locking read sees past the snapshot; the insert has locked these rows already.
   */
  function* insertUnlessStored(ids: readonly string[], columns: Sql, rows: readonly Sql[]): Steps<Identity[]> {
    const revision = newRevision();
    const tuples = list(rows.map((row) => sql`(${row}, ${revision})`));
    yield* write(sql`INSERT IGNORE INTO ${table} (${columns}, revision) VALUES ${tuples}`);
    const identity = sql`revision, HEX(topic), HEX(ordering_key)`;
    const found = yield* read(identity, sql`${byId} WHERE ${hasId(ids)}`, listSize, sql`LOCK IN SHARE MODE`);
    if (found.length < ids.length) {
      yield* write(sql`DO 0`); // A rollback in between would be the cause.
      throw new SetupError("a row is missing after its insert; remove any index, check or trigger added to the table");
    }
    return found
      .filter(([, first]) => first !== revision)
      .map(([id, , topic, key]) => ({ id, topic: fromHex(topic), key: fromHex(key) }));
  }

  function* insert(messages: readonly Prepared[]): Steps<Identity[]> {
    const columns = sql`id, topic, ordering_key, payload, headers, priority, deliver_after`;
    const rows = messages.map((message) => {
      const blobs = [message.id, message.topic, message.key || null, message.payload, headersJson(message)];
      const time = message.deliverAfter?.toISOString().replace("T", " ").slice(0, -1) ?? null;
      return sql`${list(blobs.map(bytes))}, ${String(message.priority)}, ${time}`;
    });
    if (messages.every((message) => message.generated)) {
      yield* write(sql`INSERT INTO ${table} (${columns}) VALUES ${list(rows.map((row) => sql`(${row})`))}`);
      return [];
    }
    const ids = messages.map(({ id }) => id);
    return yield* insertUnlessStored(ids, columns, rows);
  }

  /**
   * Follows a duplicate. A commit that wrote nothing does not wait until a replica has the first, so this writes a
   * row and deletes it. If the user may not delete, the row is purged once it has expired.
   */
  function* commitDurably(expiry = now): Steps<void> {
    const id = `outbox.sync-${crypto.randomUUID()}`;
    yield* write(sql`INSERT INTO ${table} (id, topic, payload, published_at, expires_at)
VALUES (${bytes(id)}, ${seenTopic}, x'', ${now}, ${expiry})`);
    try {
      yield* remove([id]);
    } catch (error) {
      if (!hasNumber(error, tableDenied)) throw error;
    }
  }

  /** Reads first, so that it does not lock a message that is too late, and hold up its key. */
  function* cancel(ids: readonly string[], outcomes: Outcomes): Steps<void> {
    const columns = sql`(started = 0 AND deliver_after > ${now}) IS TRUE, revision`;
    const visible = new Set<string>();
    for (const [id, inTime] of yield* read(columns, sql`${byId} WHERE ${hasId(ids)}`, listSize)) {
      visible.add(id);
      if (inTime !== "1") outcomes.set(id, "too_late");
    }
    const wanted = ids.filter((id) => !outcomes.has(id));
    if (wanted.length === 0) return;

    // An ID that the snapshot lacks may have committed since. To lock a missing row would lock the gap and
    // block producers, so a placeholder first makes sure that there is a row.
    const placeholder = newRevision();
    const missing = ids.filter((id) => !visible.has(id));
    if (missing.length > 0) {
      const tuples = list(missing.map((id) => sql`(${bytes(id)}, 'outbox.cancel', x'', ${placeholder})`));
      yield* write(sql`INSERT IGNORE INTO ${table} (id, topic, payload, revision) VALUES ${tuples}`);
    }
    const locked = yield* read(columns, sql`${byId} WHERE ${hasId(wanted)}`, listSize, sql`FOR UPDATE`);
    for (const [id, inTime, revision] of locked) {
      if (revision !== placeholder) outcomes.set(id, inTime === "1" ? "cancelled" : "too_late");
    }
    yield* remove(locked.map(([id]) => id).filter((id) => outcomes.get(id) !== "too_late"));
  }

  /** A read that took no locks would fix the caller's snapshot earlier than the caller expects. */
  function* purge(): Steps<void> {
    const expired = sql`${table} FORCE INDEX (lanes) WHERE lane = 6 AND shelf = x'' AND claim = 0
AND turn <= TIMESTAMPDIFF(MICROSECOND, '1970-01-01', ${now})`;
    const locked = yield* read(sql`0`, expired, 4 * marksPerPurge, sql`FOR UPDATE SKIP LOCKED`);
    yield* remove(locked.map(([id]) => id));
  }

  return {
    *enqueue(messages): Steps<Receipt[]> {
      const { fresh } = deduplicate(messages, []);
      if (fresh.length === 0) yield* write(sql`DO 0`);
      const stored: Identity[] = [];
      for (const some of chunks(fresh, listSize, statementBytes, (message) => message.size)) {
        stored.push(...(yield* insert(some)));
      }
      if (stored.length > 0) yield* commitDurably();
      try {
        return deduplicate(messages, stored).receipts;
      } catch (conflict) {
        const others = new Set(stored.map(({ id }) => id));
        yield* remove(fresh.map(({ id }) => id).filter((id) => !others.has(id)));
        throw conflict;
      }
    },

    *cancel(ids): Steps<Outcomes> {
      yield* write(sql`DO 0`); // The rest may only read, which would not notice a missing transaction.
      const outcomes: Outcomes = new Map();
      for (const some of chunks(ids, listSize)) yield* cancel(some, outcomes);
      return outcomes;
    },

    *markSeen(id, retentionMs): Steps<boolean> {
      const expiry = sql`${now} + INTERVAL ${raw(String(BigInt(retentionMs) * 1000n))} MICROSECOND`;
      const stored = yield* insertUnlessStored([id], sql`id, topic, payload, published_at, expires_at`, [
        sql`${bytes(id)}, ${seenTopic}, x'', ${now}, ${expiry}`,
      ]);
      // A row that expired now would fall in the gap that another consumer's purge has locked.
      if (stored.length > 0) yield* commitDurably(expiry);
      // The first new ID purges too, so that short-lived processes also purge.
      else if (marks++ % marksPerPurge === 0) yield* purge();
      return stored.length > 0;
    },
  };
}
