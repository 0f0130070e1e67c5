package receiverkit_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
	"github.com/evtoutbox/outbox/stores/memory"
)

var (
	errDown    = errors.New("the server is down")
	errNoTable = fmt.Errorf("%w: no table", evtoutbox.ErrSetup)
)

// A testInbox is a memory inbox that asks before whether to let each call through.
type testInbox struct {
	inner    *memory.Inbox
	before   func(context.Context, []evtoutbox.Message) error
	checkErr error

	mu  sync.Mutex
	ids []string
}

func newInbox(t *testing.T, before func(context.Context, []evtoutbox.Message) error) *testInbox {
	inner, err := memory.NewInbox(memory.InboxConfig{})
	require.NoError(t, err)
	return &testInbox{inner: inner, before: before}
}

func (in *testInbox) Check(context.Context) error { return in.checkErr }

func (in *testInbox) Receive(ctx context.Context, msgs ...evtoutbox.Message) ([]evtoutbox.Arrival, error) {
	if in.before != nil {
		if err := in.before(ctx, msgs); err != nil {
			return nil, err
		}
	}
	in.mu.Lock()
	defer in.mu.Unlock()
	arrivals, err := in.inner.Receive(ctx, msgs...)
	for _, arrival := range arrivals {
		if !slices.Contains(in.ids, arrival.ID) {
			in.ids = append(in.ids, arrival.ID)
		}
	}
	return arrivals, err
}

// stored returns the IDs in the order of their first arrival.
func (in *testInbox) stored() []string {
	in.mu.Lock()
	defer in.mu.Unlock()
	return slices.Clone(in.ids)
}

func newReceiver(t *testing.T, inbox evtoutbox.Inbox) *receiverkit.Receiver {
	receiver, err := receiverkit.New("test", inbox, receiverkit.Config{BatchSize: 3, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	return receiver
}

// once has Run make one call of receive, and returns that call's error.
func once(ctx context.Context, receiver *receiverkit.Receiver, receive func(context.Context, *receiverkit.Session) error) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	err := errors.New("receive was not called")
	runErr := receiver.Run(ctx, func(ctx context.Context, s *receiverkit.Session) error {
		defer stop()
		err = receive(ctx, s)
		return nil
	})
	if runErr != nil {
		return runErr
	}
	return err
}

func messages(ids ...string) (msgs []evtoutbox.Message) {
	for _, id := range ids {
		msgs = append(msgs, evtoutbox.Message{ID: id, Topic: "orders"})
	}
	return msgs
}

func ids(msgs []evtoutbox.Message) (ids []string) {
	for _, msg := range msgs {
		ids = append(ids, msg.ID)
	}
	return ids
}
