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

// calmRate is the messages a second of a run that leaves the machine time to spare.
const calmRate = 120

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
		t.Run(topology.String(), func(t *testing.T) {
			if topology.longOnly {
				t.Skip("make chaos runs this, since its servers are slow")
			}
			t.Parallel()
			r := startRun(t, topology, settings{seed: seed, rate: calmRate, troubleAlone: time.Second})
			timed := []recoveryKind{takeover, resumption}[i%2]
			require.NoError(t, r.play(newSchedule(seed+uint64(i), r.faults()).next(timed, healthyWait)))
			v, err := r.finish()
			require.NoError(t, err)
			t.Log("\n" + table(row(topology.String(), v)))
			assert.NoError(t, v.err())
			assert.Positive(t, v.Committed)
		})
	}
}

func row(name string, v verdict) string {
	return fmt.Sprintf("%s\t%d\t%d\t%d\t%d\t%d\t%d (%s)\t%d\t%d\t%d\t%s\t%s\t%s\t%s", name,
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
