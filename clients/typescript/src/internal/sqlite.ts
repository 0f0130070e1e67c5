import { NoTransactionError, SetupError } from "../errors.js";
import type { Receipt } from "../types.js";
import { seenTopic, type Outcomes } from "./client.js";
import { chosenIds, chunks, deduplicate, headersJson } from "./message.js";
import { checkName } from "./options.js";
import { causedBy, identifier, list, notRows, query, render, runTogether, sql, write } from "./statement.js";
import type { Runner, Sql, Steps, Table } from "./statement.js";

const now = sql`CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)`;

export const remedy = "call this within a transaction; a synchronous one ends at its callback's first await";

const begin = render(sql`BEGIN`);
const rollback = render(sql`ROLLBACK`);

/** In SQL, the only sign of a transaction is that BEGIN is refused. */
function isNested(error: unknown): boolean {
  return causedBy(error, ({ message }) => String(message).includes("within a transaction"));
}

/** For a driver that does not check for itself. */
export function* checkTransaction(): Steps<void> {
  try {
    yield begin;
  } catch (error) {
    if (isNested(error)) return;
    throw error;
  }
  yield rollback;
  throw new NoTransactionError(remedy);
}

/** A transaction can end while a call awaits. So a write is queued together with a BEGIN, by which it can be undone. */
export function guarded<Tx>(run: Runner<Tx>): Runner<Tx> {
  return async (tx, step) => {
    if (!step.writes) return run(tx, step);
    const [guard, result] = await runTogether(run, tx, [begin, step]);
    if (guard?.status !== "rejected") {
      await run(tx, rollback);
      throw new NoTransactionError(remedy);
    }
    if (!isNested(guard.reason)) throw guard.reason;
    if (result?.status === "rejected") throw result.reason;
    return result?.value;
  };
}

/** Returns rows of text. The prefix keeps an ORM from parsing the JSON. */
function* read<Row extends string[]>(columns: Sql, rest: Sql): Steps<Row[]> {
  const lines = yield* query(sql`SELECT '=' || json_array(${columns}) AS result ${rest}`);
  return lines.map((line) => JSON.parse(line.slice(1)) as Row);
}

function integer(value: number | undefined): Sql {
  return sql`CAST(${value === undefined ? null : String(value)} AS INTEGER)`;
}

export function sqlite(name: string, schema: string | undefined): Table {
  if (schema !== undefined) throw new SetupError("schema is not an option on SQLite");
  // A bare name would find a temporary table first.
  const table = identifier('"', "main", checkName("table", name, Infinity));
  const having = (ids: readonly string[]): Sql =>
    sql`FROM ${table} INDEXED BY ${identifier('"', `${name}_id`)}
WHERE id IN (SELECT value FROM json_each(${JSON.stringify(ids)}))`;

  /** A deferred transaction waits for the write lock only if it has not read yet. With it, all reads are current. */
  function lock(): Steps<void> {
    return write(sql`UPDATE ${identifier('"', "main", `${name}_format`)} SET kind = kind WHERE 0`);
  }

  return {
    *enqueue(messages): Steps<Receipt[]> {
      yield* lock();
      const ids = chosenIds(messages);
      const columns = sql`id, topic, coalesce(ordering_key, '')`;
      const found = ids.length > 0 ? yield* read<[string, string, string]>(columns, having(ids)) : [];
      const stored = found.map(([id, topic, key]) => ({ id, topic, key }));
      const { fresh, receipts } = deduplicate(messages, stored);
      if (fresh.length === 0 && stored[0]) {
        // A commit that changes nothing flushes nothing, though the first may not be on the disk yet.
        // This adds no row, but uses up a seq, which is a change.
        yield* write(sql`INSERT INTO ${table} (id, topic, payload) VALUES (${stored[0].id}, 'outbox.copy', x'')
ON CONFLICT (id) DO NOTHING`);
      }
      for (const some of chunks(fresh, 128)) {
        const rows = some.map((message) => {
          // Some drivers bind an empty buffer as NULL.
          const payload = sql`coalesce(${message.payload}, x'')`;
          return sql`(${message.id}, ${message.topic}, ${message.key || null}, ${payload}, ${headersJson(message)},
${integer(message.priority)}, ${integer(message.deliverAfter?.getTime())})`;
        });
        yield* write(sql`INSERT INTO ${table} (id, topic, ordering_key, payload, headers, priority, deliver_after)
VALUES ${list(rows)}`);
      }
      return receipts;
    },

    *cancel(ids): Steps<Outcomes> {
      yield* lock();
      const outcome = sql`CASE WHEN state IN ('new', 'waiting') AND started = 0 AND deliver_after > ${now}
THEN 'cancelled' ELSE 'too_late' END`;
      const outcomes: Outcomes = new Map(
        yield* read<[string, "cancelled" | "too_late"]>(sql`id, ${outcome}`, having(ids)),
      );
      yield* write(sql`DELETE ${having(ids.filter((id) => outcomes.get(id) === "cancelled"))}`);
      return outcomes;
    },

    // The table's own trigger deletes expired IDs.
    *markSeen(id, retentionMs): Steps<boolean> {
      const insert = sql`INSERT INTO ${table} (id, topic, payload, state, published_at, expires_at)
VALUES (${id}, ${seenTopic}, x'', 'published', ${now}, ${now} + ${integer(retentionMs)})
ON CONFLICT (id) DO NOTHING RETURNING 'new' AS result`;
      const inserted = yield* query(insert, { writes: true });
      // A function that loses rows must not make every message look like a copy.
      if (inserted.length === 0 && (yield* read(sql`id`, having([id]))).length === 0) throw new SetupError(notRows);
      return inserted.length === 0;
    },
  };
}
