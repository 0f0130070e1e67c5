package conformance

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"net/textproto"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// storeFault is one realistic mistake, and the cases that must each catch it.
type storeFault struct {
	name     string
	caughtBy string // Names of cases, separated by spaces.
	variant  func(*rig)
}

type (
	claimed  = evtoutbox.ClaimedMessage
	receipts = []evtoutbox.Receipt
)

func enqueueFaults() []storeFault {
	return []storeFault{
		{"rollback keeps the messages", "atomic/commit_and_rollback history/few_keys model/without_retention",
			withTx(func(_ *rig, inner Tx, tx *Tx) { tx.Rollback = inner.Commit })},
		{"enqueue goes around the transaction", "atomic/unseen_until_commit atomic/ended_transaction", withTx(func(r *rig, _ Tx, tx *Tx) {
			tx.Enqueue = func(ctx context.Context, msgs ...evtoutbox.Message) (receipts, error) {
				own := r.beginInner()
				got, err := own.Enqueue(ctx, msgs...)
				return got, errors.Join(err, own.Commit(ctx))
			}
		})},
		{"payload stored as text", "faithful/odd_bytes_and_text",
			withWrite(func(m *evtoutbox.Message) { m.Payload = bytes.ToValidUTF8(m.Payload, []byte("?")) })},
		{"header names made canonical", "faithful/odd_bytes_and_text", withWrite(func(m *evtoutbox.Message) {
			headers := map[string]string{}
			for name, value := range m.Headers {
				headers[textproto.CanonicalMIMEHeaderKey(name)] = value
			}
			m.Headers = headers
		})},
		{"keys ignore case", "faithful/text_is_compared_exactly", withWrite(func(m *evtoutbox.Message) { m.Key = strings.ToLower(m.Key) })},
		{"batch shares its messages with the store", "faithful/settled_without_its_content", func(r *rig) {
			var shared []claimed
			withBatch(func(_ *rig, b *rigBatch) { shared = b.messages })(r)
			withRecords(func(record *evtoutbox.Record) { record.Message = shared[0].Message })(r)
		}},
		{"hook is not called", "faithful/hook", withConfig(func(c *memory.Config) { c.Enqueue.Hook = nil })},
		{"duplicate aborts the transaction", "idempotent/duplicate_in_every_status idempotent/duplicate_in_one_transaction", withTx(func(_ *rig, inner Tx, tx *Tx) {
			tx.Enqueue = func(ctx context.Context, msgs ...evtoutbox.Message) (receipts, error) {
				got, err := inner.Enqueue(ctx, msgs...)
				if slices.ContainsFunc(got, func(r evtoutbox.Receipt) bool { return r.Duplicate }) {
					err = inner.Rollback(ctx)
				}
				return got, err
			}
		})},
		{"duplicate is not reported", "idempotent/racing_duplicates", withTx(func(_ *rig, inner Tx, tx *Tx) {
			tx.Commit = func(ctx context.Context) error { _ = inner.Commit(ctx); return nil }
			tx.Enqueue = func(ctx context.Context, msgs ...evtoutbox.Message) (receipts, error) {
				return receipts{{ID: msgs[0].ID}}, errorOf(inner.Enqueue(ctx, msgs...))
			}
		})},
		{"ID is not reserved until the commit", "idempotent/duplicate_in_an_open_transaction", withTx(func(_ *rig, inner Tx, tx *Tx) {
			var held []evtoutbox.Message
			tx.Enqueue = func(_ context.Context, msgs ...evtoutbox.Message) (receipts, error) {
				held = append(held, msgs...)
				return receipts{{ID: msgs[0].ID}}, nil
			}
			tx.Commit = func(ctx context.Context) error {
				_, _ = inner.Enqueue(ctx, held...)
				return inner.Commit(ctx)
			}
		})},
		{"messages are inserted one by one", "idempotent/conflict bounded/past_the_limits", withTx(func(_ *rig, inner Tx, tx *Tx) {
			tx.Enqueue = func(ctx context.Context, msgs ...evtoutbox.Message) (all receipts, _ error) {
				for _, msg := range msgs {
					got, err := inner.Enqueue(ctx, msg)
					if err != nil {
						return nil, err
					}
					all = append(all, got...)
				}
				return all, nil
			}
		})},
		{"priority column is one byte", "bounded/at_the_limits", withWrite(func(m *evtoutbox.Message) { m.Priority = max(-128, min(m.Priority, 127)) })},
		{"size limit cannot be raised", "bounded/raised_size_limit", withConfig(func(c *memory.Config) { c.Enqueue.MaxMessageBytes = 0 })},
	}
}

func claimFaults() []storeFault {
	return []storeFault{
		{"cursor skips a late commit", "complete/late_commit complete/late_commit_on_a_busy_key", cursor},
		{"claim reads and then marks", "exclusive/racing_claimers ordered/lost_race_in_the_middle_of_a_key", readThenMark},
		{"limit of zero means no limit", "exclusive/limit", withRequest(func(q *claimRequest) { q.Limit = cmp.Or(q.Limit, 1000) })},
		{"byte budget is ignored", "exclusive/byte_budget", withRequest(func(q *claimRequest) { q.MaxBytes = 0 })},
		{"large message never fits", "exclusive/one_message_always_fits", withBatch(func(_ *rig, b *rigBatch) {
			if len(b.messages) > 0 && b.messages[0].Size() > b.request.WithDefaults().MaxBytes {
				b.messages, _ = nil, b.inner.Close(context.Background())
			}
		})},
		{"priority is ignored", "priority/highest_then_oldest priority/a_batch_takes_the_best priority/urgent_newcomer",
			withWrite(func(m *evtoutbox.Message) { m.Priority = 0 })},
		{"SKIP LOCKED passes a key's head", "ordered/behind_a_claimed_head ordered/after_a_crash history/few_keys", skipLocked},
		{"batch is sorted by priority", "ordered/beats_priority ordered/byte_budget_with_mixed_priorities", withBatch(func(_ *rig, b *rigBatch) {
			slices.SortStableFunc(b.messages, func(x, y claimed) int { return y.Priority - x.Priority })
		})},
		{"batch is sorted by ID", "ordered/within_a_transaction ordered/across_transactions_and_topics history/few_keys", withBatch(func(_ *rig, b *rigBatch) {
			slices.SortFunc(b.messages, func(x, y claimed) int { return strings.Compare(x.ID, y.ID) })
		})},
		{"each topic has its own order", "outage/skipped_messages_keep_their_places", withWrite(func(m *evtoutbox.Message) { m.Key += m.Topic })},
		{"empty key is a key", "ordered/no_key_no_order", withWrite(func(m *evtoutbox.Message) { m.Key = cmp.Or(m.Key, "none") })},
		{"DeliverAfter is cut to the second before", "scheduled/not_before_its_time", withWrite(func(m *evtoutbox.Message) {
			if !m.DeliverAfter.IsZero() {
				m.DeliverAfter = m.DeliverAfter.Add(-time.Second)
			}
		})},
		{"scheduled message joins the line once due", "scheduled/neither_waits_nor_blocks", withWrite(func(m *evtoutbox.Message) {
			if m.DeliverAfter.Before(time.Now()) {
				m.DeliverAfter = time.Time{}
			}
		})},
		{"only the first topic is skipped", "outage/skipped_topics", withRequest(func(q *claimRequest) { q.SkipTopics = q.SkipTopics[:min(1, len(q.SkipTopics))] })},
		{"IDs are ignored", "instant/only_those_IDs instant/does_not_overtake", withRequest(func(q *claimRequest) { q.IDs = nil })},
		{"suspects travel with the rest", "isolated/only_when_asked_for isolated/behind_a_failing_head", withRequest(func(q *claimRequest) {
			if !q.Suspect {
				q.SuspectGap = 1000
			}
		})},
		{"gap is read after the claim adds to it", "isolated/only_when_asked_for isolated/threshold",
			withRequest(func(q *claimRequest) { q.SuspectGap = max(1, q.WithDefaults().SuspectGap-1) })},
		{
			"window fills with blocked messages",
			"independent/slow_head_small_limit independent/retrying_head_small_limit independent/abandoned_head_small_limit " +
				"independent/suspect_head_small_limit independent/skipped_head_small_limit independent/skipped_topic_small_limit " +
				"independent/scheduled_small_limit independent/abandoned_head_large_limit independent/many_blocked_keys " +
				"independent/slow_head_then_recovered independent/slow_head_then_freed_key independent/slow_head_then_released",
			window(func(int) int { return 2000 }),
		},
		{
			"window is a few times the limit",
			"independent/slow_head_large_limit independent/retrying_head_large_limit independent/abandoned_head_large_limit " +
				"independent/suspect_head_large_limit independent/skipped_head_large_limit independent/skipped_topic_large_limit " +
				"independent/scheduled_large_limit",
			window(func(limit int) int { return 4 * limit }),
		},
		{"parked topic never comes back", "independent/skipped_topic_small_limit independent/skipped_head_large_limit instant/after_a_long_wait", func(r *rig) {
			var parked []string
			withRequest(func(q *claimRequest) { parked = append(parked, q.SkipTopics...); q.SkipTopics = parked })(r)
		}},
	}
}

func cursor(r *rig) {
	position := 0
	r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
		ids := r.writtenIDs()
		batch, err := r.claimAmong(ctx, req, ids[position:])
		for _, msg := range batch.Messages() {
			position = max(position, slices.Index(ids, msg.ID)+1)
		}
		return batch, err
	}
}

// readThenMark returns what it read, without looking at what it then got.
func readThenMark(r *rig) {
	var reading sync.Mutex
	r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
		reading.Lock()
		read, _ := r.inner.Claim(ctx, req)
		_ = read.Close(ctx)
		reading.Unlock()
		time.Sleep(20 * time.Millisecond)
		got, err := r.claimAmong(ctx, req, claimedIDs(read.Messages()))
		return &rigBatch{messages: read.Messages(), ack: got.Ack, fail: got.Fail, release: got.Release, extend: got.Extend, close: got.Close}, err
	}
}

// skipLocked takes unowned messages oldest first, and never looks at the key.
func skipLocked(r *rig) {
	keys := map[string]string{}
	withWrite(func(m *evtoutbox.Message) { keys[m.ID], m.Key, m.Priority = m.Key, "", 0 })(r)
	withBatch(func(_ *rig, b *rigBatch) {
		for i, msg := range b.messages {
			b.messages[i].Key = keys[msg.ID]
		}
	})(r)
}

// window looks only at the oldest messages, as many as size allows for a limit.
func window(size func(limit int) int) func(*rig) {
	return func(r *rig) {
		r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
			records, _ := r.inner.Lookup(ctx, r.writtenIDs()...)
			var oldest []string
			for _, record := range records[:min(len(records), size(req.Limit))] {
				oldest = append(oldest, record.ID)
			}
			return r.claimAmong(ctx, req, oldest)
		}
	}
}

func leaseFaults() []storeFault {
	return []storeFault{
		{"lease is read as microseconds", "leased/lasts_its_time", withRequest(func(q *claimRequest) { q.Lease /= 1000 })},
		{"no default lease", "leased/default", withRequest(func(q *claimRequest) { q.Lease = max(q.Lease, 1) })},
		{"extend does nothing", "leased/extend fenced/stale_extend",
			withBatch(func(_ *rig, b *rigBatch) { b.extend = func(context.Context) error { return nil } })},
		{"claim steals a lease that has run out", "leased/good_until_recovered", func(r *rig) {
			withRequest(func(*claimRequest) { _, _ = r.inner.RecoverStuck(context.Background()) })(r)
		}},
		{"recovery counts an attempt", "leased/recovery_changes_no_counter", recoverBy(func(ctx context.Context, b *rigBatch) {
			for _, msg := range b.messages {
				_ = b.inner.Fail(ctx, evtoutbox.Failure{Message: msg, Counted: true})
			}
		})},
		{"start is counted after the publish", "counted/crash_between_publish_and_ack model/with_retention",
			recoverBy(func(ctx context.Context, b *rigBatch) { _ = b.inner.Close(ctx) })},
		{"recovery returns the number of claims", "leased/racing_recoveries history/many_keys", func(r *rig) {
			r.recoverStuck = func(ctx context.Context) (int, error) {
				freed, err := r.inner.RecoverStuck(ctx)
				return min(freed, 1), err
			}
		}},
		{"ack by ID alone", "fenced/stale_ack fenced/ID_used_again fenced/settle_repeated_after_a_new_claim model/with_retention", withBatch(func(r *rig, b *rigBatch) {
			b.ack = func(ctx context.Context, msgs ...claimed) error { return r.latestOwner(msgs[0]).Ack(ctx, msgs...) }
		})},
		{"fail by ID alone", "fenced/stale_fail fenced/stale_abandon", withBatch(func(r *rig, b *rigBatch) {
			b.fail = func(ctx context.Context, all ...evtoutbox.Failure) error {
				return r.latestOwner(all[0].Message).Fail(ctx, all...)
			}
		})},
		{"release by ID alone", "fenced/stale_release", withBatch(func(r *rig, b *rigBatch) {
			b.release = func(ctx context.Context, msgs ...claimed) error { return r.latestOwner(msgs[0]).Release(ctx, msgs...) }
		})},
		{"close by ID alone", "fenced/stale_close", withBatch(func(r *rig, b *rigBatch) {
			if len(b.messages) > 0 {
				b.close = func(ctx context.Context) error { return r.latestOwner(b.messages[0]).Close(ctx) }
			}
		})},
		{"extend by ID alone", "fenced/stale_extend fenced/stale_extend_prolongs_nothing", withBatch(func(r *rig, b *rigBatch) {
			b.extend = func(ctx context.Context) error { return r.latestOwner(b.messages[0]).Extend(ctx) }
		})},
		{"stale ack reports success", "fenced/stale_ack", withBatch(func(_ *rig, b *rigBatch) {
			b.ack = func(ctx context.Context, msgs ...claimed) error { _ = b.inner.Ack(ctx, msgs...); return nil }
		})},
	}
}

// recoverBy frees each claim whose lease has run out in some wrong way.
func recoverBy(free func(context.Context, *rigBatch)) func(*rig) {
	return func(r *rig) {
		expiry := map[*rigBatch]time.Time{}
		withBatch(func(_ *rig, b *rigBatch) { expiry[b] = time.Now().Add(b.request.Lease) })(r)
		r.recoverStuck = func(ctx context.Context) (int, error) {
			before, _ := r.inner.Count(ctx)
			for b, at := range expiry {
				if at.Before(time.Now()) {
					free(ctx, b)
				}
			}
			after, err := r.inner.Count(ctx)
			return before.ByStatus[evtoutbox.StatusProcessing] - after.ByStatus[evtoutbox.StatusProcessing], err
		}
	}
}

func attemptFaults() []storeFault {
	type failure = evtoutbox.Failure
	return []storeFault{
		{"release is stored as a failure", "counted/every_path model/without_retention", withBatch(func(_ *rig, b *rigBatch) {
			b.release = func(ctx context.Context, msgs ...claimed) error {
				_ = b.inner.Fail(ctx, failure{Message: msgs[0]})
				return nil
			}
		})},
		{"close gives nothing back", "counted/close_releases_the_rest history/few_keys",
			withBatch(func(_ *rig, b *rigBatch) { b.close = func(context.Context) error { return nil } })},
		{"ack settles the whole batch", "counted/settling_nothing counted/close_releases_the_rest fenced/settle_repeated", withBatch(func(_ *rig, b *rigBatch) {
			b.ack = func(ctx context.Context, _ ...claimed) error { return b.inner.Ack(ctx, b.messages...) }
		})},
		{"outage uses up the budget", "counted/every_path", withFailures(func(_ []failure, f *failure) { f.Counted = true })},
		{"first failure stands for all", "counted/each_failure_is_its_own", withFailures(func(all []failure, f *failure) {
			msg := f.Message
			*f = all[0]
			f.Message = msg
		})},
		{"failure leaves the due time", "backoff/moves_the_due_time backoff/retry_time ordered/behind_a_retrying_head",
			withFailures(func(_ []failure, f *failure) { f.Delay = 0 })},
		{"delay runs from the write", "backoff/retry_time", withFailures(func(_ []failure, f *failure) { f.Delay -= time.Since(f.Message.CreatedAt) })},
		{"abandoning always frees the key", "abandoned/holds_its_key", withFailures(func(_ []failure, f *failure) { f.FreesKey = true })},
		{"abandoning never frees the key", "abandoned/frees_its_key independent/slow_head_then_freed_key",
			withFailures(func(_ []failure, f *failure) { f.FreesKey = false })},
		{"reason is dropped", "abandoned/stays", withRecords(func(r *evtoutbox.Record) { r.Reason = "" })},
		{"error text is cut short", "abandoned/error_text", withRecords(func(r *evtoutbox.Record) { r.LastError = r.LastError[:min(len(r.LastError), 256)] })},
	}
}

func upkeepFaults() []storeFault {
	return []storeFault{
		{"retention is ignored", "retained/kept_with_its_times", withConfig(func(c *memory.Config) { c.Retention = 0 })},
		{"published rows are always kept", "retained/deleted_without_retention", withConfig(func(c *memory.Config) { c.Retention = cmp.Or(c.Retention, forever) })},
		{"purge comes early", "retained/purged_once_expired", withConfig(func(c *memory.Config) { c.Retention /= 100 })},
		{"purge has no limit", "retained/purge_keeps_to_its_limit", func(r *rig) {
			r.purge = func(ctx context.Context, _ int) (int, error) { return r.inner.Purge(ctx, 1000) }
		}},
		{"purge takes old undelivered messages", "retained/nothing_undelivered_is_purged", func(r *rig) {
			r.purge = func(ctx context.Context, limit int) (int, error) {
				old, _ := r.inner.Claim(ctx, claimRequest{Limit: limit})
				_ = old.Ack(ctx, old.Messages()...)
				return r.inner.Purge(ctx, limit)
			}
		}},
		{"lookup sorts by ID", "status/lookup_order", func(r *rig) {
			r.lookup = func(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
				return r.inner.Lookup(ctx, slices.Sorted(slices.Values(ids))...)
			}
		}},
		{"retry time is always set", "status/each_status", withRecords(func(r *evtoutbox.Record) { r.RetryAt = r.CreatedAt })},
		{"count leaves out retries", "status/counts status/oldest_undelivered", func(r *rig) {
			r.count = func(ctx context.Context) (evtoutbox.Counts, error) {
				counts, err := r.inner.Count(ctx)
				if counts.ByStatus[evtoutbox.StatusRetrying] > 0 {
					counts.ByStatus[evtoutbox.StatusRetrying], counts.OldestUndelivered = 0, 0
				}
				return counts, err
			}
		}},
		{"ack ignores its context", "graceful/ended_context", withBatch(func(_ *rig, b *rigBatch) {
			b.ack = func(ctx context.Context, msgs ...claimed) error {
				return b.inner.Ack(context.WithoutCancel(ctx), msgs...)
			}
		})},
		{"listener is silent at the start", "prompt/listens_again", func(r *rig) {
			r.listen = func(ctx context.Context, wake func()) error {
				next := func() {}
				return r.inner.Listen(ctx, func() { next(); next = wake })
			}
		}},
		{"listener wakes only once", "prompt/wakes_after_each_commit prompt/wakes_after_a_long_transaction", func(r *rig) {
			r.listen = func(ctx context.Context, wake func()) error { return r.inner.Listen(ctx, sync.OnceFunc(wake)) }
		}},
	}
}
