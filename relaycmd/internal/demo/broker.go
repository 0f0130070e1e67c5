package demo

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
)

// streamMessageLimit is low, so that a modest message is really refused.
const streamMessageLimit = 4 << 10

// broker keeps a stream, and can be made unreachable.
type broker struct {
	description string
	transport   evtoutbox.Transport
	streams     driverkit.Streams

	// isUsers says that its stream outlives the demo, unless it is deleted.
	isUsers bool

	// takeDown returns the words for what it did.
	takeDown func() string
	bringUp  func() error
}

func openBroker(ctx context.Context, undo *undoList, cfg Config, dir string) (*broker, error) {
	if cfg.Transport.IsSet() {
		return usersBroker(ctx, undo, cfg)
	}
	drivers := embeddable(cfg.Connector.Drivers)
	if len(drivers) == 0 {
		list := new(listBroker)
		return simulated("a list in memory, since this build has no broker to embed", list, list, "cut off from the relay (simulated)"), nil
	}
	embedded, err := drivers[0].Embed(dir)
	if err != nil {
		return nil, err
	}
	if embedded != nil && embedded.Close != nil {
		undo.addClose(embedded.Close)
	}
	if embedded == nil || embedded.Transport.Transport == nil || embedded.Streams == nil || embedded.Stop == nil || embedded.Start == nil {
		return nil, fmt.Errorf("%w: the broker that the driver for %s embeds needs a Transport, Streams, Stop and Start", errors.ErrUnsupported, drivers[0].Name)
	}
	return &broker{
		description: embedded.Name + ", embedded in this process", transport: embedded.Transport.Transport, streams: embedded.Streams,
		bringUp: embedded.Start,
		takeDown: func() string {
			embedded.Stop()
			return "shut down"
		},
	}, nil
}

// usersBroker is never stopped: an outage only keeps the relay from it.
func usersBroker(ctx context.Context, undo *undoList, cfg Config) (*broker, error) {
	cfg.Connector.Transports = Brokers(cfg.Connector.Drivers)
	transport, err := cfg.Connector.OpenTransport(cfg.Transport)
	if err != nil {
		return nil, err
	}
	undo.addClose(transport.Close)
	if transport.Opened.Streams == nil {
		return nil, fmt.Errorf("%w: %s cannot be read back, since its transport has no Streams", errors.ErrUnsupported, transport.Name)
	}
	if err := transport.Check(ctx); err != nil {
		return nil, fmt.Errorf("reach %s: %w", transport.Name, err)
	}
	b := simulated(transport.Name, transport, transport.Opened.Streams, "cut off from the relay (simulated: your server is not touched)")
	b.isUsers = true
	return b, nil
}

// simulated returns a broker whose outage is only in its transport.
func simulated(description string, transport evtoutbox.Transport, streams driverkit.Streams, whenDown string) *broker {
	var down atomic.Bool
	return &broker{
		description: description, streams: streams,
		transport: evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
			if down.Load() {
				return evtoutbox.Unavailable(errors.New("simulated outage"))
			}
			return transport.Publish(ctx, msg)
		}),
		takeDown: func() string {
			down.Store(true)
			return whenDown
		},
		bringUp: func() error {
			down.Store(false)
			return nil
		},
	}
}

func (b *broker) createStream(ctx context.Context, undo *undoList, name string) error {
	err := uninterrupted(ctx, func(ctx context.Context) error { return b.streams.Create(ctx, name, streamMessageLimit) })
	// A stream may have been made although its answer did not come in time.
	if b.isUsers && (err == nil || errors.Is(err, context.DeadlineExceeded)) {
		undo.add(func(ctx context.Context) error { return b.streams.Delete(ctx, name) })
	}
	if err != nil {
		return fmt.Errorf("create the stream %s: %w", name, err)
	}
	return nil
}

// listBroker has one stream, of IDs.
type listBroker struct {
	mu    sync.Mutex
	limit int
	ids   []string
}

func (l *listBroker) Create(_ context.Context, _ string, maxMessageBytes int) error {
	l.limit = maxMessageBytes
	return nil
}

func (*listBroker) Delete(context.Context, string) error { return nil }

func (l *listBroker) IDs(context.Context, string) ([]string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.ids), nil
}

func (l *listBroker) Publish(_ context.Context, msg evtoutbox.ClaimedMessage) error {
	if msg.Size() > l.limit {
		return evtoutbox.Permanent(fmt.Errorf("the message has %d bytes, and the stream takes %d", msg.Size(), l.limit))
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ids = append(l.ids, msg.ID)
	return nil
}
