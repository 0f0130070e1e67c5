package webhook

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"syscall"
)

// probe makes a new connection, and reports whether anything answered. It sends no request,
// since any request could have an effect. If it cannot probe, it returns true.
func (t *Transport) probe(ctx context.Context, last dialTarget) bool {
	var err error
	switch endpoint := t.request.URL; {
	case t.pools == nil:
		if last.socket != "" { // The client's dialer is unknown, so dial the address that it last used.
			err = probeTCP(ctx, new(net.Dialer).DialContext, last.socket)
		}
	case endpoint.Scheme == "https":
		// With a MaxConnsPerHost, Go 1.26 panics when such a connection is closed.
		unlimited := t.pools.template.Clone()
		unlimited.MaxConnsPerHost = 0
		var conn io.Closer
		if conn, err = unlimited.NewClientConn(ctx, "https", net.JoinHostPort(endpoint.Hostname(), cmp.Or(endpoint.Port(), "443"))); err == nil {
			_ = conn.Close()
		}
	case t.pools.template.DialContext != nil:
		err = probeTCP(ctx, t.pools.template.DialContext, last.hostPort)
	case t.pools.template.Dial == nil: //nolint:staticcheck // A client that has one must not be dialled around.
		err = probeTCP(ctx, new(net.Dialer).DialContext, last.hostPort)
	}
	return !isUnanswered(err)
}

// probeTCP connects, closes its sending side, and waits for the server to close too. Connecting
// is not enough, since a firewall or a proxy may accept for the server.
func probeTCP(ctx context.Context, dial func(context.Context, string, string) (net.Conn, error), hostPort string) error {
	conn, err := dial(ctx, "tcp", hostPort)
	if err != nil {
		return err
	}
	defer conn.Close()
	halves, ok := conn.(interface{ CloseWrite() error })
	if !ok {
		return nil
	}
	deadline, _ := ctx.Deadline()
	if err = cmp.Or(conn.SetDeadline(deadline), halves.CloseWrite()); err == nil {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}

// isUnanswered is false for a refusal of any kind, which shows that the link works.
func isUnanswered(err error) bool {
	netErr, ok := errors.AsType[net.Error](err)
	return ok && netErr.Timeout() || errors.Is(err, context.DeadlineExceeded) ||
		errors.Is(err, syscall.ENETUNREACH) || errors.Is(err, syscall.EHOSTUNREACH)
}
