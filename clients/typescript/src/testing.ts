import { asyncInbox, asyncOutbox, syncInbox, syncOutbox, type Outcomes } from "./internal/client.js";
import { deduplicate, type Prepared } from "./internal/message.js";
import { messageLimit } from "./internal/options.js";
import type { Inbox, Outbox, OutboxOptions, Receipt, SyncInbox, SyncOutbox } from "./types.js";

/** A message that was enqueued on a fake outbox. */
export interface StoredMessage {
  readonly id: string;
  readonly topic: string;
  readonly key: string | undefined;
  readonly headers: Record<string, string>;
  readonly priority: number;
  readonly deliverAfter: Date | undefined;
  /** The bytes that would be sent. */
  readonly payload: Uint8Array;
  text(): string;
  json(): unknown;
}

interface Failing {
  /** While this is set, every call that has valid arguments fails with it. */
  failWith: Error | undefined;
}

/** What a fake outbox adds to a real one. */
export interface FakeOutboxState extends Failing {
  /** What is stored, in order: no duplicates, and nothing that was cancelled. */
  readonly messages: StoredMessage[];
  readonly cancelled: StoredMessage[];
}

/** What a fake inbox adds to a real one. */
export interface FakeInboxState extends Failing {
  /** The IDs that were marked as seen. */
  readonly seen: Set<string>;
}

/**
 * Returns an outbox for unit tests, which fits wherever a real one does. It validates, de-duplicates and cancels as
 * a store would. It ignores the transaction, so a rollback undoes nothing.
 */
export function fakeOutbox(options: OutboxOptions = {}): Outbox<unknown> & FakeOutboxState {
  const record: FakeOutboxState = { messages: [], cancelled: [], failWith: undefined };
  const outbox = asyncOutbox(
    messageLimit(options, []),
    (_, messages) => Promise.resolve(enqueue(record, messages)),
    (_, ids) => Promise.resolve(cancel(record, ids)),
  );
  return Object.assign(record, outbox);
}

/** Returns a {@link fakeOutbox} that is synchronous. */
export function fakeSyncOutbox(options: OutboxOptions = {}): SyncOutbox<unknown> & FakeOutboxState {
  const record: FakeOutboxState = { messages: [], cancelled: [], failWith: undefined };
  const outbox = syncOutbox(
    messageLimit(options, []),
    (_, messages) => enqueue(record, messages),
    (_, ids) => cancel(record, ids),
  );
  return Object.assign(record, outbox);
}

/** Returns an inbox for unit tests. It ignores the transaction, so a rollback forgets nothing. */
export function fakeInbox(): Inbox<unknown> & FakeInboxState {
  const record: FakeInboxState = { seen: new Set(), failWith: undefined };
  const inbox = asyncInbox((_, id) => Promise.resolve(markSeen(record, id)));
  return Object.assign(record, inbox);
}

/** Returns a {@link fakeInbox} that is synchronous. */
export function fakeSyncInbox(): SyncInbox<unknown> & FakeInboxState {
  const record: FakeInboxState = { seen: new Set(), failWith: undefined };
  const inbox = syncInbox((_, id) => markSeen(record, id));
  return Object.assign(record, inbox);
}

function enqueue(record: FakeOutboxState, messages: Prepared[]): Receipt[] {
  if (record.failWith) throw record.failWith;
  const stored = record.messages.map(({ id, topic, key }) => ({ id, topic, key: key ?? "" }));
  const { fresh, receipts } = deduplicate(messages, stored);
  for (const { id, topic, key, headers, priority, deliverAfter, payload } of fresh) {
    record.messages.push({
      id,
      topic,
      key: key || undefined,
      headers: Object.fromEntries(headers),
      priority,
      deliverAfter,
      payload,
      text: () => payload.toString(),
      json: (): unknown => JSON.parse(payload.toString()),
    });
  }
  return receipts;
}

function cancel(record: FakeOutboxState, ids: string[]): Outcomes {
  if (record.failWith) throw record.failWith;
  const outcomes: Outcomes = new Map();
  for (const id of ids) {
    const index = record.messages.findIndex((message) => message.id === id);
    if (index < 0) continue;
    const inTime = (record.messages[index]?.deliverAfter?.getTime() ?? 0) > Date.now();
    if (inTime) record.cancelled.push(...record.messages.splice(index, 1));
    outcomes.set(id, inTime ? "cancelled" : "too_late");
  }
  return outcomes;
}

function markSeen(record: FakeInboxState, id: string): boolean {
  if (record.failWith) throw record.failWith;
  const seenBefore = record.seen.has(id);
  record.seen.add(id);
  return seenBefore;
}
