// Each SQL dialect is written once, as generators of statements. An adapter only runs those, at once or in turn.
import { SetupError } from "../errors.js";
import type { Inbox, InboxOptions, Outbox, OutboxOptions, Receipt } from "../types.js";
import type { Statement, SyncInbox, SyncOutbox, TableOptions } from "../types.js";
import { asyncInbox, asyncOutbox, syncInbox, syncOutbox, type Outcomes } from "./client.js";
import type { Prepared } from "./message.js";
import { messageLimit, retention } from "./options.js";
import { asBytes } from "./payload.js";

type Value = Statement["values"][number];

/** A piece of a statement. A value within it is bound, and another piece is spliced in. */
export class Sql {
  constructor(readonly parts: readonly (string | { readonly value: Value })[]) {}
}

export function sql(strings: TemplateStringsArray, ...values: (Value | Sql)[]): Sql {
  return new Sql(
    strings.flatMap((text, i) => {
      const value = values[i];
      return value === undefined ? [text] : [text, ...(value instanceof Sql ? value.parts : [{ value }])];
    }),
  );
}

export function raw(text: string): Sql {
  return new Sql([text]);
}

export function list(items: readonly Sql[]): Sql {
  return new Sql(items.flatMap((item, i) => (i === 0 ? item.parts : [", ", ...item.parts])));
}

export function identifier(mark: string, ...names: (string | undefined)[]): Sql {
  const given = names.filter((name) => name !== undefined);
  return raw(given.map((name) => mark + name.replaceAll(mark, mark + mark) + mark).join("."));
}

/** A statement that may also need guarding, since it would commit by itself once the transaction has ended. */
export interface Step extends Statement {
  readonly writes: boolean;
}

/** Work that needs statements run. It is sent each one's result, or thrown its error. */
export type Steps<T> = Generator<Step, T, unknown>;

export function render({ parts }: Sql, { returnsRows = false, writes = false, numbered = false } = {}): Step {
  const strings: string[] = [];
  const values: Value[] = [];
  let pending = "";
  for (const part of parts) {
    if (typeof part === "string") {
      pending += part;
    } else {
      strings.push(pending);
      values.push(part.value);
      pending = "";
    }
  }
  strings.push(pending);
  const text = strings.map((piece, i) => (i === 0 ? piece : (numbered ? `$${i}` : "?") + piece)).join("");
  return { text, strings: Object.assign(strings, { raw: [...strings] }), values, returnsRows, writes };
}

export function* write(statement: Sql): Steps<void> {
  yield render(statement, { writes: true });
}

export const notRows = "a statement's result is not its rows; return an array with one object or array for each row";

/** Every query has one column of text, so that no parser of types and no renaming of columns can change it. */
export function* query(statement: Sql, options: { writes?: boolean; numbered?: boolean } = {}): Steps<string[]> {
  const rows = yield render(statement, { ...options, returnsRows: true });
  if (!Array.isArray(rows)) throw new SetupError(notRows);
  return rows.map((row: unknown) => {
    const [cell] = Object.values(row ?? {}) as unknown[];
    const text = typeof cell === "string" ? cell : asBytes(cell)?.toString();
    if (text === undefined) throw new SetupError(notRows);
    return text;
  });
}

export function fromHex(text = ""): string {
  return Buffer.from(text, "hex").toString();
}

/** Reports whether the error, or one that an ORM has wrapped in it, passes the test. */
export function causedBy(error: unknown, test: (error: Record<string, unknown>) => boolean, depth = 5): boolean {
  if (typeof error !== "object" || error === null || depth === 0) return false;
  const fields = error as Record<string, unknown>;
  const wrapped = [fields.cause, fields.original, fields.driverError, fields.meta];
  return test(fields) || wrapped.some((inner) => causedBy(inner, test, depth - 1));
}

/** The statements of one table. */
export interface Table {
  enqueue(messages: readonly Prepared[]): Steps<Receipt[]>;
  cancel(ids: readonly string[]): Steps<Outcomes>;
  markSeen(id: string, retentionMs: number): Steps<boolean>;
}

export type Dialect = (table: string, schema: string | undefined) => Table;

/** Has every call begin with a check. */
export function checked(dialect: Dialect, check: () => Steps<void>): Dialect {
  function* first<T>(steps: Steps<T>): Steps<T> {
    yield* check();
    return yield* steps;
  }
  return (name, schema) => {
    const table = dialect(name, schema);
    return {
      enqueue: (messages) => first(table.enqueue(messages)),
      cancel: (ids) => first(table.cancel(ids)),
      markSeen: (id, retentionMs) => first(table.markSeen(id, retentionMs)),
    };
  };
}

/** Runs a statement in a transaction, and returns its rows or a promise of them. */
export type Runner<Tx> = (tx: Tx, step: Step) => unknown;

/** Hands the driver all the statements before it can be given any other, and waits for each to end. */
export function runTogether<Tx>(run: Runner<Tx>, tx: Tx, steps: Step[]): Promise<PromiseSettledResult<unknown>[]> {
  return Promise.allSettled(steps.map(async (step) => await run(tx, step)));
}

async function runAsync<Tx, T>(run: Runner<Tx>, tx: Tx, steps: Steps<T>): Promise<T> {
  let step = steps.next();
  while (!step.done) {
    let result: unknown;
    try {
      result = await run(tx, step.value);
    } catch (error) {
      step = steps.throw(error);
      continue;
    }
    step = steps.next(result);
  }
  return step.value;
}

function runSync<Tx, T>(run: Runner<Tx>, tx: Tx, steps: Steps<T>): T {
  let step = steps.next();
  while (!step.done) {
    let result: unknown;
    try {
      result = run(tx, step.value);
    } catch (error) {
      step = steps.throw(error);
      continue;
    }
    step = steps.next(result);
  }
  return step.value;
}

const tableOptions = ["table", "schema"];

export function sqlOutbox<Tx>(dialect: Dialect, run: Runner<Tx>, options: OutboxOptions & TableOptions): Outbox<Tx> {
  const limit = messageLimit(options, tableOptions);
  const table = dialect(options.table ?? "outbox", options.schema);
  return asyncOutbox(
    limit,
    (tx, messages) => runAsync(run, tx, table.enqueue(messages)),
    (tx, ids) => runAsync(run, tx, table.cancel(ids)),
  );
}

export function sqlSyncOutbox<Tx>(
  dialect: Dialect,
  run: Runner<Tx>,
  options: OutboxOptions & TableOptions,
): SyncOutbox<Tx> {
  const limit = messageLimit(options, tableOptions);
  const table = dialect(options.table ?? "outbox", options.schema);
  return syncOutbox(
    limit,
    (tx, messages) => runSync(run, tx, table.enqueue(messages)),
    (tx, ids) => runSync(run, tx, table.cancel(ids)),
  );
}

export function sqlInbox<Tx>(dialect: Dialect, run: Runner<Tx>, options: InboxOptions & TableOptions): Inbox<Tx> {
  const retentionMs = retention(options, tableOptions);
  const table = dialect(options.table ?? "inbox", options.schema);
  return asyncInbox((tx, id) => runAsync(run, tx, table.markSeen(id, retentionMs)));
}

export function sqlSyncInbox<Tx>(
  dialect: Dialect,
  run: Runner<Tx>,
  options: InboxOptions & TableOptions,
): SyncInbox<Tx> {
  const retentionMs = retention(options, tableOptions);
  const table = dialect(options.table ?? "inbox", options.schema);
  return syncInbox((tx, id) => runSync(run, tx, table.markSeen(id, retentionMs)));
}
