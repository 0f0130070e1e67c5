package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

// streamMessageLimit is low, so that a modest message is really refused.
const streamMessageLimit = 4 << 10

// broker is a JetStream server that can be made unreachable.
type broker struct {
	description string
	embedded    bool
	conn        *nats.Conn
	transport   evtoutbox.Transport

	// takeDown returns the words for what it did.
	takeDown func() string
	bringUp  func() error
}

// embeddedServer runs in this process and opens no port.
type embeddedServer struct {
	dir     string
	current atomic.Pointer[server.Server]
}

func (e *embeddedServer) start() error {
	started, err := server.NewServer(&server.Options{DontListen: true, JetStream: true, StoreDir: e.dir, NoLog: true, NoSigs: true})
	if err != nil {
		return err
	}
	started.Start()
	e.current.Store(started)
	if !started.ReadyForConnections(choreTimeout) {
		return errors.New("the embedded NATS server did not start")
	}
	return nil
}

func (e *embeddedServer) stop() {
	if running := e.current.Swap(nil); running != nil {
		running.Shutdown()
		running.WaitForShutdown()
	}
}

// InProcessConn is how the client connects, and reconnects.
func (e *embeddedServer) InProcessConn() (net.Conn, error) {
	running := e.current.Load()
	if running == nil {
		return nil, errors.New("the server is shut down")
	}
	return running.InProcessConn()
}

func embeddedBroker(undo *undoList, dir string) (_ *broker, err error) {
	embedded := &embeddedServer{dir: dir}
	undo.addClose(embedded.stop)
	if err := embedded.start(); err != nil {
		return nil, err
	}
	b := &broker{description: "NATS JetStream, embedded in this process", embedded: true, bringUp: embedded.start}
	b.takeDown = func() string {
		embedded.stop()
		return "shut down"
	}
	b.conn, err = nats.Connect("", nats.InProcessServer(embedded), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})) // The default prints the outage's errors.
	if err != nil {
		return nil, err
	}
	undo.addClose(b.conn.Close)
	b.transport, err = natsjs.New(b.conn, natsjs.Config{})
	return b, err
}

// usersBroker is never stopped: an outage only keeps the relay from it.
func usersBroker(ctx context.Context, undo *undoList, cfg Config) (*broker, error) {
	transport, err := cfg.Connector.OpenTransport(cfg.Transport, "nats")
	if err != nil {
		return nil, err
	}
	undo.addClose(transport.Close)
	if err := transport.Check(ctx); err != nil {
		return nil, fmt.Errorf("reach %s: %w", transport.Name, err)
	}
	var down atomic.Bool
	return &broker{
		description: transport.Name,
		conn:        transport.NATS,
		transport: evtoutbox.TransportFunc(func(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
			if down.Load() {
				return evtoutbox.Unavailable(errors.New("simulated outage"))
			}
			return transport.Publish(ctx, msg)
		}),
		takeDown: func() string {
			down.Store(true)
			return "cut off from the relay (simulated: your server is not touched)"
		},
		bringUp: func() error {
			down.Store(false)
			return nil
		},
	}, nil
}

func (b *broker) createStream(ctx context.Context, undo *undoList, name string) error {
	js, err := jetstream.New(b.conn)
	if err != nil {
		return err
	}
	if _, err := js.AccountInfo(ctx); err != nil {
		return fmt.Errorf("%w; the demo needs JetStream (nats-server -js) and a user who may create a stream", err)
	}
	undo.add(func(ctx context.Context) error {
		if b.embedded {
			return nil // Its files go with the temporary directory.
		}
		if err := js.DeleteStream(ctx, name); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		return nil
	})
	return chore(ctx, func(ctx context.Context) error {
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{
			Name: name, Subjects: []string{name + ".>"}, MaxMsgSize: streamMessageLimit, MaxBytes: 1 << 20,
		})
		if err != nil {
			return fmt.Errorf("create the stream %s: %w", name, err)
		}
		return nil
	})
}

// readStream returns the IDs of the stream's messages, in its order.
func (b *broker) readStream(ctx context.Context, name string) (ids []string, err error) {
	js, err := jetstream.New(b.conn)
	if err != nil {
		return nil, err
	}
	stream, err := js.Stream(ctx, name)
	if err != nil {
		return nil, err
	}
	for seq := range stream.CachedInfo().State.LastSeq {
		msg, err := stream.GetMsg(ctx, seq+1)
		if err != nil {
			return nil, err
		}
		ids = append(ids, msg.Header.Get(evtoutbox.HeaderID))
	}
	return ids, nil
}
