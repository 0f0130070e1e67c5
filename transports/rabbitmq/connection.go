package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	dialTimeout  = 30 * time.Second
	closeTimeout = 2 * time.Second
)

// A connection is one dial and what came of it. It is replaced, never reopened.
type connection struct {
	dialed chan struct{} // Closed once amqp or err is set.
	amqp   *amqp.Connection
	err    error

	ended     chan struct{}          // Closed once the dial has failed or the socket is closed.
	blockedBy atomic.Pointer[string] // The broker's reason, during an alarm.
}

// connect dials in the background. The connection lasts until the context ends.
func connect(ctx context.Context, dial DialFunc) *connection {
	c := &connection{dialed: make(chan struct{}), ended: make(chan struct{})}
	go func() {
		defer close(c.ended)
		if c.amqp, c.err = dialChecked(ctx, dial); c.err != nil {
			close(c.dialed)
			return
		}
		defer context.AfterFunc(ctx, func() { _ = c.amqp.CloseDeadline(time.Now().Add(closeTimeout)) })()
		alarms := c.amqp.NotifyBlocked(make(chan amqp.Blocking, 1))
		close(c.dialed)
		for alarm := range alarms {
			if alarm.Active {
				c.blockedBy.Store(&alarm.Reason)
			} else {
				c.blockedBy.Store(nil)
			}
		}
	}()
	return c
}

func dialChecked(ctx context.Context, dial DialFunc) (*amqp.Connection, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := dial(ctx)
	if urlErr, ok := errors.AsType[*url.Error](err); ok && urlErr.Op == "parse" {
		// The parser's own error repeats the URL, password and all.
		return nil, fmt.Errorf("%w: the URL does not parse; percent-encode the user and password", evtoutbox.ErrSetup)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot connect: %w", err)
	case conn == nil:
		return nil, fmt.Errorf("%w: the dial function returned neither a connection nor an error", evtoutbox.ErrSetup)
	case conn.IsRecoveryEnabled():
		_ = conn.CloseDeadline(time.Now().Add(closeTimeout))
		return nil, fmt.Errorf("%w: the transport reconnects by itself and must see each close; leave amqp.Config.Recovery nil", evtoutbox.ErrSetup)
	}
	return conn, nil
}

// broken reports whether the connection is known to be of no more use.
func (c *connection) broken() bool {
	return isClosed(c.dialed) && (c.err != nil || c.amqp.IsClosed())
}

// awaitEnd follows the end of the connection's context. It gives up after a few seconds.
func (c *connection) awaitEnd() (ended bool) {
	select {
	case <-c.ended:
		return true
	case <-time.After(2 * closeTimeout):
		return false
	}
}

func isClosed(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}
