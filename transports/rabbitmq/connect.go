package rabbitmq

import (
	"context"
	"fmt"
	neturl "net/url"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// receiverHeartbeat decides how soon the broker frees a silent receiver's lock and messages. A
// transport notices silence by itself, so it keeps the default.
const receiverHeartbeat = 3 * time.Second

// forReceiver is a key in the context of a receiver's dial.
type forReceiver struct{}

// Connect returns the dial function for an amqp:// or amqps:// URL, to pass to [New]
// or [NewReceiver]. The broker need not be up. Unless the URL says otherwise, a
// receiver's heartbeat is three seconds, where amqp.Dial's is ten, so that a dead one
// is replaced sooner. The options change the settings before each dial.
//
// An error wraps [evtoutbox.ErrSetup], and quotes no secret. A wrong password shows
// later, in [Transport.Check].
func Connect(url string, options ...func(*amqp.Config)) (DialFunc, error) {
	if _, err := neturl.Parse(url); err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", errUnparsableURL)
	}
	if _, err := amqp.ParseURI(url); err != nil {
		return nil, fmt.Errorf("rabbitmq: %w", evtoutbox.BadSetting("URL", "is not a valid AMQP URL: %v", err))
	}
	// The caller stops waiting when its context ends, and the client's own timeout
	// then ends the dial.
	return func(ctx context.Context) (*amqp.Connection, error) {
		config := amqp.Config{Properties: amqp.NewConnectionProperties()}
		if ctx.Value(forReceiver{}) != nil {
			config.Heartbeat = receiverHeartbeat
		}
		for _, option := range options {
			option(&config)
		}
		return amqp.DialConfig(url, config)
	}, nil
}
