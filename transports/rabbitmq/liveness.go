package rabbitmq

import (
	"context"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/receiverkit"
)

// liveness drops a transport's connection when it has gone silent and the broker
// answers a new one. Heartbeats would take 15 s or more with the client's defaults.
type liveness struct {
	detector receiverkit.SilenceDetector
	watching sync.Mutex // Held for one connection at a time.
}

// watch returns when the connection has ended.
func (l *liveness) watch(ctx context.Context, c *connection, dial DialFunc) {
	if <-c.dialed; c.err != nil {
		return
	}
	l.watching.Lock()
	defer l.watching.Unlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		<-c.ended
		cancel()
	}()
	go l.ping(ctx, c.amqp)

	l.detector.Heard()
	for receiverkit.Sleep(ctx, receiverkit.PingInterval) {
		if c.blockedBy.Load() != nil { // The broker has said that it will not read.
			l.detector.Heard()
		}
		if !l.detector.Tick() {
			continue
		}
		proof, err := dialUntilAnswered(ctx, dial)
		if err != nil {
			continue
		}
		go closeConnection(proof)
		if !l.detector.Answered() && c.blockedBy.Load() == nil {
			l.detector.Replaced()
			c.silent.Store(true)
			_ = c.amqp.CloseDeadline(time.Now())
			return
		}
	}
}

// ping sets a prefetch limit on an idle channel, since AMQP has no ping.
func (l *liveness) ping(ctx context.Context, conn *amqp.Connection) {
	ch, err := conn.Channel()
	for err == nil && receiverkit.Sleep(ctx, receiverkit.PingInterval) {
		if err = ch.Qos(1, 0, false); err == nil {
			l.detector.Heard()
		}
	}
	// If no channel could be opened, leave it to heartbeats to detect silence.
	for !conn.IsClosed() && receiverkit.Sleep(ctx, receiverkit.PingInterval/2) {
		l.detector.Heard()
	}
}
