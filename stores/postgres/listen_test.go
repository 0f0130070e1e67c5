package postgres_test

import (
	"context"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestPromptSaysWhyWakeUpsCannotWork(t *testing.T) {
	t.Parallel()
	direct := pgtest.Database(t)
	pool := connect(t, direct)
	pooled := connect(t, pgtest.PgBouncer(t, direct))
	migrated(t, pool, postgres.Config{})
	migrated(t, pool, postgres.Config{Table: "quiet", NoNotify: true})

	listen := func(store *postgres.Store, err error) error {
		require.NoError(t, err)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		return store.Listen(ctx, func() { t.Error("woke, so it claims to be listening") })
	}
	for remedy, err := range map[string]error{
		"goes through a pooler":  listen(postgres.New(pooled, postgres.Config{})),
		"was not heard":          listen(postgres.New(pool, postgres.Config{ListenPool: pooled})),
		"has no wake-up trigger": listen(postgres.New(pool, postgres.Config{Table: "quiet"})),
	} {
		require.ErrorIs(t, err, evtoutbox.ErrSetup, remedy)
		require.ErrorContains(t, err, remedy)
	}
}

func TestPromptListenerNoticesASilentConnection(t *testing.T) {
	t.Parallel()
	direct := pgtest.Database(t)
	address, err := url.Parse(direct)
	require.NoError(t, err)
	proxy := testkit.NewProxy(t, address.Host)
	address.Host = proxy.Addr()
	store := migrated(t, connect(t, direct), postgres.Config{ListenPool: connect(t, address.String())})

	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	err = store.Listen(ctx, proxy.Swallow)
	require.Error(t, err)
	require.NotErrorIs(t, err, evtoutbox.ErrSetup)
	require.NoError(t, ctx.Err(), "it must give up by itself")
	proxy.Cut()
}

func TestPromptEchoFindsACommitThatSentNoNotification(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	// The one notification is the listener's own test, and nothing else is sent.
	var first, last time.Time
	wakes := 0
	err := store.Listen(ctx, func() {
		if last = time.Now(); wakes == 0 {
			first = last
		}
		if wakes++; wakes == 5 {
			cancel()
		}
	})
	require.ErrorIs(t, err, context.Canceled)
	require.Greater(t, last.Sub(first), 500*time.Millisecond)
}

func TestNoNotifyAllowsPreparedTransactions(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	const prepare = "BEGIN; INSERT INTO outbox (topic, payload) VALUES ('t', ''); PREPARE TRANSACTION 'no notify'"
	migrated(t, pool, postgres.Config{})
	_, err := pool.Exec(t.Context(), prepare)
	require.ErrorContains(t, err, "NOTIFY")

	migrated(t, pool, postgres.Config{NoNotify: true})
	store := migrated(t, pool, postgres.Config{}) // This must not bring the trigger back.
	exec(t, pool, prepare)
	exec(t, pool, "COMMIT PREPARED 'no notify'")
	require.Len(t, drain(t, store), 1)
}
