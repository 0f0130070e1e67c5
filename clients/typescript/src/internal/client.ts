// Gives a store the public methods: the checks that come first, and one value or many.
import { InvalidMessageError } from "../errors.js";
import type { Cancellation, Inbox, Message, Outbox, Receipt, SyncInbox, SyncOutbox } from "../types.js";
import { maxTextBytes, prepare, requireText, type Prepared } from "./message.js";
import { typeName } from "./payload.js";

/** By ID. One that is missing was not found. */
export type Outcomes = Map<string, Cancellation["outcome"]>;

export const seenTopic = "outbox.seen";

export function asyncOutbox<Tx>(
  limit: number,
  enqueue: (tx: Tx, messages: Prepared[]) => Promise<Receipt[]>,
  cancel: (tx: Tx, ids: string[]) => Promise<Outcomes>,
): Outbox<Tx> {
  return {
    enqueue: async (tx: Tx, given: OneOrMany<Message>) => like(given, await enqueue(tx, prepare(many(given), limit))),
    cancel: async (tx: Tx, given: OneOrMany<string>) => {
      const ids = [...many(given)];
      return like(given, report(ids, await cancel(tx, storable(ids))));
    },
  } as Outbox<Tx>;
}

export function syncOutbox<Tx>(
  limit: number,
  enqueue: (tx: Tx, messages: Prepared[]) => Receipt[],
  cancel: (tx: Tx, ids: string[]) => Outcomes,
): SyncOutbox<Tx> {
  return {
    enqueue: (tx: Tx, given: OneOrMany<Message>) => like(given, enqueue(tx, prepare(many(given), limit))),
    cancel: (tx: Tx, given: OneOrMany<string>) => like(given, report(many(given), cancel(tx, storable(many(given))))),
  } as SyncOutbox<Tx>;
}

export function asyncInbox<Tx>(markSeen: (tx: Tx, id: string) => Promise<boolean>): Inbox<Tx> {
  return { markSeen: async (tx, id) => markSeen(tx, requireText("id", id)) };
}

export function syncInbox<Tx>(markSeen: (tx: Tx, id: string) => boolean): SyncInbox<Tx> {
  return { markSeen: (tx, id) => markSeen(tx, requireText("id", id)) };
}

type OneOrMany<T> = T | readonly T[];

function many<T>(given: OneOrMany<T>): readonly T[] {
  return Array.isArray(given) ? (given as T[]) : [given as T];
}

function like<T>(given: unknown, results: T[]): T | T[] | undefined {
  return Array.isArray(given) ? results : results[0];
}

/** Leaves out IDs that no message can have. Sorted, so that two calls lock rows in one order and cannot deadlock. */
function storable(ids: readonly unknown[]): string[] {
  const possible = new Set<string>();
  for (const id of ids) {
    if (typeof id !== "string") throw new InvalidMessageError("id", `must be a string, not ${typeName(id)}`);
    if (id !== "" && id.isWellFormed() && !id.includes("\0") && Buffer.byteLength(id) <= maxTextBytes) possible.add(id);
  }
  return [...possible].sort();
}

function report(ids: readonly string[], outcomes: Outcomes): Cancellation[] {
  return ids.map((id) => ({ id, outcome: outcomes.get(id) ?? "not_found" }));
}
