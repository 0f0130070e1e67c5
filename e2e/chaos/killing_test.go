//go:build unix

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/internal/testkit/mongotest"
	"github.com/evtoutbox/outbox/internal/testkit/mysqltest"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
)

// This file is for the runs whose only fault is that relays are killed, so that one
// server of each kind will do.

var singleServers = map[string]func(*testing.T) string{
	"postgres": func(t *testing.T) string { return pgtest.Database(t) },
	"mongodb":  func(t *testing.T) string { return mongotest.Database(t) },
	"mysql":    func(t *testing.T) string { return mysqltest.MySQL.Database(t) },
	"sqlite":   func(t *testing.T) string { return "sqlite:" + filepath.Join(t.TempDir(), "bank.db") },
}

// onEachServer runs the test on each store. A short run shares the machine with other
// tests, and a long one has it for so many stores at once.
func onEachServer(t *testing.T, storesAtOnce int, test func(t *testing.T, start func(*testing.T) *run)) {
	if *scaleFlag == 0 {
		t.Parallel()
	}
	seed := chooseSeed(t)
	inTurns(storesAtOnce, slices.Sorted(maps.Keys(singleServers)), func(_ int, store string) {
		t.Run(store, func(t *testing.T) {
			test(t, func(t *testing.T) *run {
				r := &run{t: t, settings: settings{seed: seed}, lease: shortLease, database: database{url: singleServers[store](t)}}
				if store == "mongodb" {
					r.lease = mongoLease
				}
				r.openLogs()
				r.openStore()
				return r
			})
		})
	})
}

// scaled is so many at full scale, and the least in a short run.
func scaled(full, least int) int { return max(int(float64(full)**scaleFlag), least) }

func (r *run) binary() string {
	return testkit.BuildBinary(r.t, "github.com/evtoutbox/outbox/cmd/evtoutbox")
}

// configFile adds the store and the lease to the settings.
func (r *run) configFile(settings string) string {
	path := filepath.Join(r.t.TempDir(), "relay.yaml")
	require.NoError(r.t, os.WriteFile(path, fmt.Appendf(nil, "store: %q\nlease: %s\n%s", r.database.url, r.lease, settings), 0o600))
	return path
}

// keepKilling runs a relay for each file, and kills one of them about every so often. Stop
// leaves them all running, and returns the number of kills.
func (r *run) keepKilling(every time.Duration, files ...string) (stop func() int) {
	var relays []*process
	for i, file := range files {
		command := func() (*exec.Cmd, error) { return exec.Command(r.binary(), "relay", "--config", file), nil }
		relays = append(relays, r.newProcess(fmt.Sprint("relay-", i), command, func(string) {}))
	}
	var (
		killing sync.WaitGroup
		kills   int
		err     error
	)
	ctx, cancel := context.WithCancel(r.t.Context())
	r.t.Cleanup(killing.Wait)
	killing.Go(func() {
		for random := rand.New(rand.NewPCG(r.seed, 1)); err == nil; kills++ {
			select {
			case <-time.After(every/2 + time.Duration(random.Int64N(int64(every)))):
				err = relays[random.IntN(len(relays))].restart()
			case <-ctx.Done():
				return
			}
		}
	})
	return func() int {
		cancel()
		killing.Wait()
		require.NoError(r.t, err)
		return kills
	}
}

// awaitEmpty waits until the outbox, and then each of these subscriptions, has delivered everything.
func (r *run) awaitEmpty(subscriptions ...string) error {
	admins := []*evtoutbox.Admin{r.admin}
	for _, name := range subscriptions {
		queue, err := r.admin.Queue(name)
		if err != nil {
			return err
		}
		admins = append(admins, queue)
	}
	return await("the backlog drains", func(ctx context.Context) error {
		for _, admin := range admins {
			// With so many kills a message may rightly be taken for poison.
			poisoned := evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusAbandoned}, ErrorContains: "never reported back"}
			_, retryErr := admin.Repair(ctx, evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, Filter: poisoned})
			page, err := admin.List(ctx, evtoutbox.ListRequest{Limit: 1})
			if len(page.Records) > 0 {
				left := page.Records[0]
				return fmt.Errorf("%s is %s, after the attempts %+v and the error %q", left.ID, left.Status, left.Attempts, left.LastError)
			}
			if err := cmp.Or(retryErr, err); err != nil {
				return err
			}
			if page.Next != "" { // Its one message was delivered while the page was read.
				return errors.New("there are more")
			}
		}
		return nil
	})
}

// A sink is a webhook that takes everything, unless it is down.
type sink struct {
	webhooks

	down atomic.Bool
}

func startSink(t *testing.T) *sink {
	s := new(sink)
	server := httptest.NewServer(s)
	t.Cleanup(server.Close)
	s.url = server.URL
	return s
}

func (s *sink) ServeHTTP(reply http.ResponseWriter, r *http.Request) {
	payload, err := io.ReadAll(r.Body)
	if s.down.Load() {
		err = errors.New("down")
	}
	if err != nil {
		http.Error(reply, err.Error(), http.StatusServiceUnavailable)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.accepted = append(s.accepted, arrival{r.Header.Get(evtoutbox.HeaderID), payload, time.Now()})
}
