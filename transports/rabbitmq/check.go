package rabbitmq

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// checkTimeout allows for two logins: the broker delays each refusal by 3 s.
const checkTimeout = 15 * time.Second

// Check connects. Rejected credentials, a missing or forbidden virtual host and an untrusted
// certificate are an [evtoutbox.ErrSetup], and an outage is an ordinary error. It does not look
// for the exchange, which may be declared later.
func (t *Transport) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := t.awaitConnection(ctx)
	if errors.Is(err, amqp.ErrCredentials) {
		// Try again, since the client also gives this error when a stopping broker closes the
		// socket during the login.
		err = t.awaitConnection(ctx)
	}

	var remedy string
	switch code := replyCode(err); {
	case err == nil:
		return nil
	case errors.Is(err, amqp.ErrCredentials), errors.Is(err, amqp.ErrSASL), code == amqp.AccessRefused:
		remedy = "the broker rejected the credentials; correct them"
	case code == amqp.NotAllowed && !strings.Contains(err.Error(), "connection limit"):
		remedy = "create the virtual host, and give the user access to it"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		remedy = "the broker's certificate is not trusted; supply its CA"
	default:
		return fmt.Errorf("rabbitmq: %w", err)
	}
	return fmt.Errorf("rabbitmq: %w", evtoutbox.BadSetup(err, "%s", remedy))
}

func (t *Transport) awaitConnection(ctx context.Context) error {
	shared, err := t.sharedChannel()
	if err != nil {
		return err
	}
	return shared.conn.awaitDial(ctx)
}
