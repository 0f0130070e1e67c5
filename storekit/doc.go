// Package storekit holds what every store would otherwise write for itself. The guide is
// docs/writing-a-store.md.
//
// # A store from plain operations
//
// Implement [Database], nine operations on one table. [NewOutbox] and [NewInbox] add claims,
// batches, recovery, administration and handlers. To replace a method, embed the result in your
// own type and write that method. The module examples/sqlstore is a whole store of this kind.
//
// A claim is one transaction. It takes the table's lock, reads the [Heads], reads the front of those
// keys' [Lines], chooses among them, and then reads and updates the chosen rows. Do not replace the
// lock with SKIP LOCKED on each key's first message: a late commit can become the first during
// another claim, and both claims would then take the messages behind it.
//
// Such a store has these limits:
//
//   - Relays take turns at the lock, so a second relay adds little speed.
//   - A claim reads past every message that is blocked or on a skipped topic, and a count reads every
//     row. Apply the hints in [Query] to read fewer.
//   - An inbox runs one handler at a time, and Receive costs a commit for each message.
//   - There are no subscriptions, and no [evtoutbox.Listener], [evtoutbox.Idler] or
//     [evtoutbox.RelayRegistry]. The hint Newest is ignored.
//
// # A tuned store
//
// A store that is tuned to its database implements [evtoutbox.Store] itself. It takes only the parts
// that it wants: [NewBatch] for the rules of a batch, [Allowed] and [Choose] for what a claim takes,
// [Row] for statuses and their changes, [Format] for the checks of a stored format, and the helpers
// for headers and paging. Package stores/memory is the shortest example. The contracts are in package
// evtoutbox, and the sections below say how to meet them.
//
// # Enqueue
//
// Call [evtoutbox.EnqueueConfig.Validate] when the store is made. In each call:
//
//  1. Refuse anything but an open transaction, with [evtoutbox.ErrNoTransaction].
//  2. Call [evtoutbox.EnqueueConfig.Prepare], which makes IDs, runs the hook and validates.
//  3. Read the ID, topic and key of stored messages with those IDs, and call [evtoutbox.Deduplicate].
//  4. Insert the new messages in order. If you keep them in memory, clone the payload and headers.
//
// Two open transactions must not both commit one ID as new, so give IDs a unique index. A duplicate,
// a conflict or an invalid message must leave the caller's transaction usable.
//
// # Claim
//
// Begin with [evtoutbox.ClaimRequest.WithDefaults]. Then, in one atomic step, find candidates, pass
// them to [Choose], set the owner and lease of those chosen, add one to their Started counts, and
// commit. If the database cannot do that atomically, repeat every condition in the write, read back
// what you won, and give back whatever follows a message that you lost. Keep no cursor that could
// pass over a late commit.
//
// A claim that reads a fixed window starves once the window is full of blocked messages. Reading on
// until something is found is correct, but takes time in proportion to the backlog. The bundled
// stores park such messages: they take them out of the index that claims read, bring them back when
// they can go, and mend any race in RecoverStuck. Order must never depend on parking, and a claim by
// ID must see parked messages.
//
// # Hints
//
// A store that ignores the hints still delivers every message in order. Honouring them keeps one
// destination's failure from slowing the others, so add them once the rest passes.
//
//   - SkipPatterns and Only: see [evtoutbox.ClaimRequest.AllowsTopic]. In a pattern only * is special
//     and case matters, so escape the rest for LIKE, GLOB or a regular expression. With Only, look
//     among parked messages too, but park nothing, and bring back only what you take.
//   - Newest: of the recent messages that are ready, take the least tried, and of those the newest. If
//     there is none, take any that is ready. The kit takes the last 100 written as recent.
//   - Peek: return the ID of a ready suspect with [Unowned], and write nothing.
//   - Failure.ClearsSuspicion: set Cleared to the gap that is left after this failure. Return it from
//     claims, Lookup and List, and reset it when a repair resets the counters.
//   - Filter.TopicPattern and Filter.ErrorEquals: apply both in List and Summarize, and pass the groups
//     through [Narrowed] to say so.
//
// # Settle, recover and purge
//
// Make every write through a batch conditional on the owner's token, in the same statement. Identify
// a message by its ID or Handle, since the relay clears Payload and Headers before it settles.
// [Row.Settle] shows what each outcome changes.
//
// An expired lease stays good until RecoverStuck frees it, so neither a claim nor a settle looks at the
// lease. RecoverStuck and Purge must repeat their conditions in the write, since an Extend or a replay
// may have come after they read.
//
// # Administration
//
//   - List: [evtoutbox.Filter.Matches] is the definition. Round time bounds up to your precision. Page by
//     sequence number, not by offset, with [SeqAfter] and [PageBySeq].
//   - Repair: put the listed status in the write's condition, and CreatedAt unless it is zero. Keep the
//     sequence number, and bring back what was parked behind the message. See [Row.Repair].
//   - SetPaused: store the topic in the database, and apply it to every claim with [WithPauses].
//   - Erase: take the records in their order, or all in one transaction, and report the status that each
//     had when it went. A claim may outlive its erased message, and a new message may take the ID; the
//     owner's token tells them apart. An inbox wipes the row in place of deleting it; see [Row.Wipe].
//
// # An inbox
//
// An inbox is the same store with three more methods. Receive passes an idempotent, ordered insert to
// [evtoutbox.ReceiveWith]. MarkSeen inserts a published record on [evtoutbox.SeenTopic] in the caller's
// transaction. Handler begins a transaction, runs the handler, and marks the message as published if the
// claim in Handle still owns it; otherwise it rolls back with [evtoutbox.ErrClaimLost].
//
// The relay still settles a marked message. Ack and Fail then return nil and count nothing, and the key
// moves on at the Ack, or after a crash at the next RecoverStuck. Extend must not conflict with a
// handler's transaction. If handlers hold connections, implement [evtoutbox.Limiter] to leave some for
// the relay and the receivers.
//
// # Cancel
//
// Read the clock at the statement, not at the start of the transaction. A failed message that waits for
// its retry is not scheduled, even if one column holds both times. Lock only the rows that you delete,
// until the commit. Claims and recovery must pass over those locks without waiting.
//
// # Subscriptions
//
// A queue is your store again, on a table named by [QueueName], of the kind [KindQueue], with room for
// [evtoutbox.CopySuffixBytes] more in an ID.
//
//  1. Subscribe makes the queue, and then stores the subscription.
//  2. From then on the database refuses an ordinary claim, by a trigger or the like. A check in Go would
//     miss relays that are running an older release.
//  3. ClaimToCopy claims past that guard, and then reads the list of subscriptions. Do not cache it.
//  4. The batch's Ack copies what the claim still owns, wakes the queues' listeners and publishes the
//     originals, in one transaction if you can. If the queue has the ID, use [evtoutbox.NewCopyID].
//  5. Unsubscribe locks out new copies before it looks for a backlog.
//
// # IdleFor
//
// Return the least of the next due time, lease and expiry, from indexes and in one query. Too short an
// answer only costs a poll, so answer zero if anything is parked and may be ready. The listener must also
// wake for scheduled messages, copies, repairs, erasures and resumed topics.
//
// # The registry of relays
//
// Keep one table of an ID, a time and a record for each outbox or inbox. SaveRelay replaces one row, with
// the database's clock even if the record is unchanged, and deletes the other rows that are too old. It
// should take no lock that a claim or producer takes, wait for no disk or replica, and wake no listener.
// Leave the table out of Check: if it is missing or forbidden, return [evtoutbox.BadSetup] from the
// registry's own methods, with the remedy in backticks. Set ReadOnly only for a cause that stops every
// relay, and not for the reader's own read-only login.
package storekit
