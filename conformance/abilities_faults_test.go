package conformance

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

type (
	cancellations = []evtoutbox.Cancellation
	eraseFunc     = func(context.Context, ...evtoutbox.Record) (records, error)
)

func abilityFaults() []storeFault {
	return slices.Concat(subscriptionFaults(), cancelFaults(), eraseFaults(), idleFaults(), registryFaults(), deferredAckFaults(), []storeFault{
		{"ID prefix is ignored", "listed/ID_prefix", withFilter(func(f *filter) { f.IDPrefix = "" })},
		{"ID prefix ends at a wildcard", "listed/ID_prefix", withFilter(func(f *filter) { f.IDPrefix = strings.TrimRight(f.IDPrefix, "%") })},
	})
}

func withCancel(cancel func(ctx context.Context, r *rig, inner Tx, ids []string) (cancellations, error)) func(*rig) {
	return withTx(func(r *rig, inner Tx, tx *Tx) {
		tx.Cancel = func(ctx context.Context, ids ...string) (cancellations, error) { return cancel(ctx, r, inner, ids) }
	})
}

// reportsAsCancelled says so of messages that were too late, if they are like this.
func reportsAsCancelled(like func(evtoutbox.Record) bool) func(*rig) {
	return withCancel(func(ctx context.Context, r *rig, inner Tx, ids []string) (cancellations, error) {
		report, err := inner.Cancel(ctx, ids...)
		for i, c := range report {
			if found, _ := r.inner.Lookup(ctx, c.ID); c.Outcome == evtoutbox.CancelTooLate && len(found) > 0 && like(found[0]) {
				report[i].Outcome = evtoutbox.Cancelled
			}
		}
		return report, err
	})
}

func cancelFaults() []storeFault {
	return []storeFault{
		{"cancel goes around the transaction", "cancelled/rolled_back cancelled/rescheduled cancelled/open_until_its_rollback cancelled/needs_an_open_transaction cancelled/racing_due_times",
			withCancel(func(ctx context.Context, r *rig, _ Tx, ids []string) (cancellations, error) {
				own := r.beginInner()
				defer func() { _ = own.Commit(ctx) }()
				return own.Cancel(ctx, ids...)
			})},
		{"cancel takes a retry for a schedule", "cancelled/each_outcome", reportsAsCancelled(func(r evtoutbox.Record) bool { return !r.RetryAt.IsZero() })},
		{"cancel reads an old clock", "cancelled/due_since_the_transaction_began", reportsAsCancelled(func(r evtoutbox.Record) bool { return !r.DeliverAfter.IsZero() })},
		{"cancel reports on each ID once", "cancelled/each_outcome cancelled/any_number", withCancel(func(ctx context.Context, _ *rig, inner Tx, ids []string) (cancellations, error) {
			report, err := inner.Cancel(ctx, ids...)
			met := map[string]bool{}
			return slices.DeleteFunc(report, func(c evtoutbox.Cancellation) bool {
				defer func() { met[c.ID] = true }()
				return met[c.ID]
			}), err
		})},
		{"cancel holds nothing until the commit", "cancelled/open_until_its_commit", withTx(func(r *rig, inner Tx, tx *Tx) {
			var held []string
			tx.Cancel = func(ctx context.Context, ids ...string) (cancellations, error) {
				trial := r.beginInner()
				defer func() { _ = trial.Rollback(ctx) }()
				held = append(held, ids...)
				return trial.Cancel(ctx, ids...)
			}
			tx.Commit = func(ctx context.Context) error {
				_, _ = inner.Cancel(ctx, held...)
				return inner.Commit(ctx)
			}
		})},
		{"claims wait for an open cancel", "cancelled/open_until_its_commit", func(r *rig) {
			var open atomic.Bool
			withCancel(func(ctx context.Context, _ *rig, inner Tx, ids []string) (cancellations, error) {
				open.Store(true)
				return inner.Cancel(ctx, ids...)
			})(r)
			r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
				if open.Load() {
					<-ctx.Done()
				}
				return r.inner.Claim(ctx, req)
			}
		}},
	}
}

func withErase(change func(r *rig, inner eraseFunc) eraseFunc) func(*rig) {
	return func(r *rig) { r.erase = change(r, r.erase) }
}

// erasesBy is Erase as a store's Repair would do it.
func erasesBy(store evtoutbox.Store) eraseFunc {
	return func(ctx context.Context, listed ...evtoutbox.Record) (records, error) {
		found, _ := store.Lookup(ctx, recordIDs(listed)...)
		admin, _ := store.(evtoutbox.AdminStore)
		return found, errorOf(admin.Repair(ctx, evtoutbox.ActionDiscard, found...))
	}
}

func eraseFaults() []storeFault {
	return []storeFault{
		{"erase only discards", "erased/in_every_status erased/in_flight erased/a_head_frees_its_followers", withErase(func(r *rig, _ eraseFunc) eraseFunc { return erasesBy(r.inner) })},
		{"erase reports the listed status", "erased/in_every_status", withErase(func(_ *rig, inner eraseFunc) eraseFunc {
			return func(ctx context.Context, listed ...evtoutbox.Record) (records, error) {
				return listed, errorOf(inner(ctx, listed...))
			}
		})},
		{"erase goes by the ID alone", "erased/only_what_was_listed", withErase(func(_ *rig, inner eraseFunc) eraseFunc {
			return func(ctx context.Context, listed ...evtoutbox.Record) (records, error) {
				listed = slices.Clone(listed)
				for i := range listed {
					listed[i].CreatedAt = time.Time{}
				}
				return inner(ctx, listed...)
			}
		})},
		{"erase takes the oldest first, one by one", "erased/followers_before_their_head", withErase(func(_ *rig, inner eraseFunc) eraseFunc {
			return func(ctx context.Context, listed ...evtoutbox.Record) (erased records, _ error) {
				for _, record := range slices.Backward(listed) {
					one, _ := inner(ctx, record)
					erased = append(erased, one...)
					time.Sleep(moment)
				}
				return erased, nil
			}
		})},
		{"an erased message is settled by its ID", "erased/then_the_ID_is_used_again", withBatch(func(r *rig, b *rigBatch) {
			b.ack = func(ctx context.Context, msgs ...claimed) error { return r.latestOwner(msgs[0]).Ack(ctx, msgs...) }
		})},
	}
}

func withIdle(change func(r *rig, idle, limit time.Duration) time.Duration) func(*rig) {
	return func(r *rig) {
		r.idleFor = func(ctx context.Context, limit time.Duration) (time.Duration, error) {
			idle, err := r.inner.IdleFor(ctx, limit)
			return change(r, idle, limit), err
		}
	}
}

func (r *rig) has(status evtoutbox.Status) bool {
	counts, _ := r.inner.Count(context.Background())
	return counts.ByStatus[status] > 0
}

func idleFaults() []storeFault {
	return []storeFault{
		{"idle for the limit unless there is work now", "idle/until_the_next_event", withIdle(func(_ *rig, idle, limit time.Duration) time.Duration {
			if idle > 0 {
				return limit
			}
			return 0
		})},
		{"idle unless something is pending", "idle/zero_while_there_is_work", withIdle(func(r *rig, idle, _ time.Duration) time.Duration {
			if r.has(evtoutbox.StatusPending) {
				return idle
			}
			return max(idle, time.Second)
		})},
		{"never idle beside an abandoned message", "idle/beside_abandoned_messages", withIdle(func(r *rig, idle, _ time.Duration) time.Duration {
			if r.has(evtoutbox.StatusAbandoned) {
				return 0
			}
			return idle
		})},
		{"no wake for a scheduled message", "idle/woken_when_it_shortens", func(r *rig) {
			r.listen = func(ctx context.Context, wake func()) error {
				return r.inner.Listen(ctx, func() {
					if !r.has(evtoutbox.StatusScheduled) {
						wake()
					}
				})
			}
		}},
	}
}

func inboxEraseFaults() []inboxFault {
	return []inboxFault{
		{"erase deletes the ID too", "erased/for_good erased/later_copies_are_dropped erased/before_its_handler erased/during_its_handler erased/after_its_handler",
			func(r *inboxRig) { r.erase = erasesBy(r.Inbox) }},
		{"a handler commits whether or not it can mark", "erased/before_its_handler erased/during_its_handler", func(r *inboxRig) {
			r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
				err := r.handleAlone(ctx, h, msg)
				_ = r.markAlone(ctx, msg)
				return err
			}
		}},
	}
}

// subscribingRig gives a rig subscriptions, behind switches.
type subscribingRig struct {
	*memory.Store

	subscribe   func(context.Context, subscription) error
	unsubscribe func(context.Context, string, bool) error
	claimToCopy func(context.Context, claimRequest) (evtoutbox.Batch, []subscription, error)
	queue       func(string) (evtoutbox.Queue, error)
}

func (r *subscribingRig) Subscribe(ctx context.Context, sub subscription) error {
	return r.subscribe(ctx, sub)
}
func (r *subscribingRig) QueueOf(name string) (evtoutbox.Queue, error) { return r.queue(name) }

func (r *subscribingRig) Unsubscribe(ctx context.Context, name string, discard bool) error {
	return r.unsubscribe(ctx, name, discard)
}

func (r *subscribingRig) ClaimToCopy(ctx context.Context, req claimRequest) (evtoutbox.Batch, []subscription, error) {
	return r.claimToCopy(ctx, req)
}

func withSubscriptions(change func(*rig, *subscribingRig)) func(*rig) {
	return func(r *rig) {
		s := &subscribingRig{r.inner, r.inner.Subscribe, r.inner.Unsubscribe, r.inner.ClaimToCopy, r.inner.QueueOf}
		r.unwrapped = s
		change(r, s)
	}
}

func lawfulSubscriptions(r *rig) { withSubscriptions(func(*rig, *subscribingRig) {})(r) }

// afterCopying runs a step after each Ack that makes copies, and returns its error.
func afterCopying(step func(ctx context.Context, s *subscribingRig, err error) error) func(*rig) {
	return withSubscriptions(func(_ *rig, s *subscribingRig) {
		s.claimToCopy = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, []subscription, error) {
			inner, subs, err := s.Store.ClaimToCopy(ctx, req)
			if err != nil {
				return nil, nil, err
			}
			b := newRigBatch(inner, req)
			b.ack = func(ctx context.Context, msgs ...claimed) error { return step(ctx, s, inner.Ack(ctx, msgs...)) }
			return b, subs, nil
		}
	})
}

func discardCopies(ctx context.Context, s *subscribingRig, subs []subscription, picks func(id string) bool) (err error) {
	for _, sub := range subs {
		queue, _ := s.Store.QueueOf(sub.Name)
		admin, _ := queue.(evtoutbox.AdminStore)
		page, _ := admin.List(ctx, listRequest{Limit: ampleLimit})
		picked := slices.DeleteFunc(page.Records, func(r evtoutbox.Record) bool { return !picks(r.ID) })
		err = errors.Join(err, errorOf(admin.Repair(ctx, evtoutbox.ActionDiscard, picked...)))
	}
	return err
}

// changedQueue changes the copies that its claims return, and has no optional ability.
type changedQueue struct {
	evtoutbox.Queue

	change func(*claimed)
}

func (q changedQueue) Claim(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
	inner, err := q.Queue.Claim(ctx, req)
	if err != nil {
		return nil, err
	}
	b := newRigBatch(inner, req)
	for i := range b.messages {
		q.change(&b.messages[i])
	}
	return b, nil
}

func withCopies(change func(*claimed)) func(*rig) {
	return withSubscriptions(func(_ *rig, s *subscribingRig) {
		s.queue = func(name string) (evtoutbox.Queue, error) {
			queue, err := s.Store.QueueOf(name)
			return changedQueue{queue, change}, err
		}
	})
}

func subscriptionFaults() []storeFault {
	return []storeFault{
		{"ordinary claims go on", "subscribed/ordinary_claims_are_refused subscribed/racing_ordinary_claims", withSubscriptions(func(r *rig, s *subscribingRig) {
			r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
				batch, _, err := s.Store.ClaimToCopy(ctx, req)
				return batch, err
			}
		})},
		{"a stored topic is never changed", "subscribed/stored_and_changed", withSubscriptions(func(_ *rig, s *subscribingRig) {
			s.subscribe = func(ctx context.Context, sub subscription) error {
				if stored, _ := s.Subscriptions(ctx); slices.ContainsFunc(stored, func(o subscription) bool { return o.Name == sub.Name }) {
					return nil
				}
				return s.Store.Subscribe(ctx, sub)
			}
		})},
		{"removal ignores the backlog", "subscribed/removal_with_a_backlog", withSubscriptions(func(_ *rig, s *subscribingRig) {
			s.unsubscribe = func(ctx context.Context, name string, _ bool) error { return s.Store.Unsubscribe(ctx, name, true) }
		})},
		{"removal looks at the backlog too soon", "subscribed/removal_racing_an_ack", withSubscriptions(func(_ *rig, s *subscribingRig) {
			s.unsubscribe = func(ctx context.Context, name string, _ bool) error {
				time.Sleep(moment)
				return s.Store.Unsubscribe(ctx, name, true)
			}
		})},
		{"an Ack hides its errors", "subscribed/ack_after_a_removal copied/by_the_Ack_alone", afterCopying(func(context.Context, *subscribingRig, error) error { return nil })},
		{"every topic is copied", "copied/where_the_topic_matches", withSubscriptions(func(_ *rig, s *subscribingRig) {
			s.subscribe = func(ctx context.Context, sub subscription) error {
				return s.Store.Subscribe(ctx, subscription{Name: sub.Name, Topic: "*"})
			}
		})},
		{"a known ID is taken for a repeat", "copied/ID_used_again copied/replay copied/ID_that_looks_like_a_copy", afterCopying(func(ctx context.Context, s *subscribingRig, err error) error {
			subs, _ := s.Subscriptions(ctx)
			return errors.Join(err, discardCopies(ctx, s, subs, evtoutbox.IsCopyID))
		})},
		{"copies reach only the first subscription", "copied/by_relays_with_different_lists copied/in_order", afterCopying(func(ctx context.Context, s *subscribingRig, err error) error {
			subs, _ := s.Subscriptions(ctx)
			return errors.Join(err, discardCopies(ctx, s, subs[1:], func(string) bool { return true }))
		})},
		{"a copy has a time of its own", "copied/faithfully", withCopies(func(m *claimed) { m.CreatedAt = time.Now() })},
		{"a copy loses its priority", "copied/faithfully", withCopies(func(m *claimed) { m.Priority = 0 })},
		{"a copy loses its Replays", "copied/replay", withCopies(func(m *claimed) { m.Replays = 0 })},
		{"a queue can only be claimed from", "queued/has_the_abilities", withCopies(func(*claimed) {})},
		{"similar names share a queue", "queued/apart_from_the_others", withSubscriptions(func(_ *rig, s *subscribingRig) {
			s.queue = func(name string) (evtoutbox.Queue, error) {
				queue, err := s.Store.QueueOf(strings.ReplaceAll(name, "-", "_"))
				return renamedQueue{queue, name}, err
			}
		})},
	}
}

type renamedQueue struct {
	evtoutbox.Queue

	name string
}

func (q renamedQueue) Subscription() string    { return q.name }
func (q renamedQueue) Unwrap() evtoutbox.Store { return q.Queue }

func deferredAckFaults() []storeFault {
	return []storeFault{
		{"a deferred ack is said to be stored, and is not", "deferred/stored_by_the_next_claim deferred/fenced", func(r *rig) {
			r.deferAck = func(*rigBatch) <-chan bool {
				answer := make(chan bool, 1)
				answer <- true
				return answer
			}
		}},
		{"Ack does nothing after DeferAck", "deferred/stored_by_Ack", func(r *rig) {
			r.deferAck = func(b *rigBatch) <-chan bool {
				b.ack = func(context.Context, ...evtoutbox.ClaimedMessage) error { return nil }
				return make(chan bool)
			}
		}},
	}
}
