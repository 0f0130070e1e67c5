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
	"github.com/evtoutbox/outbox/stores/sqlite"
)

func TestSQLiteRefusesTheReleasesRunningRelayWhileThereIsASubscription(t *testing.T) {
	t.Parallel()
	release, path := version{binary: testkit.BuildReleased(t, binary)}, filepath.Join(t.TempDir(), "app.db")
	r := &rig{t: t, kind: "outbox", store: "sqlite:" + path, webhook: &webhook{replies: map[string]int{}, requests: map[string]int{}}}
	server := httptest.NewServer(r.webhook)
	t.Cleanup(server.Close)
	r.migrate(release)
	r.useProducer(release)
	log, err := os.Create(path + ".log")
	require.NoError(t, err)
	defer log.Close()
	relay := exec.Command(release.binary, "relay", "--store", r.store, "--transport", server.URL)
	relay.Stderr = log
	testkit.Start(t, relay)
	require.NoError(t, r.write(onKey("before", "orders", 0)...))
	await(t, "the first message is settled", func() bool { return len(r.statuses(release)) == 0 })

	db, err := sqlite.Open(path)
	require.NoError(t, err)
	defer db.Close()
	store, err := sqlite.New(db, sqlite.Config{})
	require.NoError(t, err)
	require.NoError(t, store.Migrate(t.Context()))
	require.NoError(t, store.Subscribe(t.Context(), evtoutbox.Subscription{Name: "partner", Topic: "*"}))
	require.NoError(t, r.write(onKey("during", "orders", 0)...))
	await(t, "the release's relay is refused", func() bool {
		text, err := os.ReadFile(log.Name())
		require.NoError(t, err)
		return strings.Contains(string(text), "this outbox has subscriptions")
	})

	batch, _, err := store.ClaimToCopy(t.Context(), evtoutbox.ClaimRequest{Limit: 10})
	require.NoError(t, err)
	require.Len(t, batch.Messages(), 1)
	assert.Equal(t, 1, batch.Messages()[0].Attempts.Started, "a refusal uses no attempt")
	require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	require.ErrorIs(t, store.Unsubscribe(t.Context(), "partner", false), evtoutbox.ErrBacklog)

	require.NoError(t, store.Unsubscribe(t.Context(), "partner", true))
	require.NoError(t, r.write(onKey("after", "orders", 0)...))
	r.webhook.awaitRequests(t, "after", 1)
	assert.Equal(t, []string{"before", "after"}, r.webhook.firstArrivals())
}
