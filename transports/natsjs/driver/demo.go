package driver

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

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/natsjs"
)

type streams struct{ js jetstream.JetStream }

func (s streams) Create(ctx context.Context, name string, maxMessageBytes int) error {
	if _, err := s.js.AccountInfo(ctx); err != nil {
		return fmt.Errorf("%w; the demo needs JetStream (nats-server -js) and a user who may create a stream", err)
	}
	_, err := s.js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Subjects: []string{name + ".>"}, MaxMsgSize: int32(maxMessageBytes), MaxBytes: 1 << 20})
	return err
}

func (s streams) Delete(ctx context.Context, name string) error {
	if err := s.js.DeleteStream(ctx, name); !errors.Is(err, jetstream.ErrStreamNotFound) {
		return err
	}
	return nil
}

func (s streams) IDs(ctx context.Context, name string) (ids []string, err error) {
	stream, err := s.js.Stream(ctx, name)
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

func embed(dir string) (_ *driverkit.Embedded, err error) {
	broker := &embeddedServer{dir: dir}
	defer func() {
		if err != nil {
			broker.stop()
		}
	}()
	if err := broker.start(); err != nil {
		return nil, err
	}
	conn, err := nats.Connect("", nats.InProcessServer(broker), nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})) // The default prints the outage's errors.
	if err != nil {
		return nil, err
	}
	transport, err := transportOn(conn, natsjs.Config{})
	if err != nil {
		return nil, err
	}
	transport.Name, transport.Close = "NATS JetStream", func() {
		conn.Close()
		broker.stop()
	}
	return &driverkit.Embedded{Transport: *transport, Stop: broker.stop, Start: broker.start}, nil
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
	if !started.ReadyForConnections(20 * time.Second) {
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
