package conformance

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// InboxHarness tells the kit how to make inboxes whose handlers get a
// transaction of type T.
type InboxHarness[T any] struct {
	// New prepares an empty database, or a part of one that no other call shares,
	// and registers its clean-up with tb. It is called for each case, from several
	// goroutines at once.
	New func(tb testing.TB, opts InboxOptions) InboxFixture[T]

	// SingleWriter, RequireHints, Retryable and Parallel are as in [StoreHarness].
	SingleWriter bool
	RequireHints bool
	Retryable    func(error) bool
	Parallel     int
}

// InboxOptions are the settings that a case needs its inboxes to have.
type InboxOptions struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Retention is how long processed messages are kept. Zero asks for the inbox's
	// default, which is seven days.
	Retention time.Duration
}

// InboxFixture is one database under test.
type InboxFixture[T any] struct {
	// NewInbox makes a consumer's empty inbox, ready for use. It is called once for
	// each name, which is fit for a table: "inbox", and in some cases "other_inbox".
	NewInbox func(name string) InboxStore[T]

	// Outbox is an empty outbox in the same database. The messages that the kit's
	// handlers enqueue to it stand for all of a handler's writes.
	Outbox interface {
		evtoutbox.Store
		evtoutbox.Enqueuer[T]
	}

	// Transact calls work in a new transaction, which it commits if work returns nil
	// and otherwise rolls back. After a conflict it may call work again.
	Transact func(ctx context.Context, work func(ctx context.Context, tx T) error) error
}

// InboxStore is the methods that every inbox has.
type InboxStore[T any] interface {
	evtoutbox.Store
	evtoutbox.Inbox

	// Handler makes a transport that runs h, and marks the message as processed, in
	// one transaction.
	Handler(h evtoutbox.Handler[T]) evtoutbox.Transport

	// MarkSeen records an ID in the caller's transaction, and reports whether the
	// inbox knew it already.
	MarkSeen(ctx context.Context, tx T, id string) (seenBefore bool, err error)
}

// RunInboxConformance checks an inbox against the contracts of [evtoutbox.Inbox]
// and [evtoutbox.Handler]. It names, skips and reports its cases as
// [RunStoreConformance] does, and repeats some of those with Receive in the place
// of Enqueue.
func RunInboxConformance[T any](t *testing.T, harness InboxHarness[T]) {
	t.Helper()
	if harness.New == nil {
		t.Fatal("conformance: InboxHarness.New is nil; set it to a function that prepares an empty database")
	}
	runCases(t, inboxCases(), harness.asStoreHarness())
}

func inboxCases() []storeCase {
	borrowed := slices.DeleteFunc(storeCases(), func(c storeCase) bool { return !slices.Contains(casesForAnInboxToo, c.name) })
	return slices.Concat(relayedCases(), handlerCases(), receiveCases(), seenCases(), inboxEraseCases(), raceCases(storeOperations(), inboxOperations()), borrowed)
}

// An inbox shares its machinery with an outbox, so these are only enough to show
// that each part is connected.
var casesForAnInboxToo = []string{
	"ordered/within_a_transaction", "ordered/behind_a_claimed_head", "priority/highest_then_oldest",
	"exclusive/racing_claimers", "leased/recovery_changes_no_counter", "fenced/stale_ack", "fenced/stale_fail",
	"counted/crash_between_publish_and_ack", "isolated/only_when_asked_for", "backoff/moves_the_due_time",
	"abandoned/holds_its_key", "retained/kept_with_its_times", "retained/nothing_undelivered_is_purged",
	"status/counts", "prompt/wakes_after_each_commit", "resilient/check",
	"listed/each_filter", "summarized/each_grouping", "repaired/keeps_its_place", "paused/until_resumed",
	"outage/skipped_patterns", "outage/newest", "isolated/peek", "isolated/cleared", "repaired/resets_Cleared",
	"repaired/holds_its_key_again", "listed/ID_prefix", "idle/zero_while_there_is_work", "idle/woken_when_it_shortens",
	"erased/in_every_status", "erased/only_what_was_listed", "erased/in_flight", "erased/a_head_frees_its_followers",
	"erased/followers_before_their_head", "erased/racing_a_claim",
	"recorded/replaces_its_own", "recorded/ages", "recorded/old_ones_are_deleted", "recorded/wakes_no_listener",
}

// asStoreHarness hides the type of the transaction, so that cases need no type
// parameter, and presents Receive as a transaction's commit.
func (h InboxHarness[T]) asStoreHarness() StoreHarness {
	return StoreHarness{SingleWriter: h.SingleWriter, RequireHints: h.RequireHints, Retryable: h.Retryable, Parallel: h.Parallel, New: func(tb testing.TB, opts StoreOptions) StoreFixture {
		fixture := h.New(tb, InboxOptions{Retention: opts.Retention})
		if fixture.NewInbox == nil || fixture.Outbox == nil || fixture.Transact == nil {
			tb.Fatal("conformance: InboxHarness.New returned a fixture without NewInbox, Outbox or Transact; set all three")
		}
		inbox := fixture.consumer("inbox")
		return StoreFixture{Store: inbox, Begin: inbox.begin}
	}}
}

// consumer is an inbox, and the database around it.
type consumer struct {
	evtoutbox.Store
	evtoutbox.Inbox

	outbox   evtoutbox.Store
	handler  func(func(work, evtoutbox.ClaimedMessage) error) evtoutbox.Transport
	transact func(context.Context, func(work) error) error
	another  func() *consumer
}

// work is what can be done in an open transaction.
type work struct {
	ctx      context.Context
	enqueue  func(evtoutbox.Message) error
	markSeen func(ctx context.Context, id string) (bool, error)
}

func (f InboxFixture[T]) consumer(name string) *consumer {
	inbox := f.NewInbox(name)
	workIn := func(ctx context.Context, tx T) work {
		return work{
			ctx:      ctx,
			enqueue:  func(msg evtoutbox.Message) error { return errorOf(f.Outbox.Enqueue(ctx, tx, msg)) },
			markSeen: func(ctx context.Context, id string) (bool, error) { return inbox.MarkSeen(ctx, tx, id) },
		}
	}
	return &consumer{
		Store: inbox, Inbox: inbox, outbox: f.Outbox,
		handler: func(h func(work, evtoutbox.ClaimedMessage) error) evtoutbox.Transport {
			return inbox.Handler(func(ctx context.Context, tx T, msg evtoutbox.ClaimedMessage) error { return h(workIn(ctx, tx), msg) })
		},
		transact: func(ctx context.Context, do func(work) error) error {
			return f.Transact(ctx, func(ctx context.Context, tx T) error { return do(workIn(ctx, tx)) })
		},
		another: func() *consumer { return f.consumer("other_inbox") },
	}
}

func (c *consumer) Unwrap() evtoutbox.Store { return c.Store }

func (c *consumer) begin(context.Context) (Tx, error) {
	var held []evtoutbox.Message
	return Tx{
		Enqueue: func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
			msgs, err := evtoutbox.EnqueueConfig{}.Prepare(ctx, msgs)
			if err != nil {
				return nil, err
			}
			fresh, receipts, err := evtoutbox.Deduplicate(msgs, held)
			held = append(held, fresh...)
			return receipts, err
		},
		Commit:   func(ctx context.Context) error { return errorOf(c.Receive(ctx, held...)) },
		Rollback: func(context.Context) error { return nil },
	}, nil
}
