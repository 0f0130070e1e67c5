package kafka

import (
	"context"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGraceGrowsForASlowBrokerAndNotForOnePause(t *testing.T) {
	ls, now := &links{overhead: longestGrace}, time.Now()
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
	ls := newLinks(t.Context(), func(_ context.Context, _, host string) (net.Conn, error) {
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
