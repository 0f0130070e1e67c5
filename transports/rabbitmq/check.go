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

// Check connects. It reports rejected credentials, a virtual host that is
// missing or forbidden, or an untrusted certificate as [evtoutbox.ErrSetup]. A
// broker that is down is a plain error. It does not look for the exchange, which
// may be declared later.
func (t *Transport) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := t.awaitConnection(ctx)
	if errors.Is(err, amqp.ErrCredentials) {
		// The client says this of any socket that closes during the login, as it
		// does when the broker is stopping.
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
