package bench

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// BenchmarkMemory reports the peak resident size of `evtoutbox relay`, at its
// defaults, as it drains backlogs of several shapes into JetStream.
func BenchmarkMemory(b *testing.B) {
	onEachDatabase(b, func(b *testing.B, db database) {
		for _, size := range []backlog{
			{messages: 30_000, keys: 1000, payloadBytes: payloadBytes},
			{messages: 300_000, keys: 1000, payloadBytes: payloadBytes},
			{messages: 10_000, keys: 1000, payloadBytes: 64 << 10},
			{messages: 700, keys: 1000, payloadBytes: 900 << 10},
		} {
			b.Run(fmt.Sprintf("%dx%dB", size.messages, size.payloadBytes), func(b *testing.B) {
				broker := openBroker(b)
				db.fillOutbox(b, size)
				peak := broker.intoStream(b, size.messages, func() float64 {
					args := append([]string{"relay", "--transport", broker.conn.ConnectedUrl()}, db.flags()...)
					relay := testkit.Start(b, exec.CommandContext(b.Context(), binary(b), args...))
					defer relay.Kill()
					require.Eventually(b, func() bool {
						stream, err := broker.js.Stream(b.Context(), "BENCH")
						return err == nil && stream.CachedInfo().State.Msgs == uint64(size.messages)
					}, 10*time.Minute, 100*time.Millisecond)
					return peakMiB(b, relay.PID())
				})
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(peak, "peak-MiB")
			})
		}
	})
}

func peakMiB(b *testing.B, pid int) float64 {
	b.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	require.NoError(b, err)
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)[1]), 64)
	require.NoError(b, err)
	return kib / 1024
}
