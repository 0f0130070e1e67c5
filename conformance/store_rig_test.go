package conformance

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

// rig is the memory store behind switches. Each starts as the real thing, and a
// variant replaces one or two.
type rig struct {
	inner  *memory.Store
	config memory.Config

	begin        func() Tx
	claim        func(context.Context, claimRequest) (evtoutbox.Batch, error)
	recoverStuck func(context.Context) (int, error)
	lookup       func(context.Context, ...string) ([]evtoutbox.Record, error)
	purge        func(context.Context, int) (int, error)
	listen       func(context.Context, func()) error
	count        func(context.Context) (evtoutbox.Counts, error)

	list         func(context.Context, evtoutbox.ListRequest) (evtoutbox.Page, error)
	summarize    func(context.Context, summaryRequest) ([]evtoutbox.Group, error)
	repair       func(context.Context, evtoutbox.Action, ...evtoutbox.Record) ([]string, error)
	setPaused    func(context.Context, string, bool) error
	pausedTopics func(context.Context) ([]string, error)
	erase        eraseFunc
	idleFor      func(context.Context, time.Duration) (time.Duration, error)

	unwrapped evtoutbox.Store // Has further abilities, unless it is nil.

	onWrite []func(*evtoutbox.Message)
	onBatch []func(*rigBatch)
	// deferAck, unless nil, makes each batch an AckDeferrer.
	deferAck func(*rigBatch) <-chan bool

	mu      sync.Mutex
	written []string // Every ID, in the order of the writes.
	owners  map[string]evtoutbox.Batch
}

// rigBatch is a batch behind switches.
type rigBatch struct {
	inner    evtoutbox.Batch
	request  claimRequest
	messages []evtoutbox.ClaimedMessage

	ack, release  func(context.Context, ...evtoutbox.ClaimedMessage) error
	fail          func(context.Context, ...evtoutbox.Failure) error
	extend, close func(context.Context) error
}

func newRigBatch(inner evtoutbox.Batch, req claimRequest) *rigBatch {
	return &rigBatch{
		inner: inner, request: req, messages: slices.Clone(inner.Messages()),
		ack: inner.Ack, release: inner.Release, fail: inner.Fail, extend: inner.Extend, close: inner.Close,
	}
}

func riggedHarness(variant func(*rig)) StoreHarness {
	retryable := func(err error) bool { return errors.Is(err, errDeadlock) }
	return StoreHarness{Retryable: retryable, New: func(tb testing.TB, opts StoreOptions) StoreFixture {
		r := &rig{config: memory.Config{Retention: opts.Retention, Enqueue: opts.Enqueue}, owners: map[string]evtoutbox.Batch{}}
		r.reconfigure(func(*memory.Config) {})
		variant(r)
		require.NotNil(tb, r.inner)
		return StoreFixture{Store: r, Begin: func(context.Context) (Tx, error) { return r.begin(), nil }}
	}}
}

// reconfigure starts again with a new store, and every switch as it was at first.
func (r *rig) reconfigure(change func(*memory.Config)) {
	change(&r.config)
	r.inner, _ = memory.New(r.config)
	r.begin, r.claim, r.recoverStuck = r.beginInner, r.inner.Claim, r.inner.RecoverStuck
	r.lookup, r.purge, r.listen, r.count = r.inner.Lookup, r.inner.Purge, r.inner.Listen, r.inner.Count
	r.list, r.summarize, r.repair = r.inner.List, r.inner.Summarize, r.inner.Repair
	r.setPaused, r.pausedTopics = r.inner.SetPaused, r.inner.PausedTopics
	r.erase, r.idleFor = r.eraseInner, r.inner.IdleFor
}

func (r *rig) beginInner() Tx {
	tx := r.inner.Begin()
	return Tx{
		Enqueue: func(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
			msgs = slices.Clone(msgs)
			r.mu.Lock()
			for i := range msgs {
				for _, change := range r.onWrite {
					change(&msgs[i])
				}
				r.written = append(r.written, msgs[i].ID)
			}
			r.mu.Unlock()
			return r.inner.Enqueue(ctx, tx, msgs...)
		},
		Cancel: func(ctx context.Context, ids ...string) (cancellations, error) {
			return r.inner.Cancel(ctx, tx, ids...)
		},
		Commit:   func(context.Context) error { return tx.Commit() },
		Rollback: func(context.Context) error { return tx.Rollback() },
	}
}

func (r *rig) Claim(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
	inner, err := r.claim(ctx, req)
	if err != nil {
		return nil, err
	}
	b := newRigBatch(inner, req)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, msg := range b.messages {
		r.owners[msg.ID] = inner
	}
	for _, change := range r.onBatch {
		change(b)
	}
	if r.deferAck != nil {
		return deferringBatch{b, r.deferAck}, nil
	}
	return b, nil
}

type deferringBatch struct {
	*rigBatch

	deferAck func(*rigBatch) <-chan bool
}

func (b deferringBatch) DeferAck() <-chan bool { return b.deferAck(b.rigBatch) }

func (r *rig) RecoverStuck(ctx context.Context) (int, error)       { return r.recoverStuck(ctx) }
func (r *rig) Purge(ctx context.Context, limit int) (int, error)   { return r.purge(ctx, limit) }
func (r *rig) Listen(ctx context.Context, wake func()) error       { return r.listen(ctx, wake) }
func (r *rig) Count(ctx context.Context) (evtoutbox.Counts, error) { return r.count(ctx) }

func (r *rig) Lookup(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
	return r.lookup(ctx, ids...)
}

func (r *rig) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	return r.list(ctx, req)
}

func (r *rig) Summarize(ctx context.Context, req summaryRequest) ([]evtoutbox.Group, error) {
	return r.summarize(ctx, req)
}

func (r *rig) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	return r.repair(ctx, action, records...)
}

func (r *rig) SetPaused(ctx context.Context, topic string, paused bool) error {
	return r.setPaused(ctx, topic, paused)
}

func (r *rig) PausedTopics(ctx context.Context) ([]string, error) { return r.pausedTopics(ctx) }

func (r *rig) Unwrap() evtoutbox.Store { return r.unwrapped }

func (r *rig) IdleFor(ctx context.Context, limit time.Duration) (time.Duration, error) {
	return r.idleFor(ctx, limit)
}

func (r *rig) Erase(ctx context.Context, listed ...evtoutbox.Record) (records, error) {
	return r.erase(ctx, listed...)
}

// eraseInner compares CreatedAt as the rig shows it, which a variant may change.
func (r *rig) eraseInner(ctx context.Context, listed ...evtoutbox.Record) (records, error) {
	listed = slices.Clone(listed)
	for i, record := range listed {
		if shown, _ := r.lookup(ctx, record.ID); len(shown) > 0 && shown[0].CreatedAt.Equal(record.CreatedAt) {
			listed[i].CreatedAt = time.Time{}
		}
	}
	return r.inner.Erase(ctx, listed...)
}

// latestOwner returns the last batch that claimed the message.
func (r *rig) latestOwner(msg evtoutbox.ClaimedMessage) evtoutbox.Batch {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.owners[msg.ID]
}

func (r *rig) writtenIDs() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.written)
}

// claimAmong claims only among these IDs, even if there are none.
func (r *rig) claimAmong(ctx context.Context, req claimRequest, ids []string) (evtoutbox.Batch, error) {
	if len(req.IDs) == 0 {
		req.IDs = append(slices.Clip(ids), "no such ID")
	}
	return r.inner.Claim(ctx, req)
}

func (b *rigBatch) Messages() []evtoutbox.ClaimedMessage { return b.messages }
func (b *rigBatch) Extend(ctx context.Context) error     { return b.extend(ctx) }
func (b *rigBatch) Close(ctx context.Context) error      { return b.close(ctx) }

func (b *rigBatch) Ack(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	return b.ack(ctx, msgs...)
}

func (b *rigBatch) Release(ctx context.Context, msgs ...evtoutbox.ClaimedMessage) error {
	return b.release(ctx, msgs...)
}

func (b *rigBatch) Fail(ctx context.Context, failures ...evtoutbox.Failure) error {
	return b.fail(ctx, failures...)
}

// The functions below make variants of the common kinds.

func withConfig(change func(*memory.Config)) func(*rig) {
	return func(r *rig) { r.reconfigure(change) }
}

func withWrite(change func(*evtoutbox.Message)) func(*rig) {
	return func(r *rig) { r.onWrite = append(r.onWrite, change) }
}

// withTx passes a copy of the real transaction beside the one to change.
func withTx(change func(r *rig, inner Tx, tx *Tx)) func(*rig) {
	return func(r *rig) {
		r.begin = func() Tx {
			tx := r.beginInner()
			change(r, tx, &tx)
			return tx
		}
	}
}

func withRequest(change func(*claimRequest)) func(*rig) {
	return func(r *rig) {
		r.claim = func(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
			change(&req)
			return r.inner.Claim(ctx, req)
		}
	}
}

func withBatch(change func(*rig, *rigBatch)) func(*rig) {
	return func(r *rig) { r.onBatch = append(r.onBatch, func(b *rigBatch) { change(r, b) }) }
}

func withFailures(change func(all []evtoutbox.Failure, f *evtoutbox.Failure)) func(*rig) {
	return withBatch(func(_ *rig, b *rigBatch) {
		b.fail = func(ctx context.Context, failures ...evtoutbox.Failure) error {
			changed := slices.Clone(failures)
			for i := range changed {
				change(failures, &changed[i])
			}
			return b.inner.Fail(ctx, changed...)
		}
	})
}

func withRecords(change func(*evtoutbox.Record)) func(*rig) {
	return func(r *rig) {
		r.lookup = func(ctx context.Context, ids ...string) ([]evtoutbox.Record, error) {
			records, err := r.inner.Lookup(ctx, ids...)
			for i := range records {
				change(&records[i])
			}
			return records, err
		}
		withPage(func(_ *rig, _ listRequest, page *evtoutbox.Page) {
			for i := range page.Records {
				change(&page.Records[i])
			}
		})(r)
	}
}
