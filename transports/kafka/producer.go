package kafka

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"golang.org/x/sync/semaphore"
)

const (
	// replicateTimeout is how long a broker waits for its followers before it says so.
	// The client then asks again, and the broker drops the copy.
	replicateTimeout = 1500 * time.Millisecond

	// retireTimeout is how long a replaced client has to finish its other topics' records.
	retireTimeout = 5 * time.Second

	// bufferedRecords is twice the declared limit, since a record that was sent stays in the
	// buffer until it is answered, even after its publish has ended.
	bufferedRecords = 2 * maxConcurrency
	maxConcurrency  = 25_000
)

// A producer is a client of the transport's own. franz-go's defaults make it wait for
// all in-sync replicas.
type producer struct {
	client       *kgo.Client
	close        func()
	gates        sync.Map // From topic to *semaphore.Weighted.
	flushPending atomic.Bool
}

func newProducer(given *kgo.Client) (*producer, error) {
	timeout := kgo.Opt(kgo.ProduceRequestTimeout(replicateTimeout))
	if valueOf[bool](given, kgo.DisableIdempotentWrite) {
		timeout = copyOption(given, kgo.ProduceRequestTimeout) // Each repeat would be stored.
	}
	options := append(flagsOf(given, kgo.DisableIdempotentWrite, kgo.RackAwarePartitioning), timeout,
		kgo.MaxBufferedRecords(bufferedRecords),
		kgo.RecordPartitioner(pinning{valueOf[kgo.Partitioner](given, kgo.RecordPartitioner)}), copyOption(given, kgo.ProducerOnDataLossDetected),
		kgo.MetadataMaxAge(min(max(valueOf[time.Duration](given, kgo.MetadataMaxAge), time.Second), metadataEvery)),
		kgo.ProducerBatchCompression(valueOf[[]kgo.CompressionCodec](given, kgo.ProducerBatchCompression)...),
		kgo.WithCompressor(valueOf[kgo.Compressor](given, kgo.WithCompressor)))

	ctx, cancel := context.WithCancel(given.Context())
	client, err := ownClient(ctx, given, options...)
	if err != nil {
		cancel()
		return nil, err
	}
	context.AfterFunc(ctx, client.Close)
	return &producer{client: client, close: cancel}, nil
}

// isStuckOn reports whether the client will return this error for ever. It never produces to a
// topic that was deleted and created again, and never asks again for a producer ID that was
// refused.
//
// Purging the topic from the client is not enough: it would number its records from zero again
// under the same producer ID, and a broker could drop them as duplicates.
func (p *producer) isStuckOn(ctx context.Context, err error) bool {
	if errors.Is(err, kerr.UnknownTopicID) {
		return true
	}
	if refusal, ok := errors.AsType[*kerr.Error](err); !ok || refusal.Retriable {
		return false
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second) // A cached refusal returns at once.
	defer cancel()
	_, _, idErr := p.client.ProducerID(ctx)
	return errors.Is(err, idErr)
}

func (p *producer) retire() {
	ctx, cancel := context.WithTimeout(p.client.Context(), retireTimeout)
	defer cancel()
	_ = p.client.Flush(ctx) // What is left goes again, through the next producer.
	p.close()
}

func (p *producer) gate(topic string) *semaphore.Weighted {
	gate, ok := p.gates.Load(topic)
	if !ok {
		gate, _ = p.gates.LoadOrStore(topic, semaphore.NewWeighted(alone))
	}
	return gate.(*semaphore.Weighted)
}

// flushSoon sends buffered records without waiting for the client's linger, once for each
// burst. A key's next message waits for this one, so the default 10 ms would limit every key to
// 100 messages a second.
func (p *producer) flushSoon() {
	if !p.flushPending.CompareAndSwap(false, true) {
		return
	}
	go func() {
		runtime.Gosched() // Publishers that are ready to run join the batch.
		p.flushPending.Store(false)
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		_ = p.client.Flush(ended) // It starts the sends, and does not wait for them.
	}()
}
