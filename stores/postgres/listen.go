package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	// listenTimeout bounds each step of setting up, and each heartbeat.
	listenTimeout = 5 * time.Second
	// heartbeat is the silence after which the connection has to prove itself.
	heartbeat = 10 * time.Second
)

// echoes are the pauses between the spare wake-ups that follow a notification.
// They catch the commits that sent none because another was sending one.
var echoes = [...]time.Duration{4 * time.Millisecond, 20 * time.Millisecond, 100 * time.Millisecond, 400 * time.Millisecond}

// The channel is null if the table has no trigger.
const channelSQL = `
SELECT pg_backend_pid(),
       (SELECT 'evtoutbox_' || tgrelid FROM pg_trigger WHERE tgrelid = {outbox text}::regclass AND tgname = 'evtoutbox_notify')`

// Listen implements [evtoutbox.Listener]. It takes one connection out of the
// pool for good, and the pool replaces it. With [Config.NoNotify] it takes none,
// and never calls wake.
func (s *table) Listen(ctx context.Context, wake func()) error {
	if s.noNotify {
		<-ctx.Done()
		return ctx.Err()
	}
	opening, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	pooled, err := cmp.Or(s.listenConnections, s.connections).acquire(opening)
	if err != nil {
		return fmt.Errorf("listen: %w", s.names.explain(err))
	}
	conn := pooled.keep()
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = conn.Close(closing)
	}()
	channel, err := s.subscribe(ctx, conn)
	if err == nil {
		err = s.relayNotifications(ctx, conn, channel, wake)
	}
	return fmt.Errorf("listen: %w", s.names.explain(cmp.Or(ctx.Err(), err)))
}

func (s *table) findChannel(ctx context.Context, conn *pgx.Conn) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	var (
		backend uint32
		channel *string
	)
	switch err := conn.QueryRow(ctx, s.names.sql(channelSQL), pgx.QueryExecModeExec).Scan(&backend, &channel); {
	case err != nil:
		return "", err
	case channel == nil:
		return "", fmt.Errorf("%w: %s has no wake-up trigger; create it as `evtoutbox migrate --print` shows, or set NoNotify (--no-notify)",
			evtoutbox.ErrSetup, s.names.qualified(""))
	case s.listenConnections == nil && backend != conn.PgConn().PID():
		// A pooler makes up the ID that it gives a client. LISTEN there would
		// stay on a server connection and bother whoever had it next.
		return "", fmt.Errorf("%w: the connection goes through a pooler; give a direct or session-mode one as ListenPool (--wake-url)", evtoutbox.ErrSetup)
	}
	return *channel, nil
}

// subscribe starts listening, and proves that what producers send is heard.
func (s *table) subscribe(ctx context.Context, conn *pgx.Conn) (string, error) {
	channel, err := s.findChannel(ctx, conn)
	if err != nil {
		return "", err
	}
	sending, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	if _, err := conn.Exec(sending, "LISTEN "+pgx.Identifier{channel}.Sanitize()); err != nil {
		return "", err
	}
	err = s.use(sending, func(other connection) error {
		_, err := other.Exec(sending, "SELECT pg_notify($1::text, '')", channel)
		return err
	})
	if err != nil {
		return "", err
	}
	if heard, err := hear(ctx, conn, listenTimeout); heard || err != nil {
		return channel, err
	}
	unlistening, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	_, err = conn.Exec(unlistening, "UNLISTEN *")
	return "", cmp.Or(err, fmt.Errorf(
		"%w: a test notification was not heard; ListenPool (--wake-url) must reach the same database, and not through a transaction-mode pooler", evtoutbox.ErrSetup))
}

func (s *table) relayNotifications(ctx context.Context, conn *pgx.Conn, channel string, wake func()) error {
	wake()
	for echo := 0; ; {
		patience := heartbeat
		if echo < len(echoes) {
			patience = echoes[echo]
		}
		heard, err := hear(ctx, conn, patience)
		switch {
		case err != nil:
			return err
		case heard:
			echo = 0
			wake()
		case echo < len(echoes):
			echo++
			wake()
		default:
			if current, err := s.findChannel(ctx, conn); current != channel {
				return cmp.Or(err, errors.New("the table has been replaced"))
			}
		}
	}
}

func hear(ctx context.Context, conn *pgx.Conn, patience time.Duration) (bool, error) {
	waiting, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_, err := conn.WaitForNotification(waiting)
	if err != nil && ctx.Err() == nil && waiting.Err() != nil && !conn.IsClosed() {
		return false, nil
	}
	return err == nil, err
}
