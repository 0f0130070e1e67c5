package kafka

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// A franz-go client's options cannot be changed, and it never recovers from some errors. So the
// transport and the receiver make their own clients. They copy only the options listed here and
// in producer.go and consumer.go, so that no other option can make delivery unsafe.

// metadataEvery is how soon a new partition, or a topic that a pattern matches, is seen.
// Relays that know different numbers of partitions send one key to two of them.
const metadataEvery = 10 * time.Second

const nilClient = "the client is nil; pass one from kafka.Connect"

var errClosed = evtoutbox.ClientUnusable(fmt.Errorf("%w; keep it open for as long as it is used, or pass a new one", kgo.ErrClientClosed))

func isClosed(client *kgo.Client) bool { return client.Context().Err() != nil }

// ownClient returns a client that connects as the given one does. Once its context
// ends, all its requests fail and Close does not wait.
func ownClient(ctx context.Context, given *kgo.Client, options ...kgo.Opt) (*kgo.Client, error) {
	software := given.OptValues(kgo.SoftwareNameAndVersion)
	overhead := max(valueOf[time.Duration](given, kgo.RequestTimeoutOverhead), longestGrace)
	connSet := newConnSet(ctx, valueOf[dialFunc](given, kgo.Dialer), overhead)
	options = append(options,
		kgo.WithContext(ctx),
		kgo.Dialer(connSet.dial), // The given dialer includes TLS.
		kgo.RequestTimeoutOverhead(overhead),
		kgo.SeedBrokers(valueOf[[]string](given, kgo.SeedBrokers)...),
		kgo.SoftwareNameAndVersion(software[0].(string), software[1].(string)),
		copyOption(given, kgo.ClientID), copyOption(given, kgo.Rack), copyOption(given, kgo.OnRebootstrapRequired),
		copyOption(given, kgo.MinVersions), copyOption(given, kgo.MaxVersions), copyOption(given, kgo.ConnIdleTimeout),
		copyOption(given, kgo.BrokerMaxReadBytes), copyOption(given, kgo.BrokerMaxWriteBytes),
		kgo.FetchMaxBytes(valueOf[int32](given, kgo.FetchMaxBytes)), // It is checked against BrokerMaxReadBytes.
		copyOption(given, kgo.ProducerBatchMaxBytesFn),              // And this against BrokerMaxWriteBytes.
		kgo.WithHooks(sharedHooks(given)...),
	)
	options = append(options, flagsOf(given, kgo.AllowAutoTopicCreation, kgo.DisableClientMetrics, kgo.AlwaysRetryEOF)...)
	if logger := valueOf[kgo.Logger](given, kgo.WithLogger); logger != nil {
		options = append(options, kgo.WithLogger(logger))
	}
	for _, mechanism := range valueOf[[]sasl.Mechanism](given, kgo.SASL) {
		options = append(options, kgo.SASL(struct{ sasl.Mechanism }{mechanism})) // This hides any Close method, which the given client calls.
	}
	client, err := kgo.NewClient(append(options, quickRetries()...)...)
	if err != nil {
		return nil, evtoutbox.BadSetup(err, "the client's options cannot be copied")
	}
	return client, nil
}

// quickRetries shortens franz-go's retry backoff and metadata age, which are up to five seconds
// each.
func quickRetries() []kgo.Opt {
	const first, longest = 100 * time.Millisecond, 500 * time.Millisecond
	return []kgo.Opt{
		kgo.RetryBackoffFn(func(failures int) time.Duration { return min(time.Duration(failures)*first, longest) }),
		kgo.MetadataMinAge(longest),
	}
}

func valueOf[T any](client *kgo.Client, option any) T {
	value, _ := client.OptValue(option).(T)
	return value
}

// copyOption returns the option with the value that the client has for it.
func copyOption[T any, O kgo.Opt](client *kgo.Client, option func(T) O) kgo.Opt {
	return option(client.OptValue(option).(T))
}

// flagsOf returns those of the options that the client has.
func flagsOf[O kgo.Opt](client *kgo.Client, options ...func() O) (set []kgo.Opt) {
	for _, option := range options {
		if valueOf[bool](client, option) {
			set = append(set, option())
		}
	}
	return set
}

// sharedHooks leaves out the hooks on a client's start and end. Metrics plug-ins
// register and unregister themselves there, and must do so only once.
func sharedHooks(given *kgo.Client) (hooks []kgo.Hook) {
	for _, hook := range valueOf[[]kgo.Hook](given, kgo.WithHooks) {
		hooks = slices.Concat(hooks,
			narrowHook(hook, func(h kgo.HookBrokerConnect) kgo.Hook { return struct{ kgo.HookBrokerConnect }{h} }),
			narrowHook(hook, func(h kgo.HookBrokerDisconnect) kgo.Hook { return struct{ kgo.HookBrokerDisconnect }{h} }),
			narrowHook(hook, func(h kgo.HookBrokerWrite) kgo.Hook { return struct{ kgo.HookBrokerWrite }{h} }),
			narrowHook(hook, func(h kgo.HookBrokerRead) kgo.Hook { return struct{ kgo.HookBrokerRead }{h} }),
			narrowHook(hook, func(h kgo.HookBrokerE2E) kgo.Hook { return struct{ kgo.HookBrokerE2E }{h} }),
			narrowHook(hook, func(h kgo.HookBrokerThrottle) kgo.Hook { return struct{ kgo.HookBrokerThrottle }{h} }),
			narrowHook(hook, func(h kgo.HookGroupManageError) kgo.Hook { return struct{ kgo.HookGroupManageError }{h} }),
			narrowHook(hook, func(h kgo.HookProduceBatchWritten) kgo.Hook { return struct{ kgo.HookProduceBatchWritten }{h} }),
			narrowHook(hook, func(h kgo.HookProduceRecordBuffered) kgo.Hook { return struct{ kgo.HookProduceRecordBuffered }{h} }),
			narrowHook(hook, func(h kgo.HookProduceRecordPartitioned) kgo.Hook {
				return struct {
					kgo.HookProduceRecordPartitioned
				}{h}
			}),
			narrowHook(hook, func(h kgo.HookProduceRecordUnbuffered) kgo.Hook {
				return struct {
					kgo.HookProduceRecordUnbuffered
				}{h}
			}),
			narrowHook(hook, func(h kgo.HookFetchBatchRead) kgo.Hook { return struct{ kgo.HookFetchBatchRead }{h} }),
			narrowHook(hook, func(h kgo.HookFetchRecordBuffered) kgo.Hook { return struct{ kgo.HookFetchRecordBuffered }{h} }),
			narrowHook(hook, func(h kgo.HookFetchRecordUnbuffered) kgo.Hook { return struct{ kgo.HookFetchRecordUnbuffered }{h} }),
			narrowHook(hook, func(h kgo.HookPollStart) kgo.Hook { return struct{ kgo.HookPollStart }{h} }),
		)
	}
	return hooks
}

func narrowHook[H any](hook kgo.Hook, narrow func(H) kgo.Hook) []kgo.Hook {
	if h, ok := hook.(H); ok {
		return []kgo.Hook{narrow(h)}
	}
	return nil
}
