//go:build unix

package chaos

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	seedFlag  = flag.Uint64("seed", 0, "replay the schedule of this seed")
	scaleFlag = flag.Float64("scale", 0, "do this much of the long run; 1 is all of it")
	keepFlag  = flag.Bool("keep", false, "keep the logs of a run that passes too")
)

// shortRate leaves the short run's machine time for other tests.
const shortRate = 120

func chooseSeed(t *testing.T) uint64 {
	seed := *seedFlag
	if seed == 0 {
		seed = 1 + rand.Uint64N(1e9)
	}
	t.Logf("seed %d", seed)
	return seed
}

// TestEveryFault plays one round on each topology. It reports recovery times and waits, and
// leaves it to the long run to fail on them.
func TestEveryFault(t *testing.T) {
	t.Parallel()
	seed := chooseSeed(t)
	for i, topology := range topologies {
		t.Run(topology.store+"/"+topology.name, func(t *testing.T) {
			if topology.name == "redis-sentinel" || topology.name == "replica" || topology.name == "kafka" {
				t.Skip("make chaos runs this, since each failover takes a quarter of a minute")
			}
			t.Parallel()
			r := startRun(t, topology, settings{seed: seed, rate: shortRate, troubleAlone: time.Second})
			timed := []recoveryKind{takeover, resumption}[i%2]
			require.NoError(t, r.play(newSchedule(seed+uint64(i), r.faults()).next(timed, healthyWait)))
			v, err := r.finish()
			require.NoError(t, err)
			t.Log("\n" + table(row(topology, v)))
			assert.NoError(t, v.err())
			assert.Positive(t, v.Committed)
		})
	}
}

func TestLongRun(t *testing.T) {
	if *scaleFlag == 0 {
		t.Skip("make chaos runs this")
	}
	seed := chooseSeed(t)
	var rows []string
	for i, topology := range topologies {
		t.Run(topology.store+"/"+topology.name, func(t *testing.T) {
			r := startRun(t, topology, settings{seed: seed, rate: topology.rate, troubleAlone: 2 * healthyWait.limit(0)})
			schedule := newSchedule(seed+uint64(i), r.faults())
			messages, faults := int64(float64(topology.messages)**scaleFlag), int(float64(topology.faults)**scaleFlag)
			require.NoError(t, r.play(round{alone: topology.silences}))
			for rounds := 0; rounds == 0 || r.tally.messages.Load() < messages || r.tally.faultCount < faults; rounds++ {
				require.NoError(t, r.play(schedule.next(takeover, resumption, resumption, resumption, healthyWait, healthyWait)))
				t.Logf("%s: %d of %d messages, %d of %d faults", time.Since(r.began).Round(time.Second), r.tally.messages.Load(), messages, r.tally.faultCount, faults)
			}
			v, err := r.finish()
			require.NoError(t, err)
			rows = append(rows, row(topology, v))
			for _, recovery := range v.recoveries {
				t.Logf("%-12s %6s  %s", recovery.kind, recovery.took, recovery.fault)
			}
			assert.NoError(t, v.err())
			assert.NoError(t, v.slowRecoveries())
			assert.NotEqual(t, "none", v.slowest(healthyWait), "no healthy message was timed")
		})
	}
	fmt.Printf("\nSeed %d\n\n%s\n", seed, table(rows...))
}

func row(topology topology, v verdict) string {
	return fmt.Sprintf("%s/%s\t%d\t%d\t%d\t%d\t%d\t%d (%s)\t%d\t%d\t%d\t%s\t%s\t%s\t%s", topology.store, topology.name,
		v.Committed, v.faults, len(v.Lost), len(v.Invented), len(v.OutOfOrder), len(v.Duplicates), v.window,
		v.poisoned, v.rolledBack, v.inDoubt, v.slowest(takeover), v.slowest(resumption), v.slowest(healthyWait), v.took.Round(time.Second))
}

func table(rows ...string) string {
	const heading = "Topology\tMessages\tFaults\tLost\tInvented\tReordered\tDuplicates (window)\tPoison\tRollbacks\tIn doubt\tSlowest takeover\tSlowest resumption\tLongest healthy wait\tTime"
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(columns, heading+"\n"+strings.Join(rows, "\n"))
	_ = columns.Flush() // It writes to memory.
	return text.String()
}
