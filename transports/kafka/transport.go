package kafka

import (
	"context"
	"fmt"
	"math"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// How much of its topic's gate a record takes while the client holds it.
const (
	withOthers int64 = 1
	alone      int64 = math.MaxInt32
)

// Transport produces to Kafka. It is an [evtoutbox.Transport] and an
// [evtoutbox.Checker].
type Transport struct {
	client   *kgo.Client
	cfg      Config
	gates    sync.Map // From topic to *semaphore.Weighted.
	attempts sync.Pool
	lingers  bool
	hurrying atomic.Bool
}

// New returns a transport on the caller's client. It refuses, with
// [evtoutbox.ErrSetup], a client whose options could lose or reorder messages.
func New(client *kgo.Client, cfg Config) (*Transport, error) {
	if fault := setupFault(client, cfg); fault != "" {
		return nil, fmt.Errorf("kafka: %w: %s", evtoutbox.ErrSetup, fault)
	}
	lingers := client.OptValue(kgo.ProducerLinger) != time.Duration(0)
	return &Transport{client: client, cfg: cfg, attempts: sync.Pool{New: newAttempt}, lingers: lingers}, nil
}

// Publish produces one record and waits for the replicas, or for the context to
// end. A record that was already sent may still be stored after that.
func (t *Transport) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	topic := t.cfg.TopicPrefix + msg.Topic
	if fault := topicFault(topic); fault != "" {
		return evtoutbox.Permanent(fmt.Errorf("kafka: the topic %.300q %s", topic, fault))
	}
	share := withOthers
	for {
		err := t.produce(ctx, topic, &msg, share)
		switch {
		case err == nil:
			return nil
		case share == withOthers && blamesARecord(err):
			share = alone
		case isContextsOwn(err) && ctx.Err() == nil && t.client.Context().Err() == nil:
			// When one record's context ends, the client fails all that are
			// buffered with it. This one still has time.
		default:
			return classify(topic, err)
		}
	}
}

// isContextsOwn compares exactly, since a dial that timed out wraps the same error.
func isContextsOwn(err error) bool {
	return err == context.Canceled || err == context.DeadlineExceeded //nolint:errorlint // See above.
}

func (t *Transport) produce(ctx context.Context, topic string, msg *evtoutbox.ClaimedMessage, share int64) error {
	gate := t.gate(topic)
	if err := gate.Acquire(ctx, share); err != nil {
		return err
	}
	a := t.attempts.Get().(*attempt)
	a.gate, a.share = gate, share
	a.fill(topic, t.cfg.KeyHeader, msg)
	// ProduceSync would not do: it outlives its context once the batch is sent.
	t.client.Produce(ctx, &a.record, a.promise)
	t.hurry()
	select {
	case err := <-a.outcome:
		if err == nil { // The client may still be writing out a batch that it has failed.
			a.reset()
			t.attempts.Put(a)
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (t *Transport) gate(topic string) *semaphore.Weighted {
	gate, ok := t.gates.Load(topic)
	if !ok {
		gate, _ = t.gates.LoadOrStore(topic, semaphore.NewWeighted(alone))
	}
	return gate.(*semaphore.Weighted)
}

// hurry cuts the client's linger short, once for each burst of records. A key's
// next message waits for this one, so the default 10 ms would hold every key to
// 100 messages a second.
func (t *Transport) hurry() {
	if !t.lingers || !t.hurrying.CompareAndSwap(false, true) {
		return
	}
	go func() {
		runtime.Gosched() // Publishers that are ready to run join the batch.
		t.hurrying.Store(false)
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_ = t.client.Flush(ended) // It starts the sends, and does not wait for them.
	}()
}
