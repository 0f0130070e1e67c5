package bundled_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/drivertest"
)

// onTopics returns an outbox with a message on each topic, which is also its ID.
func onTopics(t *testing.T, topics ...string) string {
	t.Helper()
	var lines []string
	for _, topic := range topics {
		lines = append(lines, fmt.Sprintf(`{"id":%q,"topic":%[1]q,"payload":1}`, topic))
	}
	store := sqliteURL(t)
	run(t, 0, "migrate", "--store", store)
	piped(t, strings.Join(lines, "\n"), 0, "enqueue", "--store", store)
	return store
}

func TestATopicFilterTakesAPattern(t *testing.T) {
	t.Parallel()
	store := onTopics(t, "orders.placed", "orders.eu.paid", "orders.*", "Orders.placed", "orders")
	assert.Equal(t, []string{"orders.placed", "orders.eu.paid", "orders.*"}, listed(t, store, "--topic", "orders.*"))
	assert.Equal(t, []string{"orders.*"}, listed(t, store, "--exact-topic", "orders.*"))
	assert.Contains(t, on(t, store)(0, "status", "--json", "--topic", "*.placed"), `"pending":2`)

	for typed, hint := range map[string]string{
		"orders.>": "use *, which matches dots too: 'orders.*'.", "orders.#": "'orders.*'",
		"orders.plcaed": "did you mean", "ordrs.eu.*": "did you mean orders.eu.*?",
	} {
		for _, command := range []string{"list", "retry"} {
			assert.Contains(t, run(t, 0, command, "--store", store, "--topic", typed).stderr.String(), hint, command)
		}
	}
	assert.Contains(t, run(t, 0, "list", "--store", store, "--key", "ada*").stderr.String(), "is not a wildcard")
	assert.NotContains(t, run(t, 0, "list", "--store", store, "--topic", "orders", "--key", "ada").stderr.String(), "No stored message has")
	run(t, 2, "list", "--store", store, "--topic", "a", "--exact-topic", "b")
}

func TestAStarNeverWidensARepairUnasked(t *testing.T) {
	t.Parallel()
	topics := []string{"orders.placed", "orders.paid", "orders.*", "mail"}
	store := onTopics(t, topics...)
	abandon(t, opened(t, store, connect.StoreSettings{}), "refused", topics...)
	for _, command := range []string{"retry", "discard"} {
		assert.Contains(t, run(t, 2, command, "--store", store, "--topic", "orders.*", "--yes").stderr.String(), "--exact-topic 'orders.*'")
	}
	on(t, store)(0, "discard", "--exact-topic", "orders.*", "--yes")
	// A script that cleared that topic now finds it empty.
	assert.Contains(t, run(t, 2, "discard", "--store", store, "--topic", "orders.*", "--yes").stderr.String(), "--topic-pattern 'orders.*'")
	require.Equal(t, []string{"orders.placed", "orders.paid", "mail"}, listed(t, store, "--status", "abandoned"))

	asked := asking(t, "discard", "--store", store, "--topic", "orders.*")().exits(0)
	assert.Contains(t, asked.stderr.String(), "2 undelivered messages on every topic that matches orders.* (orders.paid, orders.placed)")
	assert.Equal(t, []string{"mail"}, listed(t, store))
	on(t, store)(0, "discard", "--topic-pattern", "m*", "--yes")
	assert.Empty(t, listed(t, store))
}

func TestOneErrorGroupIsRepairedAlone(t *testing.T) {
	t.Parallel()
	store, long := onTopics(t, "a", "b", "c"), strings.Repeat("refused ", 100)+"once"
	s := opened(t, store, connect.StoreSettings{})
	abandon(t, s, long+" more", "a")
	abandon(t, s, long, "b")
	abandon(t, s, "refused", "c")
	assert.Equal(t, []string{"c"}, listed(t, store, "--exact-error", "refused"))
	assert.Equal(t, "Retried 1 message.\n", on(t, store)(0, "retry", "--error-digest", evtoutbox.ErrorDigest(long)))
	assert.Equal(t, []string{"a", "c"}, listed(t, store, "--status", "abandoned"))
	assert.Contains(t, run(t, 2, "retry", "--store", store, "--error-digest", "refused").stderr.String(), "24 hex digits")
}

func TestAPausedPatternHoldsTopicsToCome(t *testing.T) {
	t.Parallel()
	store := onTopics(t, "orders.placed", "mail")
	do, outbox := on(t, store), opened(t, store, connect.StoreSettings{}).Outbox
	claimable := func() (topics []string) {
		batch, err := outbox.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: 10})
		require.NoError(t, err)
		for _, msg := range batch.Messages() {
			topics = append(topics, msg.Topic)
		}
		require.NoError(t, batch.Close(t.Context()))
		return topics
	}
	assert.Contains(t, run(t, 2, "pause", "--store", store, "orders.>").stderr.String(), "'orders.*'")
	assert.Equal(t, "Paused every topic that matches orders.*.\n", do(0, "pause", "orders.*"))
	do(0, "enqueue", "--topic", "orders.new", "--payload", "1")
	assert.Equal(t, []string{"mail"}, claimable())

	refused := run(t, 1, "resume", "--store", store, "orders.new")
	assert.NotContains(t, refused.stdout.String(), "was not paused")
	assert.Contains(t, paste(t, refused.stderr.String(), "resume", "--dry-run"), "Would resume every topic that matches orders.*.")
	assert.Contains(t, run(t, 0, "resume", "--store", store, "ordrs.*").stderr.String(), "did you mean orders.*?")
	assert.Contains(t, run(t, 0, "pause", "--store", store, "--dry-run", "mial").stderr.String(), "did you mean mail?")

	do(0, "pause", "orders.placed", "orders.eu.*", "mail", "--topic", "-x")
	assert.JSONEq(t, `{"dry_run":false,"changed":["orders.placed","pattern:orders.*","pattern:orders.eu.*"],"unchanged":[],"paused_topics":["-x","mail"]}`,
		do(0, "resume", "orders.*", "--json"))
	assert.Equal(t, []string{"orders.placed", "orders.new"}, claimable())

	do(0, "pause", "--exact-topic", "orders.*")
	assert.Equal(t, []string{"orders.placed", "orders.new"}, claimable())
}

func TestAPrintedResumeTakesAnyTopicAndMoreFlags(t *testing.T) {
	t.Parallel()
	store := onTopics(t, "orders")
	do := on(t, store)
	admin, err := evtoutbox.NewAdmin(opened(t, store, connect.StoreSettings{}).Outbox, evtoutbox.AdminConfig{})
	require.NoError(t, err)
	require.NoError(t, admin.Subscribe(t.Context(), evtoutbox.Subscription{Name: "all", Topic: "*"}))
	do(0, "pause", "ab")
	for _, topic := range []string{"-x", "a*"} {
		do(0, "pause", "--exact-topic", topic)
		printed := run(t, 0, "resume", "--store", store, "--subscription", "all", "--exact-topic", topic).stderr.String()
		assert.Equal(t, "Would resume "+topic+".\n", paste(t, printed, "resume", "--dry-run"))
	}
}

// pausesOnlyTopics is a store that would take a paused pattern for a topic.
type pausesOnlyTopics struct{ evtoutbox.Store }

func (s pausesOnlyTopics) Unwrap() evtoutbox.Store { return s.Store }
func (pausesOnlyTopics) PausesPatterns() bool      { return false }

func TestAStoreThatCannotPauseAPatternSaysWhatToPaste(t *testing.T) {
	t.Parallel()
	b := build{t, []driverkit.Driver{altered(drivertest.Memory(), func(s *driverkit.Store) { s.Store = pausesOnlyTopics{s.Store} })}}
	for _, topic := range []string{"orders.placed", "orders.paid", "mail"} {
		b.run(0, "enqueue --store memory://a --payload 1 --topic", topic)
	}
	const command = "pause --store memory://a orders.paid orders.placed"
	assert.Contains(t, b.run(2, "pause --store memory://a orders.*"), "`evtoutbox "+command+"`")
	assert.Contains(t, b.run(0, command+" --json"), `"paused_topics":["orders.paid","orders.placed"]`)
}
