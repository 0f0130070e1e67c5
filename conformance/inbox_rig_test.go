package conformance

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

type (
	memoryHandler = evtoutbox.Handler[*memory.Tx]
	arrivals      = []evtoutbox.Arrival
)

// inboxRig is the memory inbox behind switches, as rig is the store.
type inboxRig struct {
	*memory.Inbox

	config memory.InboxConfig
	first  *inboxRig // The first consumer's, which may be this one.

	receive  func(context.Context, ...evtoutbox.Message) (arrivals, error)
	publish  func(context.Context, memoryHandler, claimed) error
	markSeen func(context.Context, *memory.Tx, string) (bool, error)
	erase    eraseFunc
	onBatch  func(*rigBatch)
}

func riggedInboxHarness(variant func(*inboxRig)) InboxHarness[*memory.Tx] {
	return InboxHarness[*memory.Tx]{New: func(tb testing.TB, opts InboxOptions) InboxFixture[*memory.Tx] {
		outbox, err := memory.New(memory.Config{})
		require.NoError(tb, err)
		var first *inboxRig
		return InboxFixture[*memory.Tx]{
			Outbox: outbox,
			NewInbox: func(string) InboxStore[*memory.Tx] {
				r := &inboxRig{config: memory.InboxConfig{Retention: opts.Retention, Outbox: outbox}, onBatch: func(*rigBatch) {}}
				if first == nil {
					first = r
				}
				r.first = first
				r.reconfigure(func(*memory.InboxConfig) {})
				variant(r)
				return r
			},
			Transact: func(ctx context.Context, work func(context.Context, *memory.Tx) error) error {
				return transactIn(outbox.Begin(), func(tx *memory.Tx) error { return work(ctx, tx) })
			},
		}
	}}
}

func transactIn(tx *memory.Tx, work func(*memory.Tx) error) error {
	defer func() { _ = tx.Rollback() }()
	if err := work(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func (r *inboxRig) reconfigure(change func(*memory.InboxConfig)) {
	change(&r.config)
	r.Inbox, _ = memory.NewInbox(r.config)
	r.receive, r.publish, r.markSeen, r.erase = r.Inbox.Receive, r.publishInner, r.Inbox.MarkSeen, r.Inbox.Erase
}

func (r *inboxRig) publishInner(ctx context.Context, h memoryHandler, msg claimed) error {
	return r.Inbox.Handler(h).Publish(ctx, msg)
}

// markAlone marks the message, with none of a handler's writes.
func (r *inboxRig) markAlone(ctx context.Context, msg claimed) error {
	return r.publishInner(ctx, func(context.Context, *memory.Tx, claimed) error { return nil }, msg)
}

// handleAlone commits the handler's writes, with no mark.
func (r *inboxRig) handleAlone(ctx context.Context, h memoryHandler, msg claimed) error {
	return transactIn(r.Begin(), func(tx *memory.Tx) error { return h(ctx, tx, msg) })
}

func (r *inboxRig) Receive(ctx context.Context, msgs ...evtoutbox.Message) (arrivals, error) {
	return r.receive(ctx, msgs...)
}

func (r *inboxRig) MarkSeen(ctx context.Context, tx *memory.Tx, id string) (bool, error) {
	return r.markSeen(ctx, tx, id)
}

func (r *inboxRig) Erase(ctx context.Context, listed ...evtoutbox.Record) (records, error) {
	return r.erase(ctx, listed...)
}

func (r *inboxRig) Handler(h memoryHandler) evtoutbox.Transport {
	return evtoutbox.TransportFunc(func(ctx context.Context, msg claimed) error { return r.publish(ctx, h, msg) })
}

func (r *inboxRig) Claim(ctx context.Context, req claimRequest) (evtoutbox.Batch, error) {
	inner, err := r.Inbox.Claim(ctx, req)
	if err != nil {
		return nil, err
	}
	b := newRigBatch(inner, req)
	r.onBatch(b)
	return b, nil
}
