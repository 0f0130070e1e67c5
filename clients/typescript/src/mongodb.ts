/* eslint-disable @typescript-eslint/no-base-to-string -- It misreads how BSON declares Timestamp. */
import { ObjectId, Timestamp, type ClientSession, type Collection, type Db, type Document } from "mongodb";
import { NoTransactionError, quote, SetupError } from "./errors.js";
import { asyncInbox, asyncOutbox, seenTopic, type Outcomes } from "./internal/client.js";
import { chosenIds, chunks, deduplicate, type Identity, type Prepared } from "./internal/message.js";
import { checkName, messageLimit, retention } from "./internal/options.js";
import type { Inbox, InboxOptions, Outbox, OutboxOptions, Receipt } from "./types.js";

export interface CollectionOptions {
  /** `outbox` or `inbox` by default. */
  readonly collection?: string | undefined;
}

/** A plain insert may have left the ID to its driver. Such a message goes by its ObjectId's hex. */
type StoredId = string | ObjectId;

interface Stored extends Document {
  _id: StoredId;
  topic?: string;
  ordering_key?: string | null;
  seq?: Timestamp;
  epoch?: number;
}

/** A claim has one for each of its messages, under a unique index. The order of the fields matters. */
interface Ticket {
  _id: StoredId;
  seq: Timestamp | undefined;
  epoch: number;
}

interface Claim {
  _id: ObjectId;
  repair?: boolean;
  tickets: Ticket[];
}

const maxIds = 5000;
const marksPerPurge = 100;

/** These override the client's own. */
const plain = { readPreference: "primary", raw: false, promoteValues: true, useBigInt64: false } as const;

const cancellable = {
  status: { $in: ["pending", null] },
  deliver_after: { $type: "date" },
  started: null,
  replays: null,
  $expr: { $gt: ["$deliver_after", "$$NOW"] },
};

/** Returns an outbox in the database. Pass it a session of the same client, within `withTransaction`. */
export function createOutbox(db: Db, options: OutboxOptions & CollectionOptions = {}): Outbox<ClientSession> {
  const limit = messageLimit(options, ["collection"]);
  const outbox = open(db, options.collection ?? "outbox");
  const claims = db.collection<Claim>(`${outbox.collectionName}.claims`, plain);

  async function enqueue(session: ClientSession, messages: Prepared[]): Promise<Receipt[]> {
    within(session);
    // A duplicate key would abort the transaction, so duplicates are looked for first.
    // One that this snapshot cannot see gives a write conflict instead, which withTransaction retries.
    const stored: Identity[] = [];
    for (const ids of chunks(chosenIds(messages), maxIds)) {
      const found = outbox.find(hasId(ids), { ...within(session), projection: { topic: 1, ordering_key: 1 } });
      for await (const first of found) {
        stored.push({ id: String(first._id), topic: first.topic ?? "", key: first.ordering_key ?? "" });
      }
    }
    const { fresh, receipts } = deduplicate(messages, stored);
    if (stored.length > 0) await awaitMajority(db, outbox, session);
    if (fresh.length > 0) await outbox.insertMany(fresh.map(encode), { ...within(session), ordered: true });
    return receipts;
  }

  async function cancel(session: ClientSession, all: string[]): Promise<Outcomes> {
    within(session);
    const outcomes: Outcomes = new Map();
    for (const ids of chunks(all, maxIds)) {
      for (const id of await findIds(outbox, hasId(ids), session)) outcomes.set(String(id), "too_late");
      const unseen = ids.filter((id) => !outcomes.has(id));
      if (unseen.length > 0) await conflictIfNewer(session, unseen);
      for (const { _id } of await removeScheduled(session, ids)) outcomes.set(String(_id), "cancelled");
    }
    return outcomes;
  }

  /** A message that is newer than the snapshot must not be reported as not found, and then sent. */
  async function conflictIfNewer(session: ClientSession, ids: string[]): Promise<void> {
    const newer = await findIds(outbox, hasId(ids));
    if (newer.length === 0) return;
    // Inserting its ID causes a write conflict, unless this transaction deleted it.
    const placeholders = newer.map((_id) => ({ _id, topic: "cancelled", payload: "", priority: 0, ...pending() }));
    await outbox.insertMany(placeholders, within(session));
    await outbox.deleteMany({ _id: { $in: newer } }, within(session));
  }

  /**
   * A claim need not write to its message, so an uncommitted delete does not stop one. Taking the message's ticket,
   * in a claim that is inserted and deleted again, keeps relays off it until the transaction ends.
   */
  async function removeScheduled(session: ClientSession, ids: string[]): Promise<Ticket[]> {
    const options = { ...within(session), hint: "_id_", projection: { seq: 1, epoch: 1 } };
    const scheduled = await outbox.find({ ...hasId(ids), ...cancellable }, options).toArray();
    let tickets = scheduled.map(({ _id, seq, epoch }): Ticket => ({ _id, seq, epoch: epoch ?? 0 }));
    if (tickets.length === 0) return [];

    // A ticket that a repair or a relay already has would be a duplicate key, which aborts the transaction.
    const owners = await claims.find({ tickets: { $in: tickets } }, within(session)).toArray();
    const taken = new Set(owners.flatMap((claim) => claim.tickets).map((ticket) => JSON.stringify(ticket)));
    tickets = tickets.filter((ticket) => !taken.has(JSON.stringify(ticket)));
    if (tickets.length === 0) return [];

    await outbox.deleteMany({ _id: { $in: tickets.map(({ _id }) => _id) } }, within(session));
    const hold = { _id: new ObjectId() };
    await claims.insertOne({ ...hold, repair: true, tickets }, within(session));
    await claims.deleteOne(hold, within(session));
    return tickets;
  }

  return asyncOutbox(limit, enqueue, cancel);
}

/** Returns an inbox in the database. Pass it a session of the same client, within `withTransaction`. */
export function createInbox(db: Db, options: InboxOptions & CollectionOptions = {}): Inbox<ClientSession> {
  const retentionMs = retention(options, ["collection"]);
  const inbox = open(db, options.collection ?? "inbox");
  const seen = {
    _id: "$_id",
    topic: seenTopic,
    payload: "",
    priority: 0,
    seq: "$$CLUSTER_TIME",
    status: "published",
    outcome: "published",
    frees_key: true,
    published_at: "$$NOW",
    expires_at: { $add: ["$$NOW", retentionMs] },
  };
  let marks = 0;

  return asyncInbox(async (session, id) => {
    within(session);
    // The first call purges too, so that short-lived processes also purge. If one fails, the next tries again.
    if (marks++ % marksPerPurge === 0) await purge(inbox).catch(() => undefined);
    // A duplicate insert would abort the transaction. This leaves a stored message as it is.
    const update = [{ $replaceWith: { $cond: ["$status", "$$ROOT", seen] } }];
    const { upsertedCount } = await inbox.updateOne({ _id: id }, update, { ...within(session), upsert: true });
    if (upsertedCount === 0) await awaitMajority(db, inbox, session);
    return upsertedCount === 0;
  });
}

/** Runs outside the transaction, so that consumers do not conflict over it. The server's clock decides what expired. */
async function purge(inbox: Collection<Stored>): Promise<void> {
  const expired = { status: "published", expires_at: { $lte: new Date() } };
  const options = { maxTimeMS: 1000, hint: "timed", limit: 5 * marksPerPurge, projection: { _id: 1 } };
  const ids = (await inbox.find(expired, options).toArray()).map(({ _id }) => _id);
  if (ids.length === 0) return;
  await inbox.deleteMany(
    { _id: { $in: ids }, ...expired, $expr: { $lte: ["$expires_at", "$$NOW"] } },
    { maxTimeMS: 1000, hint: "_id_", writeConcern: { w: 1 } },
  );
}

/** Returns once no failover can undo what the transaction has read, since its caller may now drop a copy. */
async function awaitMajority(db: Db, messages: Collection<Stored>, session: ClientSession): Promise<void> {
  const nothing = { _id: "" };
  await db.client.withSession({ causalConsistency: true }, async (outside) => {
    if (session.clusterTime) outside.advanceClusterTime(session.clusterTime);
    // Only a causally consistent session keeps the time of its operations. A read now learns one that is no earlier.
    // The cluster's time would not do: it can be ahead of every write, and is then reached only by the next.
    if (session.operationTime) outside.advanceOperationTime(session.operationTime);
    else await messages.findOne(nothing, { session: outside });
    // By default the transaction itself lives no longer.
    await messages.findOne(nothing, { session: outside, readConcern: "majority", maxTimeMS: 60_000 });
  });
  // After a failover the read above succeeds too, but this one fails: the transaction is gone.
  await messages.findOne(nothing, within(session));
}

/** Returns the options of each command. Once the transaction has ended, the driver would run one by itself. */
function within(session: ClientSession | undefined): { session: ClientSession } & typeof plain {
  if (typeof session?.inTransaction !== "function" || !session.inTransaction()) {
    throw new NoTransactionError("pass a session, within withTransaction or after startTransaction");
  }
  return { session, ...plain };
}

function open(db: Db, name: string): Collection<Stored> {
  if (/\$|^\.|^system(\.|$)|\.(claims|paused|format)$/.test(checkName("collection", name, 160))) {
    throw new SetupError(`collection ${quote(name)} is reserved by MongoDB, or could belong to another outbox`);
  }
  return db.collection<Stored>(name, { ...plain, readConcern: { level: "local" } });
}

function hasId(ids: readonly string[]): Document {
  return { _id: { $in: ids.flatMap((id) => (/^[0-9a-f]{24}$/.test(id) ? [id, new ObjectId(id)] : [id])) } };
}

async function findIds(messages: Collection<Stored>, filter: Document, session?: ClientSession): Promise<StoredId[]> {
  const found = await messages.find(filter, { ...(session && within(session)), projection: { _id: 1 } }).toArray();
  return found.map(({ _id }) => _id);
}

/** The server fills in an empty timestamp. */
function pending(): { status: string; seq: Timestamp } {
  return { status: "pending", seq: new Timestamp({ t: 0, i: 0 }) };
}

function encode({ id, topic, key, payload, headers, priority, deliverAfter }: Prepared): Stored {
  return {
    _id: id,
    ...pending(),
    priority,
    topic,
    ...(key !== "" && { ordering_key: key }),
    ...(deliverAfter && { deliver_after: deliverAfter }),
    ...(headers.length > 0 && { headers: headers.map(([name, value]) => ({ name, value })) }),
    payload,
  };
}
