package kafka

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const checkTimeout = 5 * time.Second

// Check pings the cluster. Rejected credentials, an untrusted certificate and a closed client
// are an [evtoutbox.ErrSetup], and an outage is an ordinary error. It does not look for topics,
// which may be created later.
func (t *Transport) Check(ctx context.Context) error {
	if err := checkClient(ctx, t.given, t.current.Load().client); err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return nil
}

func checkClient(ctx context.Context, given, own *kgo.Client) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	err := receiverkit.Await(ctx, func() error { return own.Ping(ctx) })

	var remedy string
	switch {
	case isClosed(given):
		return errClosed
	case err == nil, errors.Is(err, evtoutbox.ErrSetup): // A SASL mechanism may say so itself.
		return err
	case isAny(err, kerr.SaslAuthenticationFailed, kerr.UnsupportedSaslMechanism, kerr.IllegalSaslState):
		remedy = "the broker rejected the credentials; correct them, or the SASL mechanism"
	case errors.As(err, new(*tls.CertificateVerificationError)):
		remedy = "the broker's certificate is not trusted; supply its CA"
	default:
		return fmt.Errorf("no broker answers: %w", err)
	}
	return evtoutbox.BadSetup(err, "%s", remedy)
}
