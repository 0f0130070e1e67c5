package conformance

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var errTransportTooLarge = errors.New("too large")

// transportBroker is a de-duplicating broker in memory, with a sound transport.
type transportBroker struct {
	down, hung, holding atomic.Bool
	unanswered          atomic.Int32

	mu   sync.Mutex
	held []WireMessage
	seen map[string]bool
}

func (b *transportBroker) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	return b.send(ctx, msg, WireMessage{Headers: msg.WireHeaders(), Body: bytes.Clone(msg.Payload)})
}

func (b *transportBroker) send(ctx context.Context, msg evtoutbox.ClaimedMessage, wire WireMessage) error {
	if b.holding.Load() {
		for b.unanswered.Add(1); b.holding.Load(); {
			time.Sleep(transportPoll)
		}
	}
	if b.hung.Load() {
		<-ctx.Done()
	}
	switch {
	case ctx.Err() != nil:
		return evtoutbox.Unavailable(ctx.Err())
	case b.down.Load():
		return evtoutbox.Unavailable(errors.New("connection refused"))
	case msg.Topic != "orders":
		return evtoutbox.Unavailable(errors.New("no such queue"))
	case len(msg.Payload) > 1<<20:
		return evtoutbox.Permanent(errTransportTooLarge)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.seen[msg.DeduplicationID()] {
		b.seen[msg.DeduplicationID()] = true
		b.held = append(b.held, wire)
	}
	return nil
}

func newTransportBroker() (*transportBroker, TransportHarness) {
	b := &transportBroker{seen: map[string]bool{}}
	toggle := func(state *atomic.Bool) func() func() {
		return func() func() {
			state.Store(true)
			return func() { state.Store(false) }
		}
	}
	return b, TransportHarness{
		Transport: b, Topic: "orders", UnroutedTopic: "nowhere",
		Received: func(context.Context) ([]WireMessage, error) {
			b.mu.Lock()
			defer b.mu.Unlock()
			return slices.Clone(b.held), nil
		},
		Stop: toggle(&b.down),
		Hang: toggle(&b.hung),
		Hold: func() (func() int, func()) {
			return func() int { return int(b.unanswered.Load()) }, toggle(&b.holding)()
		},
		Spoil: func(msg *evtoutbox.Message) { msg.Payload = make([]byte, 2<<20) },
	}
}

func TestTransportConformancePassesASoundTransport(t *testing.T) {
	t.Parallel()
	_, harness := newTransportBroker()
	RunTransportConformance(t, harness)

	t.Run("that declares a limit", func(t *testing.T) {
		broker, harness := newTransportBroker()
		harness.Transport = transportPooling(8, 8)(broker)
		require.NoError(t, transportTrial{harness, t.Context(), transportPatience}.limit())
	})
}

// A transportFault makes a broken transport for the broker.
type transportFault func(*transportBroker) evtoutbox.Transport

func transportAround(publish func(context.Context, *transportBroker, evtoutbox.ClaimedMessage) error) transportFault {
	return func(b *transportBroker) evtoutbox.Transport {
		return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error { return publish(ctx, b, msg) })
	}
}

func transportDamaging(damage func(*WireMessage)) transportFault {
	return transportAround(func(ctx context.Context, b *transportBroker, msg evtoutbox.ClaimedMessage) error {
		wire := WireMessage{Headers: msg.WireHeaders(), Body: msg.Payload}
		damage(&wire)
		return b.send(ctx, msg, wire)
	})
}

func transportMisreporting(text string, report func(error) error) transportFault {
	return transportAround(func(ctx context.Context, b *transportBroker, msg evtoutbox.ClaimedMessage) error {
		err := b.Publish(ctx, msg)
		if err != nil && strings.Contains(err.Error(), text) {
			return report(errors.Unwrap(err))
		}
		return err
	})
}

// transportStickingOn goes on returning the first error that contains the text.
func transportStickingOn(text string) transportFault {
	return func(b *transportBroker) evtoutbox.Transport {
		var stuck atomic.Pointer[error]
		return evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
			if err := stuck.Load(); err != nil {
				return *err
			}
			err := b.Publish(ctx, msg)
			if err != nil && strings.Contains(err.Error(), text) {
				stuck.Store(&err)
			}
			return err
		})
	}
}

type transportHastyChecker struct{ *transportBroker }

func (c transportHastyChecker) Check(context.Context) error {
	if c.down.Load() {
		return evtoutbox.ErrSetup
	}
	return nil
}

// transportPool queues what is over its size, whatever limit it declares.
type transportPool struct {
	*transportBroker
	slots    chan struct{}
	declared int
}

func transportPooling(size, declared int) transportFault {
	return func(b *transportBroker) evtoutbox.Transport {
		return transportPool{b, make(chan struct{}, size), declared}
	}
}

func (p transportPool) MaxConcurrency() int { return p.declared }

func (p transportPool) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	p.slots <- struct{}{}
	defer func() { <-p.slots }()
	return p.transportBroker.Publish(ctx, msg)
}

func TestTransportConformanceCatchesBrokenTransports(t *testing.T) {
	t.Parallel()
	type claimed = evtoutbox.ClaimedMessage
	plain, success := func(err error) error { return err }, func(error) error { return nil }

	for name, broken := range map[string]struct {
		caughtBy, saying string
		fault            transportFault
	}{
		"treats the payload as text": {"faithful/payload", "a body of 256 bytes", transportDamaging(func(w *WireMessage) {
			w.Body = bytes.ToValidUTF8(w.Body, []byte("?"))
		})},
		"drops empty headers": {"faithful/headers", "no such header", transportDamaging(func(w *WireMessage) {
			maps.DeleteFunc(w.Headers, func(_, value string) bool { return value == "" })
		})},
		"sends an empty key": {"faithful/headers", "there is no key", transportDamaging(func(w *WireMessage) {
			w.Headers[evtoutbox.HeaderKey] += ""
		})},
		"adds to the message's own headers": {"faithful/message_untouched", "Trace", transportAround(func(ctx context.Context, b *transportBroker, msg claimed) error {
			msg.Headers["Trace"] = "1"
			return b.Publish(ctx, msg)
		})},
		"de-duplicates replays": {"faithful/replay", "DeduplicationID", transportAround(func(ctx context.Context, b *transportBroker, msg claimed) error {
			msg.Replays = 0
			return b.Publish(ctx, msg)
		})},
		"shares one buffer": {"ordered/concurrent_keys", "a body of", func(b *transportBroker) evtoutbox.Transport {
			var mu sync.Mutex
			buffer := make([]byte, 0, 1024)
			return transportDamaging(func(w *WireMessage) {
				mu.Lock()
				defer mu.Unlock()
				w.Body = append(buffer, w.Body...)
			})(b)
		}},
		"lets a message overtake": {"ordered/concurrent_keys", "on one key", transportAround(func(ctx context.Context, b *transportBroker, msg claimed) error {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.held = slices.Insert(b.held, 0, WireMessage{Headers: msg.WireHeaders(), Body: msg.Payload})
			return ctx.Err()
		})},
		"does not wait for the ack": {"classified/nil_means_stored", "none", transportAround(func(ctx context.Context, b *transportBroker, msg claimed) error {
			time.AfterFunc(time.Minute, func() { _ = b.Publish(context.WithoutCancel(ctx), msg) })
			return nil
		})},
		"queues and declares nothing": {"independent/limit", "200 messages at once", transportPooling(8, 0)},
		"queues within its limit":     {"independent/limit", "9 messages at once", transportPooling(8, 9)},
		"ignores the context": {"outage/hang", "no return", transportAround(func(ctx context.Context, b *transportBroker, msg claimed) error {
			for b.hung.Load() {
				time.Sleep(transportPoll)
			}
			return b.Publish(ctx, msg)
		})},
		"heeds only deadlines": {"outage/hang", "then cancelled", transportAround(func(ctx context.Context, b *transportBroker, msg claimed) error {
			for _, ok := ctx.Deadline(); !ok && b.hung.Load(); {
				time.Sleep(transportPoll)
			}
			return b.Publish(ctx, msg)
		})},
		"takes unroutable for delivered": {"classified/unrouted", "seen:     nil", transportMisreporting("no such queue", success)},
		"abandons the unroutable":        {"classified/unrouted", "seen:     a Permanent", transportMisreporting("no such queue", evtoutbox.Permanent)},
		"retries an oversize message":    {"classified/refused", "seen:     a plain", transportMisreporting("too large", plain)},
		"blames batch-mates":             {"classified/refused", "seen:     a Permanent", transportStickingOn("too large")},
		"abandons on cancel":             {"graceful/ended_context", "seen:     a Permanent", transportMisreporting("canceled", evtoutbox.Permanent)},
		"counts a timeout":               {"outage/hang", "seen:     a plain", transportMisreporting("deadline", plain)},
		"counts an outage":               {"outage/restart", "seen:     a plain", transportMisreporting("refused", plain)},
		"buffers while down":             {"outage/restart", "seen:     nil", transportMisreporting("refused", success)},
		"panics while down":              {"outage/restart", "a panic", transportMisreporting("refused", func(err error) error { panic(err) })},
		"never reconnects":               {"outage/restart", "after a restart", transportStickingOn("refused")},
		"calls an outage bad set-up":     {"outage/restart", "no ErrSetup", func(b *transportBroker) evtoutbox.Transport { return transportHastyChecker{b} }},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker, harness := newTransportBroker()
			harness.Transport = broken.fault(broker)
			cases := transportCases()
			c := cases[slices.IndexFunc(cases, func(c transportCase) bool { return c.name == broken.caughtBy })]

			// Only the faults that show by waiting need to run out of patience.
			patience := transportPatience
			if name == "never reconnects" || name == "ignores the context" || name == "heeds only deadlines" || strings.HasPrefix(name, "queues") {
				patience /= 10
			}
			finding := c.check(t.Context(), harness, patience)
			require.ErrorContains(t, finding, c.rule)
			assert.ErrorContains(t, finding, broken.saying)
		})
	}
}

func TestTransportHarnessMustExcuseWhatItLacks(t *testing.T) {
	_, harness := newTransportBroker()
	harness.Hang = nil
	require.ErrorContains(t, harness.validate(), `give the reason in Missing["Hang"]`)

	harness.Missing = map[string]string{"Hang": "a file cannot hang"}
	require.NoError(t, harness.validate())

	for _, field := range []string{"Stop", "Typo"} {
		harness.Missing[field] = "inconvenient"
		require.ErrorContains(t, harness.validate(), `Missing names "`+field)
	}
	require.ErrorContains(t, TransportHarness{}.validate(), "Received are required")
}
