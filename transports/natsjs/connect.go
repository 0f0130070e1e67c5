package natsjs

import (
	"errors"
	"fmt"
	neturl "net/url"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Connect is nats.Connect with the defaults that a long-running service needs. The
// server need not be up. The connection never stops trying to reconnect, and notices
// a silent server in about three seconds. The options override those defaults.
//
// An error wraps [evtoutbox.ErrSetup]. A wrong password shows later, in [Transport.Check].
func Connect(url string, options ...nats.Option) (*nats.Conn, error) {
	const jitter = 100 * time.Millisecond
	defaults := []nats.Option{
		nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.IgnoreAuthErrorAbort(),
		nats.PingInterval(500 * time.Millisecond), nats.MaxPingsOutstanding(5),
		nats.ReconnectWait(250 * time.Millisecond), nats.ReconnectJitter(jitter, jitter),
	}
	conn, err := nats.Connect(url, append(defaults, options...)...)
	if _, ok := errors.AsType[*neturl.Error](err); ok {
		// The parser's own error repeats the URL, password and all.
		return nil, fmt.Errorf("natsjs: %w", evtoutbox.BadSetting("URL", "does not parse; write nats://HOST:PORT, and percent-encode any user and password"))
	}
	if err != nil {
		return nil, fmt.Errorf("natsjs: %w", evtoutbox.BadSetup(err, "check the URL and the options"))
	}
	return conn, nil
}
