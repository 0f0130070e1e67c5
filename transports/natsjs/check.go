package natsjs

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	checkTimeout = 5 * time.Second

	// connectWait is how long Check waits to learn whether a connection that
	// is down has no server or was turned away.
	connectWait = time.Second
	connectPoll = 10 * time.Millisecond
)

// Check pings the server. Rejected credentials, an untrusted certificate, a closed connection
// and a user who may not receive acks are an [evtoutbox.ErrSetup], and an outage is an ordinary
// error. It does not look for streams, which may be created later.
func (t *Transport) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := receiverkit.Await(ctx, func() error { return t.sender.check(ctx) }); err != nil {
		return fmt.Errorf("natsjs: %w", err)
	}
	return nil
}

func (s *sender) check(ctx context.Context) error {
	conn := s.link.current.Load().Conn
	if conn.IsReconnecting() {
		awaitConnect(ctx, conn)
	}
	if !conn.IsConnected() {
		switch last := s.link.lastError(conn); {
		case isAuthError(last):
			return evtoutbox.BadSetup(last, "the server rejected the credentials; correct them")
		case errors.As(last, new(*tls.CertificateVerificationError)):
			return evtoutbox.BadSetup(last, "the server's certificate is not trusted; supply its CA")
		}
		return s.link.down(conn)
	}
	if err := conn.FlushWithContext(ctx); err != nil {
		return fmt.Errorf("the server does not answer: %w", err)
	}
	if last := conn.LastError(); forbids(last, s.replies()) {
		return evtoutbox.BadSetup(last, "acks cannot arrive; let the NATS user subscribe to its inbox (_INBOX.> by default)")
	}
	return nil
}

// awaitConnect makes the client reconnect now. The client forgets why its first try failed, so
// a wrong password shows only after the second.
func awaitConnect(ctx context.Context, conn *nats.Conn) {
	if isAuthError(conn.LastError()) || conn.ForceReconnect() != nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, connectWait)
	defer cancel()
	for !conn.IsConnected() && !conn.IsClosed() && conn.LastError() == nil {
		if !receiverkit.Sleep(ctx, connectPoll) {
			return
		}
	}
}

func isAuthError(err error) bool {
	return errors.Is(err, nats.ErrAuthorization) || errors.Is(err, nats.ErrAuthExpired) ||
		errors.Is(err, nats.ErrAuthRevoked) || errors.Is(err, nats.ErrAccountAuthExpired)
}
