package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	maxWriters = 8

	// fullBatch is small enough to keep a few pipelines going, so that the server never waits
	// for the next.
	fullBatch = 500

	// maxBatchBytes is under the lowest size limit that a server can have. Redis closes the
	// connection on a command over its limit, so a larger message is sent alone.
	maxBatchBytes = 1000 << 10

	// confirmTimeout ends the wait for a disk or a replica, so that the error can say which was
	// missing.
	confirmTimeout = 15 * time.Second
)

// A publish is one call of Publish.
type publish struct {
	ctx  context.Context
	msg  evtoutbox.ClaimedMessage
	size int

	// Its batch sets at most one of these.
	cmd    *goredis.StringCmd
	unsent error
}

// outcome prefers the publish's own error to that of its batch.
func (p *publish) outcome(batchErr error) error {
	if p.cmd == nil {
		return cmp.Or(p.unsent, batchErr)
	}
	if err := p.cmd.Err(); err != nil && (batchErr == nil || isReply(err)) {
		return explainStream(err)
	}
	return batchErr
}

// A batch is the publishes that share a pipeline. It takes more until its turn comes.
type batch struct {
	publishes []*publish
	bytes     int
	waiting   int
	cancel    context.CancelFunc
	enough    chan struct{} // Is signalled when there is no need to gather more.

	reading sync.RWMutex // Is held while the callers' messages are read.

	done chan struct{}
	err  error
}

func (t *Transport) join(p *publish) *batch {
	t.mu.Lock()
	defer t.mu.Unlock()
	b := t.open
	if b != nil && b.bytes+p.size > maxBatchBytes {
		signal(b.enough)
		b = nil
	}
	if b == nil {
		ctx, cancel := context.WithCancel(t.life)
		b = &batch{cancel: cancel, enough: make(chan struct{}, 1), done: make(chan struct{})}
		t.open = b
		go func() {
			defer cancel()
			b.err = t.send(ctx, b)
			t.seal(b)
			close(b.done)
		}()
	}
	b.publishes, b.bytes, b.waiting = append(b.publishes, p), b.bytes+p.size, b.waiting+1
	if len(b.publishes) == fullBatch {
		signal(b.enough)
	}
	return b
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// leave removes a publish whose context has ended, and cancels the batch if no other is
// waiting. Once it returns, the batch no longer reads that publish's headers.
func (t *Transport) leave(b *batch) {
	b.reading.RLock()
	defer b.reading.RUnlock()
	t.mu.Lock()
	defer t.mu.Unlock()
	if b.waiting--; b.waiting == 0 {
		b.cancel()
		if t.open == b {
			t.open = nil
		}
	}
}

func (t *Transport) seal(b *batch) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == b {
		t.open = nil
	}
}

// awaitTurn waits until the batch may be sent, which is at once if nothing else is being sent.
// Otherwise the batch collects publishes until the others finish, it is full, or a timer ends.
// The timer doubles with each connection in use, to spread the connections over the second for
// which appendfsync everysec blocks them.
func (t *Transport) awaitTurn(ctx context.Context, b *batch) error {
	if busy := len(t.sending); busy > 0 {
		gather := time.NewTimer(time.Millisecond << busy)
		defer gather.Stop()
		select {
		case <-gather.C:
		case <-t.drained:
		case <-b.enough:
		}
	}
	select {
	case t.sending <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	select {
	case <-t.drained: // Discard a stale signal.
	default:
	}
	return nil
}

func (t *Transport) endTurn() {
	if <-t.sending; len(t.sending) == 0 {
		signal(t.drained)
	}
}

func (t *Transport) send(ctx context.Context, b *batch) error {
	if err := t.awaitTurn(ctx, b); err != nil {
		return err
	}
	defer t.endTurn()
	w, err := t.takeWriter(ctx)
	if err != nil {
		return err
	}
	t.seal(b)
	cmds := t.commands(b, w.sizeLimit)
	if b.bytes > maxBatchBytes && len(cmds) == 1 {
		// A refusal would be lost among the errors of the commands after it.
		err, cmds = cmp.Or(t.dialer.run(ctx, w.link, cmds...), cmds[0].Err()), nil
	}
	if err == nil {
		err = t.confirm(ctx, w, cmds)
	}
	t.putWriter(w, err)
	return err
}

// commands are made here and not in Publish, where each caller's stack would have to grow.
func (t *Transport) commands(b *batch, sizeLimit int) []goredis.Cmder {
	b.reading.Lock()
	defer b.reading.Unlock()
	cmds := make([]goredis.Cmder, 0, len(b.publishes)+2)
	for _, p := range b.publishes {
		if p.unsent = p.ctx.Err(); p.unsent != nil {
			continue
		}
		if sizeLimit > 0 && p.size > sizeLimit {
			p.unsent = fmt.Errorf("%w: it has %d bytes, and the limit is %d", errTooLarge, p.size, sizeLimit)
			continue
		}
		p.cmd = goredis.NewStringCmd(p.ctx, addCommand(t.cfg.StreamPrefix+p.msg.Topic, t.cfg.MaxLen, p.msg)...)
		cmds = append(cmds, p.cmd)
	}
	return cmds
}

// confirm sends the commands, and returns once all of the connection's writes are durable.
func (t *Transport) confirm(ctx context.Context, w *writer, cmds []goredis.Cmder) error {
	for began := time.Now(); ; cmds = nil {
		disk := goredis.NewIntSliceCmd(ctx, "waitaof", 1, 0, blockFor.Milliseconds())
		replicas := goredis.NewIntCmd(ctx, "wait", w.replicas, blockFor.Milliseconds())
		if w.replicas > 0 {
			cmds = append(cmds, replicas)
		}
		if !t.cfg.AllowUnsynced {
			cmds = append(cmds, disk)
		}
		err := cmp.Or(t.dialer.run(ctx, w.link, cmds...), explainDisk(disk.Err()), replicas.Err())
		switch {
		case err != nil:
			return err
		case int(replicas.Val()) < w.replicas:
			err = errFewReplicas(int(replicas.Val()), w.replicas, "have the entry")
		case !t.cfg.AllowUnsynced && (len(disk.Val()) == 0 || disk.Val()[0] < 1):
			err = errors.New("the server has not synced its append-only file; check its disk, and that appendfsync is not no")
		default:
			return nil
		}
		if time.Since(began) > confirmTimeout {
			return err
		}
		// Waiting again adds no duplicate, as a retry would. But first check that the wait can
		// still succeed.
		if err := t.inspect(ctx, w); err != nil {
			return err
		}
	}
}
