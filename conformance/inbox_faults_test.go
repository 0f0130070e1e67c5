package conformance

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// inboxFault is one realistic mistake, and the cases that must each catch it.
type inboxFault struct {
	name     string
	caughtBy string // Names of cases, separated by spaces.
	variant  func(*inboxRig)
}

func allInboxFaults() []inboxFault {
	return slices.Concat(receiveFaults(), handlerFaults(), markFaults(), seenFaults(), inboxRaceFaults(), inboxEraseFaults())
}

// withMessages changes what is received.
func withMessages(change func([]evtoutbox.Message)) func(*inboxRig) {
	return func(r *inboxRig) {
		r.receive = func(ctx context.Context, msgs ...evtoutbox.Message) (arrivals, error) {
			changed := slices.Clone(msgs)
			change(changed)
			return r.Inbox.Receive(ctx, changed...)
		}
	}
}

// withSetAside repairs each message as soon as it is set aside.
func withSetAside(action evtoutbox.Action) func(*inboxRig) {
	return func(r *inboxRig) {
		r.receive = func(ctx context.Context, msgs ...evtoutbox.Message) (arrivals, error) {
			got, err := r.Inbox.Receive(ctx, msgs...)
			for _, arrival := range got {
				if arrival.State == evtoutbox.ArrivalSetAside {
					_, _ = r.Repair(ctx, action, listedAs(arrival.ID, evtoutbox.StatusAbandoned))
				}
			}
			return got, err
		}
	}
}

func receiveFaults() []inboxFault {
	return []inboxFault{
		{"every copy is said to be waiting", "received/each_state seen/shared_with_Receive", func(r *inboxRig) {
			r.receive = func(ctx context.Context, msgs ...evtoutbox.Message) (arrivals, error) {
				got, err := r.Inbox.Receive(ctx, msgs...)
				for i := range got {
					if got[i].State == evtoutbox.ArrivalProcessed {
						got[i].State = evtoutbox.ArrivalWaiting
					}
				}
				return got, err
			}
		}},
		{"headers are not stored", "received/faithfully", withMessages(func(msgs []evtoutbox.Message) {
			for i := range msgs {
				msgs[i].Headers = nil
			}
		})},
		{"inserts are sorted by ID against deadlocks", "received/in_order_among_copies relayed/in_order_on_each_key", withMessages(func(msgs []evtoutbox.Message) {
			slices.SortFunc(msgs, func(a, b evtoutbox.Message) int { return strings.Compare(a.ID, b.ID) })
		})},
		{"receive reads and then inserts", "received/racing_receivers relayed/twenty_copies_at_once", func(r *inboxRig) {
			r.receive = func(ctx context.Context, msgs ...evtoutbox.Message) (arrivals, error) {
				known, _ := r.Lookup(ctx, msgs[0].ID)
				time.Sleep(moment)
				got, err := r.Inbox.Receive(ctx, msgs...)
				if len(known) == 0 && err == nil {
					got[0].State = evtoutbox.ArrivalNew
				}
				return got, err
			}
		}},
		{"consumers share their IDs", "received/by_each_consumer_alone", func(r *inboxRig) { r.receive = r.first.Inbox.Receive }},
		{"receive ignores its context", "received/with_an_ended_context", func(r *inboxRig) {
			r.receive = func(ctx context.Context, msgs ...evtoutbox.Message) (arrivals, error) {
				return r.Inbox.Receive(context.WithoutCancel(ctx), msgs...)
			}
		}},
		{"what is set aside is dropped", "set_aside/invalid_messages set_aside/same_ID_with_another_topic_or_key", withSetAside(evtoutbox.ActionDiscard)},
		{"what is set aside is stored as pending", "set_aside/invalid_messages set_aside/holds_its_key_until_repaired", withSetAside(evtoutbox.ActionRetry)},
		{"retention has the outbox's default", "remembered/seven_days_by_default", func(r *inboxRig) {
			r.reconfigure(func(c *memory.InboxConfig) { c.Retention = max(c.Retention, 1) })
		}},
		{"retention cannot be set", "remembered/until_purged", func(r *inboxRig) {
			r.reconfigure(func(c *memory.InboxConfig) { c.Retention = 0 })
		}},
	}
}

func handlerFaults() []inboxFault {
	return []inboxFault{
		{
			"the mark is left to the Ack",
			"handled/commits_with_the_mark handled/twice_under_one_claim handled/only_from_this_inbox marked/crash_before_the_ack",
			func(r *inboxRig) { r.publish = r.handleAlone },
		},
		{
			"the mark commits after the handler",
			"fenced/handler_begins_after_recovery fenced/handler_begins_after_close fenced/handler_frozen_until_after_another_has_finished",
			func(r *inboxRig) {
				r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
					return errors.Join(r.handleAlone(ctx, h, msg), r.markAlone(ctx, msg))
				}
			},
		},
		{
			"the mark commits before the handler",
			"handled/unseen_until_the_commit handled/an_error_rolls_back relayed/twenty_copies_at_once",
			func(r *inboxRig) {
				r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
					return errors.Join(r.markAlone(ctx, msg), r.handleAlone(ctx, h, msg))
				}
			},
		},
		{"the mark asks for any owner", "fenced/handler_begins_after_a_new_claim", func(r *inboxRig) {
			var latest any
			r.onBatch = func(b *rigBatch) {
				for _, msg := range b.messages {
					latest = msg.Handle
				}
			}
			r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
				msg.Handle = latest
				return r.publishInner(ctx, h, msg)
			}
		}},
		{
			"a mark that matches nothing is not reported",
			"fenced/handler_begins_after_another_has_finished fenced/handler_frozen_until_after_recovery " +
				"fenced/handler_frozen_until_after_close fenced/handler_frozen_until_after_a_new_claim",
			func(r *inboxRig) {
				r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
					if err := r.publishInner(ctx, h, msg); !errors.Is(err, evtoutbox.ErrClaimLost) {
						return err
					}
					return nil
				}
			},
		},
		{"the commit is deferred", "handled/a_panic_rolls_back relayed/in_order_on_each_key", func(r *inboxRig) {
			r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
				tx := r.Begin()
				defer func() { _ = tx.Commit() }()
				if err := h(ctx, tx, msg); err != nil {
					return err
				}
				return r.markAlone(ctx, msg)
			}
		}},
		{"every error is an outage", "handled/an_error_rolls_back", func(r *inboxRig) {
			r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
				if err := r.publishInner(ctx, h, msg); err != nil {
					return evtoutbox.Unavailable(err)
				}
				return nil
			}
		}},
		{"the handler has no deadline", "handled/past_its_deadline", func(r *inboxRig) {
			r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
				return r.publishInner(context.WithoutCancel(ctx), h, msg)
			}
		}},
		{"Extend writes to the message", "handled/beside_an_extend", func(r *inboxRig) {
			var extended atomic.Bool
			r.onBatch = func(b *rigBatch) {
				b.extend = func(ctx context.Context) error { extended.Store(true); return b.inner.Extend(ctx) }
			}
			r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
				return r.publishInner(ctx, func(ctx context.Context, tx *memory.Tx, msg claimed) error {
					if err := h(ctx, tx, msg); err != nil || !extended.Load() {
						return err
					}
					return errors.New("write conflict")
				}, msg)
			}
		}},
		{"handlers are not limited", "relayed/handlers_leave_room", withPool(4, 0)},
		{"handlers may take the whole pool", "relayed/handlers_leave_room", withPool(4, 4)},
	}
}

// withPool has each handler and each Receive hold one of a few connections.
func withPool(connections, maxHandlers int) func(*inboxRig) {
	return func(r *inboxRig) {
		r.reconfigure(func(c *memory.InboxConfig) { c.MaxHandlers = maxHandlers })
		pool := make(chan struct{}, connections)
		connected := func(ctx context.Context, call func() error) error {
			select {
			case pool <- struct{}{}:
				defer func() { <-pool }()
				return call()
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
			return connected(ctx, func() error { return r.publishInner(ctx, h, msg) })
		}
		r.receive = func(ctx context.Context, msgs ...evtoutbox.Message) (got arrivals, err error) {
			err = connected(ctx, func() (err error) { got, err = r.Inbox.Receive(ctx, msgs...); return err })
			return got, err
		}
	}
}

// processedAmong returns the records of those messages that are processed.
func (r *inboxRig) processedAmong(ctx context.Context, msgs ...claimed) records {
	all, _ := r.Lookup(ctx, claimedIDs(msgs)...)
	return matching(all, filter{Statuses: []evtoutbox.Status{evtoutbox.StatusPublished}})
}

func withInboxBatch(change func(*inboxRig, *rigBatch)) func(*inboxRig) {
	return func(r *inboxRig) { r.onBatch = func(b *rigBatch) { change(r, b) } }
}

func markFaults() []inboxFault {
	return []inboxFault{
		{
			"Ack of a marked message is a lost claim",
			"handled/commits_with_the_mark marked/ack_moves_the_key_on marked/settled_with_others",
			withInboxBatch(func(r *inboxRig, b *rigBatch) {
				b.ack = func(ctx context.Context, msgs ...claimed) error {
					if len(r.processedAmong(ctx, msgs...)) > 0 {
						return evtoutbox.ErrClaimLost
					}
					return b.inner.Ack(ctx, msgs...)
				}
			}),
		},
		{"Ack trusts the handler to have marked", "marked/settled_with_others received/each_state", withInboxBatch(func(_ *inboxRig, b *rigBatch) {
			b.ack = func(context.Context, ...claimed) error { return nil }
		})},
		{"Fail reopens a marked message", "marked/never_reopened", withInboxBatch(func(r *inboxRig, b *rigBatch) {
			b.fail = func(ctx context.Context, failures ...evtoutbox.Failure) error {
				_, _ = r.Repair(ctx, evtoutbox.ActionReplay, r.processedAmong(ctx, failures[0].Message)...)
				return b.inner.Fail(ctx, failures...)
			}
		})},
		{"Release reopens a marked message", "marked/never_reopened marked/settled_with_others", withInboxBatch(func(r *inboxRig, b *rigBatch) {
			b.release = func(ctx context.Context, msgs ...claimed) error {
				_, _ = r.Repair(ctx, evtoutbox.ActionReplay, r.processedAmong(ctx, msgs...)...)
				return b.inner.Release(ctx, msgs...)
			}
		})},
		{"Ack marks whatever has no owner", "marked/a_late_ack_leaves_a_replay", withInboxBatch(func(r *inboxRig, b *rigBatch) {
			b.ack = func(ctx context.Context, msgs ...claimed) error {
				unowned, _ := r.Inbox.Claim(ctx, claimRequest{Limit: ampleLimit, IDs: claimedIDs(msgs)})
				return errors.Join(b.inner.Ack(ctx, msgs...), unowned.Ack(ctx, unowned.Messages()...))
			}
		})},
	}
}

func seenFaults() []inboxFault {
	return []inboxFault{
		{"MarkSeen goes around the transaction", "seen/rolled_back seen/racing", func(r *inboxRig) {
			r.markSeen = func(ctx context.Context, _ *memory.Tx, id string) (seen bool, err error) {
				err = transactIn(r.Begin(), func(own *memory.Tx) (err error) { seen, err = r.Inbox.MarkSeen(ctx, own, id); return err })
				return seen, err
			}
		}},
		{"a duplicate aborts the transaction", "seen/once seen/the_transaction_stays_usable", func(r *inboxRig) {
			r.markSeen = func(ctx context.Context, tx *memory.Tx, id string) (bool, error) {
				seen, err := r.Inbox.MarkSeen(ctx, tx, id)
				if seen {
					_ = tx.Rollback()
				}
				return seen, err
			}
		}},
		{"MarkSeen reads and then inserts", "seen/racing", func(r *inboxRig) {
			var inserting sync.Mutex
			inserted := map[string]int{}
			r.markSeen = func(ctx context.Context, tx *memory.Tx, id string) (bool, error) {
				known, err := r.Lookup(ctx, id)
				time.Sleep(moment)
				inserting.Lock()
				defer inserting.Unlock()
				// Only the second conflicts with nobody: the first rolls back.
				if inserted[id]++; inserted[id] == 2 {
					_, err = r.Inbox.MarkSeen(ctx, tx, id)
				}
				return len(known) > 0, err
			}
		}},
	}
}
