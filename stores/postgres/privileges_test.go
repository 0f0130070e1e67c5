package postgres_test

import (
	"context"
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/internal/testkit/registrytest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

// The grants are read from the manual, so that it cannot drift.
func TestLeastPrivilegesAsDocumented(t *testing.T) {
	ctx, address := t.Context(), pgtest.Database(t)
	admin := connect(t, address)
	manual, err := os.ReadFile("../../docs/postgres.md")
	require.NoError(t, err)
	suffix := "_" + uuid.NewString()[:8] // Roles belong to the whole server.
	grants := func(role string) []string {
		return regexp.MustCompile(`(?m)^GRANT .* TO `+role+`;$`).FindAllString(string(manual), -1)
	}
	login := func(role string) *pgxpool.Pool {
		exec(t, admin, "CREATE ROLE "+role+suffix+" LOGIN PASSWORD 'test'")
		t.Cleanup(func() {
			_, _ = admin.Exec(context.Background(), "DROP OWNED BY "+role+suffix+" CASCADE; DROP ROLE "+role+suffix)
		})
		require.NotEmpty(t, grants(role))
		for _, grant := range grants(role) {
			exec(t, admin, strings.TrimSuffix(grant, ";")+suffix)
		}
		as, err := url.Parse(address)
		require.NoError(t, err)
		as.User = url.UserPassword(role+suffix, "test")
		return connect(t, as.String())
	}
	cfg := postgres.Config{Retention: time.Hour}

	migrator := migrated(t, login("migrator"), cfg)

	producerPool := login("producer")
	producer, err := postgres.New(producerPool, cfg)
	require.NoError(t, err)
	tx := begin(t, producerPool)
	for range 2 {
		_, err = producer.Enqueue(ctx, tx, message{ID: "1", Topic: "t"}, message{ID: "2", Topic: "t"})
		require.NoError(t, err)
		_, err = tx.Exec(ctx, "SELECT outbox_enqueue('t', 'text', id => '3')")
		require.NoError(t, err)
	}
	require.NoError(t, errorOf(producer.Enqueue(ctx, tx, message{ID: "4", Topic: "t", DeliverAfter: time.Now().Add(time.Hour)})))
	report, err := producer.Cancel(ctx, tx, "4")
	require.NoError(t, err)
	assert.Equal(t, evtoutbox.Cancelled, report[0].Outcome)
	require.NoError(t, tx.Commit(ctx))
	_, err = producerPool.Exec(ctx, "SELECT payload FROM outbox")
	require.ErrorContains(t, err, "permission denied")
	require.ErrorIs(t, producer.Check(ctx), evtoutbox.ErrSetup)

	relayPool := login("relay")
	relay := migrated(t, relayPool, cfg)
	require.NoError(t, relay.Check(ctx))
	assert.Len(t, drain(t, relay), 3)
	require.NoError(t, registrytest.Save(t, relay, "a"))
	_, err = relayPool.Exec(ctx, "INSERT INTO outbox (topic, payload) VALUES ('t', '')")
	require.ErrorContains(t, err, "permission denied")
	exec(t, admin, "REVOKE DELETE ON outbox FROM relay"+suffix)
	require.ErrorContains(t, relay.Check(ctx), `grant it DELETE ON "outbox"`)

	operator, err := evtoutbox.NewAdmin(migrated(t, login("operator"), cfg), evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	require.NoError(t, errorOf(operator.Fleet(ctx)))
	require.NoError(t, operator.Pause(ctx, "t"))
	replayed, err := operator.Repair(ctx, evtoutbox.RepairRequest{Action: evtoutbox.ActionReplay, All: true})
	require.NoError(t, err)
	assert.Equal(t, 3, replayed)
	require.NoError(t, operator.Resume(ctx, "t"))

	exec(t, admin, "GRANT DELETE ON outbox TO relay"+suffix)
	require.ErrorIs(t, relay.Subscribe(ctx, partner), evtoutbox.ErrSetup)
	require.NoError(t, migrator.Subscribe(ctx, partner))
	require.NoError(t, relay.Subscribe(ctx, partner), "there is nothing to do")
	require.NoError(t, relay.Migrate(ctx))
	require.NoError(t, relay.Check(ctx))
	assert.Len(t, copyAndDrain(t, relay, "partner"), 3)
	require.NoError(t, operator.Pause(ctx, "t"))
	erased, err := operator.Erase(ctx, evtoutbox.EraseRequest{IDs: []string{"1"}})
	require.NoError(t, err)
	assert.Equal(t, []int{1, 1}, []int{erased.Messages, erased.Copies})
}
