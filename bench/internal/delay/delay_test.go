package delay_test

import (
	"crypto/rand"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/bench/internal/delay"
)

func TestDataIsDelayedOnceAndNotForEachChunk(t *testing.T) {
	const roundTrip = 500 * time.Millisecond
	echo, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer echo.Close()
	go func() {
		if conn, err := echo.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.Copy(conn, conn)
		}
	}()
	proxy, err := delay.Start("tcp", echo.Addr().String(), roundTrip)
	require.NoError(t, err)
	defer proxy.Close()
	conn, err := net.Dial("tcp", proxy.Addr())
	require.NoError(t, err)
	defer conn.Close()

	// That is 256 reads or more, which would take minutes if each waited in turn.
	sent, received := make([]byte, 32<<20), make([]byte, 32<<20)
	_, _ = rand.Read(sent)
	began := time.Now()
	require.NoError(t, conn.SetDeadline(began.Add(time.Minute)))
	go func() { _, _ = conn.Write(sent) }()
	_, err = io.ReadFull(conn, received[:1])
	require.NoError(t, err)
	assert.GreaterOrEqual(t, time.Since(began), roundTrip)
	_, err = io.ReadFull(conn, received[1:])
	require.NoError(t, err)
	assert.Equal(t, sent, received)
}
