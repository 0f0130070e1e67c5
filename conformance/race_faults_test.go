package conformance

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

var (
	errDeadlock     = errors.New("deadlock detected")
	errDuplicateKey = errors.New("duplicate entry for the primary key")
	errPlaceholders = errors.New("too many placeholders")
)

// Each of these stores is right until two calls overlap.
func raceFaults() []storeFault {
	return []storeFault{
		{"purge does not recheck what it read", "raced/replay_against_purge", purgeWithoutRecheck},
		{"recovery does not recheck the lease", "raced/extend_against_recovery", recoveryWithoutRecheck},
		{"followers are taken without a condition", "raced/claim_against_late_commit", followersWithoutCondition},
		{"recovery counts what it read", "raced/recovery_against_recovery raced/release_against_recovery", func(r *rig) {
			r.recoverStuck = func(ctx context.Context) (int, error) {
				read := r.inStatus(evtoutbox.StatusProcessing)
				time.Sleep(moment)
				_, err := r.inner.RecoverStuck(ctx)
				return len(read), err
			}
		}},
		{
			"a settle checks its claim and then writes",
			"raced/ack_against_recovery raced/fail_against_recovery raced/recovery_against_ack_without_retention",
			withBatch(func(r *rig, b *rigBatch) {
				settle := func(write func() error) error {
					owned := slices.Contains(recordIDs(r.inStatus(evtoutbox.StatusProcessing)), b.messages[0].ID)
					time.Sleep(moment)
					if err := write(); !owned {
						return err
					}
					return nil
				}
				b.ack = func(ctx context.Context, msgs ...claimed) error {
					return settle(func() error { return b.inner.Ack(ctx, msgs...) })
				}
				b.fail = func(ctx context.Context, all ...evtoutbox.Failure) error {
					return settle(func() error { return b.inner.Fail(ctx, all...) })
				}
			}),
		},
		{
			"repair reports what it read",
			"raced/retry_against_retry raced/retry_against_discard raced/cancel_against_cancel raced/replay_against_replay raced/claim_against_discard",
			withRepair(func(r *rig) repairFunc {
				return func(ctx context.Context, a evtoutbox.Action, listed ...evtoutbox.Record) (read []string, _ error) {
					for _, record := range listed {
						if slices.Contains(a.AppliesTo(), record.Status) && slices.Contains(recordIDs(r.inStatus(record.Status)), record.ID) {
							read = append(read, record.ID)
						}
					}
					time.Sleep(moment)
					return read, errorOf(r.inner.Repair(ctx, a, listed...))
				}
			}),
		},
		{"an ID that goes between the insert and the read is called new", "raced/discard_against_enqueue raced/purge_against_enqueue", withTx(func(r *rig, inner Tx, tx *Tx) {
			tx.Enqueue = func(ctx context.Context, msgs ...evtoutbox.Message) (receipts, error) {
				got, err := inner.Enqueue(ctx, msgs...)
				time.Sleep(moment)
				for i := range got {
					stored, _ := r.inner.Lookup(ctx, got[i].ID)
					got[i].Duplicate = got[i].Duplicate && len(stored) > 0
				}
				return got, err
			}
		})},
		{"a claim skips a locked head", "raced/claim_against_claim", func(r *rig) {
			var claiming atomic.Int64
			r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
				defer claiming.Add(-1)
				if claiming.Add(1) > 1 && len(req.IDs) == 0 {
					followers := slices.DeleteFunc(r.inStatus(evtoutbox.StatusPending), func(m evtoutbox.Record) bool { return !strings.HasSuffix(m.ID, "follower") })
					return pretendClaim(followers[:min(1, len(followers))]), nil
				}
				time.Sleep(moment)
				return r.inner.Claim(ctx, req)
			}
		}},

		{"retry keeps the key free", "repaired/holds_its_key_again", keepsTheKeyFree(evtoutbox.ActionRetry)},
		{"replay keeps the key free", "repaired/holds_its_key_again", keepsTheKeyFree(evtoutbox.ActionReplay)},
		{"bookmark never expires", "complete/late_commit_behind_a_standing_backlog", bookmarkFor(forever)},
		{"IDs are looked for in the snapshot", "idempotent/committed_after_the_snapshot", failsPastItsSnapshot(errDuplicateKey)},
	}
}

func limitFaults() []storeFault {
	tooMany := func(n, most int) error {
		if n > most {
			return errPlaceholders
		}
		return nil
	}
	return []storeFault{
		{"lookup is one statement", "bounded/lookup_of_any_number", func(r *rig) {
			r.lookup = func(ctx context.Context, ids ...string) (records, error) {
				found, _ := r.inner.Lookup(ctx, ids...)
				return found, tooMany(len(ids), 65535)
			}
		}},
		{"a filter's IDs are cut short", "bounded/filter_of_any_number", withFilter(func(f *filter) { f.IDs = f.IDs[:min(len(f.IDs), 65535)] })},
		{"enqueue is one statement", "bounded/enqueue_of_any_number", withTx(func(_ *rig, inner Tx, tx *Tx) {
			tx.Enqueue = func(ctx context.Context, msgs ...evtoutbox.Message) (receipts, error) {
				got, _ := inner.Enqueue(ctx, msgs...)
				return got, tooMany(7*len(msgs), 65535)
			}
		})},
		{"a claim's IDs are cut short", "bounded/largest_claim", withRequest(func(q *claimRequest) { q.IDs = q.IDs[:min(len(q.IDs), 999)] })},
		{"skipped topics are cut short", "bounded/largest_claim", withRequest(func(q *claimRequest) { q.SkipTopics = q.SkipTopics[:min(len(q.SkipTopics), 999)] })},
		{"repair stops at 999", "bounded/largest_repair", withRepair(func(r *rig) repairFunc {
			return func(ctx context.Context, a evtoutbox.Action, listed ...evtoutbox.Record) ([]string, error) {
				return r.inner.Repair(ctx, a, listed[:min(len(listed), 999)]...)
			}
		})},
	}
}

func inboxRaceFaults() []inboxFault {
	return []inboxFault{
		{"Receive answers from what it read first", "raced/Receive_against_Receive raced/Receive_against_MarkSeen", func(r *inboxRig) {
			r.receive = func(ctx context.Context, msgs ...evtoutbox.Message) (arrivals, error) {
				read := make(arrivals, len(msgs))
				for i, msg := range msgs {
					read[i] = evtoutbox.Arrival{ID: msg.ID, State: evtoutbox.ArrivalNew}
					if stored, _ := r.Lookup(ctx, msg.ID); len(stored) > 0 {
						read[i].State = evtoutbox.ArrivalWaiting
					}
				}
				time.Sleep(moment)
				return read, errorOf(r.Inbox.Receive(ctx, msgs...))
			}
		}},
		{"a handler checks its claim only as it begins", "raced/fail_against_handler raced/recovery_against_handler raced/handler_against_handler", func(r *inboxRig) {
			r.publish = func(ctx context.Context, h memoryHandler, msg claimed) error {
				if stored, _ := r.Lookup(ctx, msg.ID); stored[0].Status != evtoutbox.StatusProcessing {
					return evtoutbox.ErrClaimLost
				}
				time.Sleep(moment)
				_ = r.markAlone(ctx, msg)
				return r.handleAlone(ctx, h, msg)
			}
		}},
		{"MarkSeen answers from what it read first", "raced/MarkSeen_against_MarkSeen", func(r *inboxRig) {
			r.markSeen = func(ctx context.Context, _ *memory.Tx, id string) (bool, error) {
				read, _ := r.Lookup(ctx, id)
				time.Sleep(moment)
				_ = transactIn(r.Begin(), func(own *memory.Tx) error { return errorOf(r.Inbox.MarkSeen(ctx, own, id)) })
				return len(read) > 0, nil
			}
		}},
	}
}

func (r *rig) inStatus(status evtoutbox.Status) records {
	all, _ := r.inner.Lookup(context.Background(), r.writtenIDs()...)
	return matching(all, filter{Statuses: []evtoutbox.Status{status}})
}

// pretendClaim hands out messages that the memory store would refuse to.
func pretendClaim(taken records) evtoutbox.Batch {
	b := &rigBatch{close: func(context.Context) error { return nil }}
	for _, record := range taken {
		record.Attempts.Started++
		b.messages = append(b.messages, claimed{Message: record.Message, Attempts: record.Attempts})
	}
	return b
}

func purgeWithoutRecheck(r *rig) {
	r.purge = func(ctx context.Context, limit int) (int, error) {
		read := recordIDs(r.inStatus(evtoutbox.StatusPublished))
		time.Sleep(moment)
		purged, err := r.inner.Purge(ctx, limit)
		now, _ := r.inner.Lookup(ctx, read...)
		replayed, _ := r.inner.Repair(ctx, evtoutbox.ActionDiscard, now...)
		return purged + len(replayed), err
	}
}

// recoveryWithoutRecheck frees what it read as expired, so a renewal in between is in vain.
func recoveryWithoutRecheck(r *rig) {
	var hasRead atomic.Bool
	r.recoverStuck = func(ctx context.Context) (int, error) {
		time.Sleep(2 * moment)
		hasRead.Store(true)
		defer time.Sleep(2 * moment)
		defer hasRead.Store(false)
		time.Sleep(moment)
		return r.inner.RecoverStuck(ctx)
	}
	withBatch(func(_ *rig, b *rigBatch) {
		b.extend = func(ctx context.Context) error {
			if hasRead.Load() {
				return nil
			}
			return b.inner.Extend(ctx)
		}
	})(r)
}

// followersWithoutCondition locks only each key's head. A claim that finds a new head
// takes all that is behind it, including what another claim has yet to commit.
func followersWithoutCondition(r *rig) {
	var uncommitted atomic.Pointer[[]claimed]
	r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
		if others := uncommitted.Load(); others != nil {
			written := r.writtenIDs()
			for _, head := range r.inStatus(evtoutbox.StatusPending) {
				for _, msg := range *others {
					if head.Ordered() && head.Key == msg.Key && slices.Index(written, head.ID) < slices.Index(written, msg.ID) {
						return pretendClaim(records{head, {Message: msg.Message}}), nil
					}
				}
			}
		}
		batch, err := r.inner.Claim(ctx, req)
		uncommitted.Store(new(batch.Messages()))
		defer uncommitted.Store(nil)
		time.Sleep(moment)
		return batch, err
	}
}

// keepsTheKeyFree leaves a repaired message out of its key's line. While it is ready it
// goes first all the same, being the oldest.
func keepsTheKeyFree(action evtoutbox.Action) func(*rig) {
	return func(r *rig) {
		var repaired []string
		afterRepair(action, func(_ context.Context, _ *rig, changed []string) { repaired = changed })(r)
		r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
			for _, head := range matching(r.inStatus(evtoutbox.StatusProcessing), filter{IDs: append(repaired, "none")}) {
				return pretendClaim(matching(r.inStatus(evtoutbox.StatusPending), filter{Key: head.Key, IDs: req.IDs})), nil
			}
			return r.inner.Claim(ctx, req)
		}
	}
}

// bookmarkFor goes on from the last claim while that is open and there is more to take.
func bookmarkFor(life time.Duration) func(*rig) {
	return func(r *rig) {
		var (
			mu       sync.Mutex
			position int
			expires  time.Time
		)
		r.claim = func(ctx context.Context, req claimRequest) (batch evtoutbox.Batch, err error) {
			mu.Lock()
			defer mu.Unlock()
			ids := r.writtenIDs()
			if time.Now().Before(expires) && len(r.inStatus(evtoutbox.StatusProcessing)) > 0 {
				batch, err = r.claimAmong(ctx, req, ids[position:])
			}
			if batch == nil || len(batch.Messages()) == 0 {
				batch, err = r.inner.Claim(ctx, req)
				expires = time.Now().Add(life)
			}
			for _, msg := range batch.Messages() {
				position = slices.Index(ids, msg.ID)
			}
			return batch, err
		}
	}
}

// failsPastItsSnapshot has an error for an ID that was committed after the first Enqueue.
func failsPastItsSnapshot(failure error) func(*rig) {
	return withTx(func(r *rig, inner Tx, tx *Tx) {
		snapshot := sync.OnceValue(r.writtenIDs)
		tx.Enqueue = func(ctx context.Context, msgs ...evtoutbox.Message) (receipts, error) {
			visible := snapshot()
			got, err := inner.Enqueue(ctx, msgs...)
			if slices.ContainsFunc(got, func(r evtoutbox.Receipt) bool { return r.Duplicate && !slices.Contains(visible, r.ID) }) {
				return nil, failure
			}
			return got, err
		}
	})
}

// losesDeadlocks fails every third call that overlaps another, and changes nothing then.
func losesDeadlocks(r *rig) {
	var running, overlaps atomic.Int64
	try := func(call func() error) error {
		defer running.Add(-1)
		overlapping := running.Add(1) > 1
		time.Sleep(time.Millisecond)
		if overlapping && overlaps.Add(1)%3 == 0 {
			return errDeadlock
		}
		return call()
	}
	r.claim = func(ctx context.Context, req claimRequest) (batch evtoutbox.Batch, _ error) {
		failed := try(func() (err error) { batch, err = r.inner.Claim(ctx, req); return err })
		return batch, failed
	}
	r.recoverStuck = func(ctx context.Context) (n int, _ error) {
		failed := try(func() (err error) { n, err = r.inner.RecoverStuck(ctx); return err })
		return n, failed
	}
	r.purge = func(ctx context.Context, limit int) (n int, _ error) {
		failed := try(func() (err error) { n, err = r.inner.Purge(ctx, limit); return err })
		return n, failed
	}
	r.repair = func(ctx context.Context, a evtoutbox.Action, listed ...evtoutbox.Record) (ids []string, _ error) {
		failed := try(func() (err error) { ids, err = r.inner.Repair(ctx, a, listed...); return err })
		return ids, failed
	}
	withTx(func(_ *rig, inner Tx, tx *Tx) {
		tx.Enqueue = func(ctx context.Context, msgs ...evtoutbox.Message) (got receipts, _ error) {
			failed := try(func() (err error) { got, err = inner.Enqueue(ctx, msgs...); return err })
			return got, failed
		}
	})(r)
	withBatch(func(_ *rig, b *rigBatch) {
		if len(b.messages) == 0 {
			return
		}
		b.ack = func(ctx context.Context, msgs ...claimed) error {
			return try(func() error { return b.inner.Ack(ctx, msgs...) })
		}
		b.release = func(ctx context.Context, msgs ...claimed) error {
			return try(func() error { return b.inner.Release(ctx, msgs...) })
		}
		b.fail = func(ctx context.Context, all ...evtoutbox.Failure) error {
			return try(func() error { return b.inner.Fail(ctx, all...) })
		}
		b.extend = func(ctx context.Context) error { return try(func() error { return b.inner.Extend(ctx) }) }
		b.close = func(ctx context.Context) error { return try(func() error { return b.inner.Close(ctx) }) }
	})(r)
}

func TestOnlyRetryableErrorsAreForgiven(t *testing.T) {
	deadlocks, snapshot := riggedHarness(losesDeadlocks), riggedHarness(failsPastItsSnapshot(errDeadlock))
	const snapshotCase = "idempotent/committed_after_the_snapshot"
	assert.Equal(t, verdict{}, checkStoreCase(t, snapshotCase, snapshot))

	deadlocks.Retryable, snapshot.Retryable = nil, nil
	assert.Equal(t, verdict{}, checkStoreCase(t, "history/few_keys", deadlocks))
	assert.Contains(t, checkStoreCase(t, snapshotCase, snapshot).notRun, "Retryable")

	deadlocks.Retryable = func(error) bool { return false }
	result := checkStoreCase(t, "history/few_keys", deadlocks)
	require.NotNil(t, result.violation)
	assert.Contains(t, result.violation.seen, errDeadlock.Error())
}

func TestABookmarkThatExpiresInTimePasses(t *testing.T) {
	assert.Equal(t, verdict{}, checkStoreCase(t, "complete/late_commit_behind_a_standing_backlog", riggedHarness(bookmarkFor(5*time.Second))))
}

func TestEveryOperationIsRacedAndCanFail(t *testing.T) {
	var catching []string
	for _, fault := range raceFaults() {
		catching = append(catching, strings.Fields(fault.caughtBy)...)
	}
	for _, fault := range inboxRaceFaults() {
		catching = append(catching, strings.Fields(fault.caughtBy)...)
	}
	var raced []string
	for _, name := range catching {
		raced = append(raced, strings.Split(strings.TrimPrefix(name, "raced/"), "_against_")...)
	}
	for _, op := range slices.Concat(storeOperations(), outboxOperations(), inboxOperations()) {
		assert.Contains(t, raced, op.name, "no broken store loses a race of this operation")
		assert.NotEmpty(t, storeRules[op.rule])
	}
}

func TestFailedRaceNamesTheRuleAndShowsTheCalls(t *testing.T) {
	report := func(name string, variant func(*rig)) string {
		result := checkStoreCase(t, name, riggedHarness(variant))
		require.NotNil(t, result.violation)
		text := result.violation.report(storeCase{name: name}.rule())
		t.Log(text)
		return text
	}
	text := report("raced/replay_against_purge", purgeWithoutRecheck)
	assert.Contains(t, text, "rule:     retained.")
	assert.Regexp(t, `from \S+ to \S+: Repair\(replay\), listed as published → changed`, text)
	assert.Regexp(t, `from \S+ to \S+: Purge\(\d+\) → \d+`, text)
	assert.Contains(t, text, "is not stored")

	text = report("raced/claim_against_late_commit", followersWithoutCondition)
	assert.Contains(t, text, "rule:     exclusive.")
	assert.Contains(t, text, "a double claim")

	// The second claim takes the messages from the first, whose settles are then refused.
	text = report("history/few_keys", func(r *rig) {
		var latest atomic.Pointer[rigBatch]
		withRequest(func(q *claimRequest) {
			q.Lease = forever
			if b := latest.Swap(nil); b != nil {
				_ = b.inner.Close(context.Background())
			}
		})(r)
		withBatch(func(_ *rig, b *rigBatch) {
			latest.Store(b)
			b.ack = func(ctx context.Context, msgs ...claimed) error { time.Sleep(moment); return b.inner.Ack(ctx, msgs...) }
		})(r)
	})
	assert.Contains(t, text, "rule:     exclusive.")
	assert.Contains(t, text, "a double claim")
	assert.Regexp(t, `relay \d, ticks \d+ to \d+: Claim →`, text)
}
