package redis

import (
	"context"
	"fmt"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// NoReplicas is the [Config.Replicas] that waits for none.
const NoReplicas = -1

// Config holds the options of a [Transport]. The zero value is ready to use.
type Config struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// StreamPrefix goes before each topic to make the stream's name.
	StreamPrefix string

	// Replicas is how many replicas must have an entry. The default is all that a failover
	// could promote. With fewer, or [NoReplicas], a failover can lose published messages.
	Replicas int

	// AllowUnsynced counts a message as published before it is on the server's disk, so a
	// crash can lose it. It accepts a server with no append-only file, or no WAITAOF.
	AllowUnsynced bool

	// AllowEviction accepts a server whose maxmemory-policy can delete a stream.
	AllowEviction bool

	// MaxLen trims each stream to about that many entries, read or not. By default
	// nothing is trimmed.
	MaxLen int
}

// Transport publishes to Redis Streams. It is an [evtoutbox.Transport], an
// [evtoutbox.Checker] and an [evtoutbox.Warner].
type Transport struct {
	dialer *Dialer
	cfg    Config
	life   context.Context
	end    context.CancelCauseFunc

	sending chan struct{} // Has an element for each batch that is being sent.
	drained chan struct{} // Is signalled when that becomes empty.
	seen    replicasSeen

	mu   sync.Mutex
	open *batch
	idle []*writer
}

// New returns a transport that connects when it is first used, and again whenever a
// connection is lost or silent. An error wraps [evtoutbox.ErrSetup].
func New(dialer *Dialer, cfg Config) (*Transport, error) {
	switch {
	case dialer == nil:
		return nil, errNoDialer
	case cfg.Replicas < NoReplicas:
		return nil, fmt.Errorf("redis: %w", evtoutbox.BadSetting("Replicas", "is %d; make it a count, or NoReplicas", cfg.Replicas))
	case cfg.MaxLen < 0:
		return nil, fmt.Errorf("redis: %w", evtoutbox.BadSetting("MaxLen", "is negative; leave it zero to trim nothing"))
	}
	t := &Transport{dialer: dialer, cfg: cfg, sending: make(chan struct{}, maxWriters), drained: make(chan struct{}, 1)}
	t.life, t.end = context.WithCancelCause(context.Background())
	return t, nil
}

// Publish adds one entry, and waits until it is on the server's disk and its replicas, or
// for the context to end. Concurrent calls share a pipeline and that wait.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	if t.life.Err() != nil {
		return t.classify(msg.Topic, errClosed)
	}
	p := &publish{ctx: ctx, msg: msg, size: msg.Size()}
	b := t.join(p)
	select {
	case <-b.done:
		return t.classify(msg.Topic, p.outcome(b.err))
	case <-ctx.Done():
		t.leave(b)
		return t.classify(msg.Topic, ctx.Err())
	}
}

// Close closes the connections, and fails publishes that are still waiting.
func (t *Transport) Close() error {
	t.end(errClosed)
	t.closeIdle()
	return nil
}
