package mysql_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mysql"
)

// listen returns once the store is listening, with its count of wake-ups at zero.
func listen(t *testing.T, store evtoutbox.Listener) (wakes *atomic.Int64, ended <-chan error) {
	wakes, result := &atomic.Int64{}, make(chan error, 1)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		result <- store.Listen(ctx, func() { wakes.Add(1) })
		close(result)
	}()
	t.Cleanup(func() { cancel(); <-result })
	eventually(t, "it listens", func() bool { return wakes.Swap(0) > 0 })
	return wakes, result
}

func TestStoresOnOnePoolShareAPollThatQuickensUnderTraffic(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		var polls, shared atomic.Int64
		other, db := connect(t, url), connectHooked(t, url, func(statement string, run func() error) error {
			if tables := strings.Count(statement, "MAX(seq)"); tables > 0 {
				polls.Add(1)
				shared.Store(int64(tables))
			}
			return run()
		})
		var wakes []*atomic.Int64
		var ended []<-chan error
		for i := range 3 {
			woken, result := listen(t, migrated(t, db, mysql.Config{Table: fmt.Sprint("t", i)}))
			wakes, ended = append(wakes, woken), append(ended, result)
		}
		eventually(t, "one statement polls all", func() bool { return shared.Load() == 3 })

		// Load can only make the polls fewer.
		began, before := time.Now(), polls.Load()
		eventually(t, "it goes on polling", func() bool { return polls.Load() >= before+4 })
		assert.Greater(t, time.Since(began), 400*time.Millisecond, "an idle poll")

		eventually(t, "it polls more often than when idle", func() bool {
			began, before = time.Now(), polls.Load()
			execute(t, other, "INSERT INTO t1 (topic, payload) VALUES ('t', '')")
			eventually(t, "it polls", func() bool { return polls.Load() >= before+10 })
			return time.Since(began) < time.Second
		})
		assert.Equal(t, []bool{false, true, false}, []bool{wakes[0].Load() > 0, wakes[1].Load() > 0, wakes[2].Load() > 0})

		execute(t, other, "DROP TABLE t0")
		assert.ErrorIs(t, <-ended[0], evtoutbox.ErrSetup)
		execute(t, other, "INSERT INTO t2 (topic, payload) VALUES ('t', '')")
		eventually(t, "the others still hear", func() bool { return wakes[2].Load() > 0 })
	})
}

func TestALateCommitWakes(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		other := connect(t, url)
		producer, late := migrated(t, other, mysql.Config{}), begin(t, other)
		_, err := producer.Enqueue(t.Context(), late, note("late"))
		require.NoError(t, err)
		commit(t, other, producer, note("prompt"))
		wakes, _ := listen(t, migrated(t, connect(t, url), mysql.Config{}))
		require.NoError(t, late.Commit())
		eventually(t, "it wakes", func() bool { return wakes.Load() > 0 })
	})
}

func TestAReceiveInThisProcessWakesWithNoPoll(t *testing.T) {
	onEachServer(t, func(t *testing.T, url string) {
		var stalled atomic.Bool
		resume := make(chan struct{})
		defer close(resume)
		inbox := migratedInbox(t, connectHooked(t, url, func(statement string, run func() error) error {
			if stalled.Load() && strings.Contains(statement, "MAX(seq)") {
				<-resume
			}
			return run()
		}), mysql.InboxConfig{})
		wakes, _ := listen(t, inbox)
		stalled.Store(true)
		_, err := inbox.Receive(t.Context(), note("a"))
		require.NoError(t, err)
		assert.Positive(t, wakes.Load())
	})
}
