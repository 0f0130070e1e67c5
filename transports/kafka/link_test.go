package kafka

import (
	"context"
	"net"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/receiverkit"
)

func TestGraceGrowsForASlowBrokerAndNotForOnePause(t *testing.T) {
	ls, now := &connSet{overhead: longestGrace}, time.Now()
	for _, ago := range []time.Duration{9 * time.Second, 6 * time.Second, 3 * time.Second} {
		ls.noteLateReply(now.Add(-ago), now.Add(-ago))
	}
	assert.Equal(t, shortestGrace, ls.grace(now))

	ls.firstLate = now.Add(-4 * time.Second)
	ls.noteLateReply(now.Add(-3*time.Second), now.Add(-3*time.Second))
	assert.GreaterOrEqual(t, ls.grace(now), 6*time.Second)
}

func TestDialsFailAtOnceJustAfterASilence(t *testing.T) {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	ls := newConnSet(t.Context(), func(_ context.Context, _, host string) (net.Conn, error) {
		if host == "frozen" {
			return ours, nil
		}
		return nil, os.ErrDeadlineExceeded
	}, time.Hour)
	ls.slowUntil = time.Now().Add(time.Hour) // With no grace.

	conn, err := ls.dial(t.Context(), "tcp", "frozen")
	require.NoError(t, err)
	require.NoError(t, conn.SetReadDeadline(time.Now().Add(time.Hour)))
	_, err = conn.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	ls.slowGrace = time.Hour
	_, err = ls.dial(t.Context(), "tcp", "gone")
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)

	for _, host := range []string{"frozen", "gone"} {
		require.Contains(t, ls.silentAt, host)
		ls.silentAt[host] = time.Now().Add(time.Hour) // However slow the machine.
		_, err = ls.dial(t.Context(), "tcp", host)
		require.ErrorIs(t, err, errSilent)
		ls.silentAt[host] = time.Now().Add(-refuseFor)
		_, err = ls.dial(t.Context(), "tcp", host)
		require.NotErrorIs(t, err, errSilent)
	}
}

func TestADialToAKnownHostGetsOnlyTheGrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const dialTimeout, slow = 10 * time.Second, 4 * time.Second
		var delay atomic.Int64
		ls := newConnSet(t.Context(), func(ctx context.Context, _, _ string) (net.Conn, error) {
			needs := time.Duration(delay.Load())
			if !receiverkit.Sleep(ctx, min(needs, dialTimeout)) || needs > dialTimeout {
				return nil, os.ErrDeadlineExceeded
			}
			ours, _ := net.Pipe()
			return ours, nil
		}, longestGrace)
		for i, step := range []struct {
			host        string
			needs, took time.Duration
			err         error
		}{
			{"frozen", 0, 0, nil},
			{"frozen", time.Hour, shortestGrace, errSilent},
			{"frozen", time.Hour, shortestGrace, errSilent},
			{"frozen", 0, 0, nil},
			{"gone", time.Hour, dialTimeout, os.ErrDeadlineExceeded},
			{"gone", time.Hour, shortestGrace, errSilent},
			{"slow", slow, slow, nil},
			{"slow", slow, slow, nil},
			{"slow", 0, 0, nil},
			{"slow", slow, shortestGrace, errSilent},
			{"slow", slow, slow, nil},
		} {
			delay.Store(int64(step.needs))
			began := time.Now()
			_, err := ls.dial(t.Context(), "tcp", step.host)
			require.ErrorIs(t, err, step.err, "step %d", i)
			assert.Equal(t, step.took, time.Since(began), "step %d", i)
			time.Sleep(time.Minute) // On the test's own clock.
		}
	})
}
