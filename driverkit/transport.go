package driverkit

import (
	"context"
	"crypto/tls"
	"errors"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// TransportRequest asks for a transport.
type TransportRequest struct {
	Request

	// TLS is nil unless one of the --tls flags is set.
	TLS *tls.Config
}

// Transport is an open transport. Only its field Transport is required.
type Transport struct {
	// Transport should be, or wrap, an [evtoutbox.Checker]. Otherwise check cannot try
	// it, and /readyz learns of an outage only from messages.
	Transport evtoutbox.Transport

	// Close closes the client.
	Close func()

	// Name is printed, so it holds no secret. The default is [URL.Server].
	Name string

	// Endpoint tells apart destinations of one Name. It is never printed. For a URL with
	// no host, the default is its path.
	Endpoint string

	// Dial is for a destination that cannot be asked anything without an effect, such as a
	// webhook. It only connects, and the command check calls it in place of the transport's Check.
	Dial func(ctx context.Context) error

	// Verify tests whether the destination has what messages need, such as a stream. Only the
	// command check calls it. An [evtoutbox.ErrSetup] fails the check, and another error is a warning.
	Verify func(ctx context.Context) error

	// Streams is for demo. See [Driver.HasStreams].
	Streams Streams
}

// ErrNotContacted is wrapped by a [Transport.Dial] that could not try the destination.
var ErrNotContacted = errors.New("not contacted")

// Streams is a broker that can keep messages and read them back.
type Streams interface {
	// Create makes a stream of the topics that begin with its name and a dot. It refuses a
	// larger message for good.
	Create(ctx context.Context, name string, maxMessageBytes int) error

	// IDs returns the IDs of a stream's messages, in its order.
	IDs(ctx context.Context, name string) ([]string, error)

	// Delete does nothing if there is no such stream.
	Delete(ctx context.Context, name string) error
}

// Embedded is a broker that runs in this process.
type Embedded struct {
	// Transport has a Name and Streams. Its Close also stops the broker.
	Transport

	// Stop takes the broker down, and Start brings it back with its messages.
	Stop  func()
	Start func() error
}
