import { NoTransactionError, quote, SetupError } from "../errors.js";
import type { Cancellation, Receipt } from "../types.js";
import { seenTopic, type Outcomes } from "./client.js";
import { chosenIds, chunks, deduplicate, headersJson, type Identity, type Prepared } from "./message.js";
import { checkName } from "./options.js";
import { fromHex, identifier, notRows, query, sql, type Sql, type Steps, type Table } from "./statement.js";

// The session's settings are the caller's. So text travels as hex, which no client_encoding converts, and is stored
// as its UTF-8 bytes whatever the database's encoding. Only EUC cannot hold those.
const encoding = sql`(CASE WHEN starts_with(getdatabaseencoding(), 'EUC') THEN 'UTF8' ELSE getdatabaseencoding() END)`;
const decoded = (hex: Sql): Sql => sql`convert_from(decode(${hex}, 'hex'), ${encoding})`;
const encoded = (text: Sql): Sql => sql`encode(convert_to(${text}, ${encoding}), 'hex')`;
const toHex = (text: string): string => Buffer.from(text).toString("hex");

// A call begins by setting a mark that ends with the transaction, and each statement acts only if the mark is there.
// Asking the driver would not do: in Promise.all, another branch's ROLLBACK may already be queued ahead of ours.
const mark = sql`SELECT set_config('evtoutbox.in_transaction', 'on', true) AS result`;
const isMarked = sql`current_setting('evtoutbox.in_transaction', true) = 'on'`;

export const remedy = "call this between BEGIN and COMMIT, on the transaction's own connection and not on a pool";

/** Runs a statement that returns one column of words. The answer is one row even for none, so it cannot go missing. */
function* ask(statement: Sql): Steps<string[][]> {
  const [answer] = yield* query(
    sql`WITH answer (line) AS (${statement})
SELECT CASE WHEN ${isMarked} THEN concat('open', string_agg(',' || line, '')) ELSE 'closed' END AS result FROM answer`,
    { numbered: true },
  );
  const [state, ...lines] = answer?.split(",") ?? [];
  if (state === "closed") throw new NoTransactionError(remedy);
  if (state !== "open") throw new SetupError(notRows);
  return lines.map((line) => line.split(" "));
}

/** The IDs as a table, with the column `hex`. One value holds them all, so no limit on placeholders applies. */
function given(ids: readonly string[]): Sql {
  return sql`unnest(string_to_array(${ids.map(toHex).join()}::text, ',')) AS given (hex)`;
}

function hasId(ids: readonly string[]): Sql {
  return sql`${isMarked} AND id = ANY (ARRAY(SELECT ${decoded(sql`hex`)} FROM ${given(ids)}))`;
}

export function postgres(name: string, schema: string | undefined): Table {
  if (schema !== undefined) checkName("schema", schema, 63);
  const table = identifier('"', schema, checkName("table", name, 48));
  const cancelFunction = identifier('"', schema, `${name}_cancel`);

  function* find(ids: readonly string[]): Steps<Identity[]> {
    if (ids.length === 0) return [];
    const rows = yield* ask(sql`
SELECT concat_ws(' ', ${encoded(sql`id`)}, ${encoded(sql`topic`)}, ${encoded(sql`ordering_key`)})
FROM ${table} WHERE ${hasId(ids)}`);
    return rows.map(([id, topic, key]) => ({ id: fromHex(id), topic: fromHex(topic), key: fromHex(key) }));
  }

  /** Returns the IDs that were new. Any error would abort the caller's transaction, hence ON CONFLICT. */
  function* insert(messages: readonly Prepared[]): Steps<string[]> {
    const records = messages.map((message) => ({
      id: toHex(message.id),
      topic: toHex(message.topic),
      ordering_key: toHex(message.key) || null,
      payload: message.payload.toString("base64"),
      headers: toHex(headersJson(message) ?? "") || null,
      priority: message.priority,
      deliver_after: message.deliverAfter,
    }));
    const rows = yield* ask(sql`
INSERT INTO ${table} (id, topic, ordering_key, payload, headers, priority, deliver_after)
SELECT ${decoded(sql`id`)}, ${decoded(sql`topic`)}, ${decoded(sql`ordering_key`)}, decode(payload, 'base64'),
       ${decoded(sql`headers`)}::jsonb, priority, deliver_after
FROM ROWS FROM (json_to_recordset(${JSON.stringify(records)}::text::json)
    AS (id text, topic text, ordering_key text, payload text, headers text, priority smallint, deliver_after timestamptz)
) WITH ORDINALITY AS given
WHERE ${isMarked}
ORDER BY ordinality
ON CONFLICT (id) DO NOTHING
RETURNING ${encoded(sql`id`)}`);
    return rows.map(([id]) => fromHex(id));
  }

  return {
    *enqueue(messages): Steps<Receipt[]> {
      let { fresh: unplaced, receipts } = deduplicate(messages, []);
      yield* query(mark);
      if (unplaced.length === 0) yield* ask(sql`SELECT ''::text`); // Only to refuse a missing transaction.
      // A conflict is looked for first, since taking back the other messages needs the right to delete.
      // A duplicate is still inserted: that makes the commit wait until the first is durable.
      if (unplaced.length > 1) deduplicate(messages, yield* find(chosenIds(unplaced)));

      const added = new Set<string>();
      const stored = new Map<string, Identity>();
      // A message that is neither inserted nor found met a row that has since been published and deleted.
      for (let round = 0; unplaced[0]; round++) {
        if (round === 5) {
          throw new SetupError(
            `the ID ${quote(unplaced[0].id)} is taken by a row that this transaction cannot see; check row-level security`,
          );
        }
        for (const some of chunks(unplaced, 5000, 8 << 20, (message) => message.size)) {
          for (const id of yield* insert(some)) added.add(id);
        }
        unplaced = unplaced.filter(({ id }) => !added.has(id));
        for (const first of yield* find(unplaced.map(({ id }) => id))) stored.set(first.id, first);
        unplaced = unplaced.filter(({ id }) => !stored.has(id));
        try {
          ({ receipts } = deduplicate(messages, [...stored.values()]));
        } catch (conflict) {
          if (added.size > 0) yield* ask(sql`DELETE FROM ${table} WHERE ${hasId([...added])} RETURNING ''::text`);
          throw conflict;
        }
      }
      return receipts;
    },

    *cancel(ids): Steps<Outcomes> {
      yield* query(mark);
      const rows = yield* ask(
        sql`SELECT hex || ' ' || ${cancelFunction}(${decoded(sql`hex`)}) FROM ${given(ids)} WHERE ${isMarked}`,
      );
      return new Map(rows.map(([id, outcome]) => [fromHex(id), outcome as Cancellation["outcome"]]));
    },

    // The table's own trigger deletes expired IDs.
    *markSeen(id, retentionMs): Steps<boolean> {
      yield* query(mark);
      const inserted = yield* ask(sql`
INSERT INTO ${table} (id, topic, payload, state, published_at, expires_at)
SELECT ${decoded(sql`${toHex(id)}::text`)}, ${seenTopic}::text, '', 'published', statement_timestamp(),
       statement_timestamp() + ${String(retentionMs)}::text::bigint * interval '1 millisecond'
WHERE ${isMarked}
ON CONFLICT (id) DO NOTHING
RETURNING 'new'::text`);
      return inserted.length === 0;
    },
  };
}
