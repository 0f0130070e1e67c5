//go:build unix

package polyglot

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/ledger"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

func TestMain(m *testing.M) { testkit.Main(m) }

const (
	topic = "accounts.deposited"

	// A cast to bytea, or a wrong encoding, would change this.
	note = `C:\new\x41 "Zoë's" 顧客`
)

// deposit is the examples' request and, with its version, their message.
type deposit struct {
	Account string `json:"account"`
	Amount  int    `json:"amount"`
	Note    string `json:"note"`
	Version int    `json:"version,omitempty"`
}

// A producer commits a deposit and its message.
type producer func(deposit) error

func TestOrderedAcrossLanguages(t *testing.T) {
	t.Run("postgres/typescript", func(t *testing.T) {
		url := migrated(t, pgtest.Database(t))
		requireOrder(t, url, map[string]producer{"typescript": typescript(t, url), "go": goOnPostgres(t, url)})
	})
	t.Run("postgres/psql", func(t *testing.T) {
		url := migrated(t, pgtest.Database(t))
		requireOrder(t, url, map[string]producer{"psql": psql(t, url), "go": goOnPostgres(t, url)})
	})
	t.Run("mongodb/typescript", func(t *testing.T) {
		url := migrated(t, mongotest.Database(t))
		requireOrder(t, url, map[string]producer{"typescript": typescript(t, url), "go": goOnMongoDB(t, url)})
	})
}

// requireOrder has the producers take turns on each account, and then race. Either
// way an account's versions say in which order its deposits committed.
func requireOrder(t *testing.T, url string, producers map[string]producer) {
	t.Helper()
	const rounds = 4
	accounts, languages := []string{"ada", "bo", "cy"}, slices.Sorted(maps.Keys(producers))
	takeTurns := func() {
		for range rounds {
			for _, language := range slices.Backward(languages) { // The example goes first, and makes the table.
				for _, account := range accounts {
					require.NoError(t, producers[language](deposit{Account: account, Amount: 5, Note: note}), language)
				}
			}
		}
	}

	// With a backlog, order has to come from what the producers stored.
	takeTurns()
	consumer := &consumer{t: t, senders: map[string]int{}, refused: map[string]bool{}}
	server := httptest.NewServer(consumer)
	t.Cleanup(server.Close)
	for range 2 {
		relay := exec.Command(binary(t), "relay", "--store", url, "--transport", server.URL, "--backoff-min", "20ms", "--poll", "200ms")
		relay.Stderr = t.Output()
		testkit.Start(t, relay)
	}
	takeTurns()
	var racers sync.WaitGroup
	for language, produce := range producers {
		racers.Go(func() {
			for _, account := range slices.Repeat(accounts, rounds) {
				assert.NoError(t, produce(deposit{Account: account, Amount: 5, Note: note}), language)
			}
		})
	}
	racers.Wait()

	const each = 3 * rounds
	for _, account := range accounts {
		for version := range each * len(producers) {
			consumer.ledger.Committed(ledger.Entry{ID: fmt.Sprint(account, version+1), Key: account})
		}
	}
	assert.Eventually(t, func() bool { return len(consumer.ledger.Report().Lost) == 0 }, 3*time.Minute, 20*time.Millisecond)
	require.NoError(t, consumer.ledger.Report().Err())
	consumer.mu.Lock()
	defer consumer.mu.Unlock()
	for _, language := range languages {
		assert.GreaterOrEqual(t, consumer.senders[language], each*len(accounts), language)
	}
}

// consumer refuses every fifth version once, which gives the next a chance to overtake.
type consumer struct {
	t      *testing.T
	ledger ledger.Ledger

	mu      sync.Mutex
	senders map[string]int
	refused map[string]bool
}

func (c *consumer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var got deposit
	assert.NoError(c.t, json.NewDecoder(r.Body).Decode(&got))
	assert.Equal(c.t, deposit{Account: got.Account, Amount: 5, Note: note, Version: got.Version}, got)
	assert.Equal(c.t, topic, r.Header.Get(evtoutbox.HeaderTopic))
	assert.Equal(c.t, "account-"+got.Account, r.Header.Get(evtoutbox.HeaderKey))

	c.mu.Lock()
	defer c.mu.Unlock()
	name := fmt.Sprint(got.Account, got.Version)
	if got.Version%5 == 0 && !c.refused[name] {
		c.refused[name] = true
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	c.senders[r.Header.Get("Producer")]++
	c.ledger.Arrived(name)
}

func TestAtomicWhenTheOutboxIsMissing(t *testing.T) {
	url := pgtest.Database(t)
	for language, produce := range map[string]producer{"typescript": typescript(t, url), "psql": psql(t, url)} {
		require.Error(t, produce(deposit{Account: "ada", Amount: 5}), language)
	}
	output, err := exec.Command(program(t, "psql"), url, "-XAtc", "SELECT count(*) FROM accounts").CombinedOutput()
	require.NoError(t, err, "%s", output)
	assert.Equal(t, "0", strings.TrimSpace(string(output)))
}

func binary(t *testing.T) string {
	t.Helper()
	return testkit.BuildBinary(t, "github.com/evtoutbox/outbox/cmd/evtoutbox")
}

func migrated(t *testing.T, url string) string {
	t.Helper()
	output, err := exec.Command(binary(t), "migrate", "--store", url).CombinedOutput()
	require.NoError(t, err, "%s", output)
	return url
}
