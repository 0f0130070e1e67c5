package redis

import (
	"cmp"
	"context"
	"errors"
	"net"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"

	"github.com/evtoutbox/outbox/receiverkit"
)

var errLinkLost = errors.New("the connection was lost")

// A link is a client with one connection, which it never replaces. WAIT and WAITAOF cover only
// their own connection's writes, so on a new connection they would succeed at once.
type link struct {
	client *goredis.Client
	socket *socket
	addr   string
}

// openLink connects. The login is sent with the first command.
func openLink(ctx context.Context, o goredis.Options) (*link, error) {
	dial := o.Dialer
	if dial == nil {
		dial = goredis.NewDialer(&o)
	}
	conn, err := dial(ctx, cmp.Or(o.Network, "tcp"), o.Addr)
	if err != nil {
		return nil, err
	}
	l := &link{socket: &socket{Conn: conn}, addr: o.Addr}
	var used atomic.Bool
	const off, noDeadlines = -1, -2
	l.client = goredis.NewClient(&goredis.Options{
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			if used.Swap(true) {
				return nil, errLinkLost
			}
			return l.socket, nil
		},
		Addr: o.Addr, DB: o.DB, ClientName: o.ClientName, OnConnect: o.OnConnect, Username: o.Username, Password: o.Password,
		CredentialsProvider: o.CredentialsProvider, CredentialsProviderContext: o.CredentialsProviderContext,
		StreamingCredentialsProvider: o.StreamingCredentialsProvider,

		Protocol: 2, DisableIdentity: true, MaxRetries: off, DialerRetries: 1, PoolSize: 1, PipelinePoolSize: off,
		ConnMaxIdleTime: off, ReadTimeout: noDeadlines, WriteTimeout: noDeadlines,
	})
	return l, nil
}

func (l *link) close() {
	_ = l.socket.Close()
	_ = l.client.Close()
}

// run sends the commands as one pipeline. It fails only if the link must be replaced. The
// server's own errors are left in the commands.
func (l *link) run(ctx context.Context, cmds ...goredis.Cmder) error {
	stop := context.AfterFunc(ctx, func() { _ = l.socket.Close() })
	pipeline := l.client.Pipeline()
	_ = pipeline.BatchProcess(ctx, cmds...) // It only queues them.
	_, _ = pipeline.Exec(ctx)               // Its error is that of one of the commands.
	if !stop() {
		return context.Cause(ctx)
	}
	for _, cmd := range cmds {
		// A server that has become a replica is not the one to talk to.
		if err := cmd.Err(); err != nil && (!isReply(err) || goredis.IsReadOnlyError(err)) {
			return err
		}
	}
	return nil
}

// A socket counts its reads, which show that the server is there.
type socket struct {
	net.Conn
	reads atomic.Int64
}

func (s *socket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	s.reads.Add(1)
	return n, err
}

// Write ignores errors, so that the client goes on to read. A server that closes the connection
// on a command has sent the reason, and the client reads nothing after a failed write.
func (s *socket) Write(p []byte) (int, error) {
	_, _ = s.Conn.Write(p)
	return len(p), nil
}

// dial opens a link to the primary, and logs in.
func (d *Dialer) dial(ctx context.Context) (*link, error) {
	return receiverkit.Hedge(ctx, d.dialOnce, (*link).close)
}

func (d *Dialer) dialOnce(ctx context.Context) (*link, error) {
	options := d.options
	if d.sentinels != nil {
		view, err := d.view(ctx, 0)
		if err != nil {
			return nil, err
		}
		options.Addr = view.primary
	}
	l, err := openLink(ctx, options)
	if err != nil {
		return nil, explainLogin(err)
	}
	hello := goredis.NewMapStringInterfaceCmd(ctx, "hello", 2)
	err = cmp.Or(l.run(ctx, hello), hello.Err())
	switch about := hello.Val(); {
	case err != nil:
		err = explainLogin(err)
	case about["mode"] == "cluster":
		err = errCluster
	case about["mode"] == "sentinel":
		err = errSentinel
	case about["role"] == "replica":
		err = errReplica
	default:
		return l, nil
	}
	l.close()
	return nil, err
}
