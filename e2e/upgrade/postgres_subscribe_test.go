//go:build unix

package upgrade

import (
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestPostgresSubscriptionShutsOutTheReleasesRelay(t *testing.T) {
	ctx, release := t.Context(), version{binary: testkit.BuildReleased(t, binary)}
	r := &rig{t: t, kind: "outbox", store: pgtest.Database(t), webhook: &webhook{replies: map[string]int{}, requests: map[string]int{}}}
	server := httptest.NewServer(r.webhook)
	t.Cleanup(server.Close)
	r.migrate(release)
	r.useProducer(release)
	log, err := os.Create(filepath.Join(t.TempDir(), "relay.log"))
	require.NoError(t, err)
	defer log.Close()
	relay := exec.Command(release.binary, "relay", "--store", r.store, "--transport", server.URL)
	relay.Stderr = log
	testkit.Start(t, relay)
	require.NoError(t, r.write(evtoutbox.Message{ID: "before", Topic: "t"}))
	await(t, "the release has delivered", func() bool { return len(r.statuses(release)) == 0 })

	pool, err := postgres.Connect(r.store)
	require.NoError(t, err)
	defer pool.Close()
	store, err := postgres.New(pool, postgres.Config{})
	require.NoError(t, err)
	require.NoError(t, store.Migrate(ctx))
	require.NoError(t, store.Subscribe(ctx, evtoutbox.Subscription{Name: "partner", Topic: "*"}))

	r.migrate(release) // A producer of the release may do this as it starts.
	require.NoError(t, r.write(evtoutbox.Message{ID: "during", Topic: "t"}))
	await(t, "the release's relay is refused", func() bool {
		text, err := os.ReadFile(log.Name())
		require.NoError(t, err)
		return strings.Contains(string(text), "this outbox has subscriptions")
	})
	await(t, "the message is copied", func() bool {
		batch, _, err := store.ClaimToCopy(ctx, evtoutbox.ClaimRequest{Limit: 1})
		require.NoError(t, err)
		require.NoError(t, batch.Ack(ctx, batch.Messages()...))
		return len(batch.Messages()) == 1 && assert.Equal(t, 1, batch.Messages()[0].Attempts.Started, "a refused claim is no attempt")
	})
	queue, err := store.QueueOf("partner")
	require.NoError(t, err)
	copies, err := queue.Lookup(ctx, "during")
	require.NoError(t, err)
	assert.Len(t, copies, 1)

	require.NoError(t, store.Unsubscribe(ctx, "partner", true))
	require.NoError(t, r.write(evtoutbox.Message{ID: "after", Topic: "t"}))
	await(t, "the release delivers again", func() bool { return len(r.statuses(release)) == 0 })
	assert.Equal(t, []string{"before", "after"}, r.webhook.firstArrivals())
}
