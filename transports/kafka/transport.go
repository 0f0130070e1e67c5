package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/kafka/internal/router"
)

// Each topic has a gate, which is a semaphore. A record takes one unit of it, or all of it to
// be sent alone.
const (
	withOthers int64 = 1
	alone      int64 = math.MaxInt32
)

// Transport produces to Kafka. It is an [evtoutbox.Transport], an
// [evtoutbox.Checker], an [evtoutbox.Limiter] and an [evtoutbox.Warner].
type Transport struct {
	given     *kgo.Client
	cfg       Config
	current   atomic.Pointer[producer]
	replacing sync.Mutex
	attempts  sync.Pool
}

// New returns a transport that uses the client's connection settings, and works until the
// client is closed. It refuses a partitioner that would reorder a key, with
// [evtoutbox.ErrSetup].
func New(client *kgo.Client, cfg Config) (*Transport, error) {
	if err := checkSetup(client, cfg); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	first, err := newProducer(client)
	if err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	t := &Transport{given: client, cfg: cfg, attempts: sync.Pool{New: newAttempt}}
	t.current.Store(first)
	return t, nil
}

// MaxConcurrency is 25,000, which is half of the client's buffer.
func (t *Transport) MaxConcurrency() int { return maxConcurrency }

// Publish produces one record and waits for the replicas, or for the context to
// end. A record that was already sent may still be stored after that.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	converted, err := adopted(&msg)
	if err != nil {
		return err
	}
	topic := t.cfg.TopicPrefix + msg.Topic
	if fault := topicFault(topic); fault != "" {
		return evtoutbox.Permanent(fmt.Errorf("kafka: the topic %.300q %s", topic, fault))
	}
	share, replaced := withOthers, false
	for !isClosed(t.given) {
		p := t.current.Load()
		err := t.produce(ctx, p, topic, &msg, converted, share)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, evtoutbox.ErrPermanent):
			return err
		case errors.Is(err, errNoPartition):
			p.client.ForceMetadataRefresh() // It may be new.
			return classify(topic, err)
		case errors.Is(err, kgo.ErrClientClosed):
			// It was replaced, or the caller's client is closed.
		case p.isStuckOn(ctx, err):
			if replaceErr := t.replace(p); replaceErr != nil || replaced {
				return cmp.Or(replaceErr, classifyStuck(topic, err))
			}
			replaced = true
		case share == withOthers && mayBeCausedByOneRecord(err):
			share = alone
		case isBareContextError(err) && ctx.Err() == nil:
			// When one record's context ends, the client fails all that are
			// buffered with it. This one still has time.
		default:
			return classify(topic, err)
		}
	}
	return fmt.Errorf("kafka: %w", errClosed)
}

// replace does nothing if another publish has replaced the producer already.
func (t *Transport) replace(stuck *producer) error {
	t.replacing.Lock()
	defer t.replacing.Unlock()
	if t.current.Load() != stuck {
		return nil
	}
	next, err := newProducer(t.given)
	if err != nil {
		return evtoutbox.ClientUnusable(fmt.Errorf("kafka: %w", err))
	}
	t.current.Store(next)
	go stuck.retire()
	return nil
}

// isBareContextError compares exactly, since a dial that timed out wraps the same error.
func isBareContextError(err error) bool {
	return err == context.Canceled || err == context.DeadlineExceeded //nolint:errorlint // See above.
}

func (t *Transport) produce(ctx context.Context, p *producer, topic string, msg *evtoutbox.ClaimedMessage, converted *router.Record, share int64) error {
	a := t.attempts.Get().(*attempt)
	if converted != nil {
		a.fillAdopted(topic, converted, msg)
	} else if err := a.fill(topic, t.cfg.KeyHeader, msg); err != nil {
		return err
	}
	a.gate, a.share, a.dated = p.gate(topic), share, !a.record.Timestamp.IsZero()
	if err := a.gate.Acquire(ctx, share); err != nil {
		return err
	}
	if a.pinned != nil {
		a.record.Context = context.WithValue(ctx, pinKey{}, a.pinned)
	}
	// ProduceSync would not do: it outlives its context once the batch is sent. Produce
	// would wait for room in the buffer.
	p.client.TryProduce(ctx, &a.record, a.promise)
	p.flushSoon()
	select {
	case err := <-a.outcome:
		if err != nil { // The client may still be writing out a batch that it has failed.
			return a.explain(err)
		}
		a.reset()
		t.attempts.Put(a)
		return nil
	case <-p.client.Context().Done():
		return kgo.ErrClientClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}
