package bench

import (
	"os/exec"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/bench/internal/figures"
	"github.com/evtoutbox/outbox/internal/testkit"
)

// BenchmarkMemory reports the peak resident size of `evtoutbox relay`, at its
// defaults, as it drains backlogs of several shapes into JetStream.
func BenchmarkMemory(b *testing.B) {
	onBothServers(b, func(b *testing.B, s site) {
		program := buildBinary(b)
		shape := func(name string, messages, payloadBytes int) contender {
			size := backlogOf(messages)
			size.payloadBytes = payloadBytes
			return contender{name, func(t testing.TB) figures.Sample { return s.peakResident(t, program, size) }}
		}
		compare(b, s, 1,
			shape("30,000 messages", 30_000, payloadBytes), shape("300,000 messages", 300_000, payloadBytes),
			shape("10,000 of 64 KiB", 10_000, 64<<10), shape("700 of 900 KiB", 700, 900<<10))
	})
}

func (s site) peakResident(t testing.TB, program string, size backlog) figures.Sample {
	t.Helper()
	o, to := s.db.outbox(t, s, 0), s.newStream(t)
	o.fill(t, size)
	relay := testkit.Start(t, exec.Command(program, append([]string{"relay", "--transport", s.broker.url}, o.flags...)...))
	for to.stored(t) < size.messages {
		select {
		case <-relay.Exited():
			require.FailNow(t, "the relay ended", "%v", relay.Wait())
		case <-time.After(100 * time.Millisecond):
		}
	}
	process, err := procfs.NewProc(relay.PID())
	require.NoError(t, err)
	status, err := process.NewStatus()
	require.NoError(t, err)
	return figures.Sample{figures.Resident: float64(status.VmHWM) / (1 << 20)}
}
