package natsjs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	pingTimeout = time.Minute

	// spareGrace lets requests on a spare connection finish after it is replaced.
	spareGrace = 5 * time.Second
)

// A link provides a working connection. That is the user's, or a spare with the same options
// while the user's is silent or has stopped reconnecting. A default connection takes minutes to
// notice silence, and we cannot speed that up: its options are fixed, a full socket blocks all
// its methods, and forcing it to reconnect uses up its sixty tries.
type link struct {
	life     context.Context // Ends when the user closes their connection.
	userConn *nats.Conn
	options  nats.Options
	silence  receiverkit.SilenceDetector

	current      atomic.Pointer[activeConn]
	dialErr      atomic.Pointer[error]
	servers      atomic.Pointer[[]string] // The servers that the user's connection last knew.
	userConnPong atomic.Bool
	reconnecting atomic.Bool // The user's connection is reconnecting, as quickly as a spare would.
}

// An activeConn is a connection for as long as the link uses it.
type activeConn struct {
	*nats.Conn
	inUse  context.Context
	retire context.CancelFunc
}

const closedRemedy = "keep it open until Run returns, and make it with natsjs.Connect"

// newLink returns a link that lasts until the context ends or the caller closes conn.
func newLink(ctx context.Context, conn *nats.Conn) *link {
	life, end := context.WithCancelCause(ctx)
	l := &link{life: life, userConn: conn, options: conn.Opts}
	l.servers.Store(new([]string))
	l.use(conn)
	go func() { end(l.pingUserConn()) }()
	go l.watch()
	return l
}

func (l *link) use(conn *nats.Conn) {
	next := &activeConn{Conn: conn}
	next.inUse, next.retire = context.WithCancel(l.life)
	if conn != l.userConn {
		go l.pingSpare(next)
	}
	if previous := l.current.Swap(next); previous != nil {
		previous.retire()
		l.silence.Replaced()
	}
	l.dialErr.Store(nil)
}

func (l *link) watch() {
	for receiverkit.Sleep(l.life, receiverkit.PingInterval) {
		silent, pong := l.silence.Tick(), l.userConnPong.Swap(false)
		switch {
		case pong && l.current.Load().Conn != l.userConn:
			l.use(l.userConn)
		case silent && !l.reconnecting.Load():
			spare, err := l.dial()
			switch {
			case err != nil:
				l.dialErr.Store(&err)
			case l.silence.Answered():
				spare.Close()
			default:
				l.use(spare)
			}
		}
	}
}

// dial leaves out the handlers, which are about the caller's own connection.
func (l *link) dial() (*nats.Conn, error) {
	o := l.options
	o.AllowReconnect, o.RetryOnFailedConnect = false, false
	o.ConnectedCB, o.DisconnectedErrCB, o.ClosedCB, o.DiscoveredServersCB, o.LameDuckModeHandler = nil, nil, nil, nil, nil
	o.DisconnectedCB = nil
	o.Servers = slices.Clone(o.Servers)
	for _, server := range *l.servers.Load() {
		if !slices.Contains(o.Servers, server) {
			o.Servers = append(o.Servers, server)
		}
	}
	return o.Connect()
}

func (l *link) pingUserConn() error {
	prompt := l.options.MaxReconnect < 0 && l.options.ReconnectWait <= time.Second && l.options.CustomReconnectDelayCB == nil
	for {
		if err := l.closed(); err != nil {
			return err
		}
		l.reconnecting.Store(prompt && l.userConn.IsReconnecting())
		if l.ping(l.life, l.userConn) {
			l.userConnPong.Store(true)
			var servers []string
			for _, server := range l.userConn.ServerPool() {
				servers = append(servers, server.URL.String())
			}
			l.servers.Store(&servers)
		}
		if !receiverkit.Sleep(l.life, receiverkit.PingInterval) {
			return nil
		}
	}
}

func (l *link) pingSpare(spare *activeConn) {
	defer spare.Close()
	for receiverkit.Sleep(spare.inUse, receiverkit.PingInterval) {
		l.ping(spare.inUse, spare.Conn)
	}
	receiverkit.Sleep(l.life, spareGrace)
}

func (l *link) ping(ctx context.Context, conn *nats.Conn) bool {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if !conn.IsConnected() || conn.FlushWithContext(ctx) != nil {
		return false
	}
	if l.current.Load().Conn == conn {
		l.silence.Heard()
	}
	return true
}

// closed returns an error if the user has closed their connection. It returns nil for a
// connection that closed itself after using up its reconnects, which leaves it with no servers.
func (l *link) closed() error {
	if !l.userConn.IsClosed() || len(l.userConn.Servers()) == 0 {
		return nil
	}
	return evtoutbox.ClientUnusable(evtoutbox.BadSetup(withCause(nats.ErrConnectionClosed, l.userConn.LastError()), closedRemedy))
}

// down explains why conn, which the link provided, is not connected.
func (l *link) down(conn *nats.Conn) error {
	if conn == l.userConn {
		if err := l.closed(); err != nil {
			return err
		}
	}
	return evtoutbox.Unavailable(withCause(fmt.Errorf("not connected: %w", nats.ErrDisconnected), l.lastError(conn)))
}

func (l *link) lastError(conn *nats.Conn) error {
	if err := l.dialErr.Load(); err != nil && conn.IsClosed() {
		return *err
	}
	return conn.LastError()
}

func withCause(err, cause error) error {
	if cause == nil {
		return err
	}
	return fmt.Errorf("%w (last error: %w)", err, cause)
}

// lastViolation returns the connection's last error if that is a missing permission.
// A server that forbids a publish sends no reply, and tells only the connection.
func lastViolation(conn *nats.Conn) error {
	const fullSocketWait = 100 * time.Millisecond
	soon, cancel := context.WithTimeout(context.Background(), fullSocketWait)
	defer cancel()
	if last := receiverkit.Await(soon, conn.LastError); errors.Is(last, nats.ErrPermissionViolation) {
		return last
	}
	return nil
}
