//go:build unix

package chaos

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var onSQLite = topology{start: sqliteFile, brokers: 1}

func (r *run) awaitMessages(more int64) error {
	want := r.tally.messages.Load() + more
	return await("the producers commit", func(context.Context) error {
		if r.tally.messages.Load() < want {
			return errors.New("they have not")
		}
		return nil
	})
}

func TestCheckerCatchesARelayThat(t *testing.T) {
	t.Parallel()
	for defect, want := range map[defect]string{
		acksEarly: "lost", reorders: "out of order", drops: "lost", invents: "invented", damages: "damaged", abandonsEarly: "wrongly abandoned",
	} {
		t.Run(string(defect), func(t *testing.T) {
			t.Parallel()
			r := startRun(t, onSQLite, settings{seed: 1, rate: 1000, defect: defect})
			require.NoError(t, r.awaitMessages(300))
			if defect == acksEarly {
				require.NoError(t, r.inflict(strike{fault: crashFault(crashAfterAck)}))
			}
			v, err := r.finish()
			require.NoError(t, err)
			assert.ErrorContains(t, v.err(), want)
		})
	}
}

func TestCheckerCatchesACommitThatTheDatabaseUndid(t *testing.T) {
	t.Parallel()
	r := &run{t: t, broker: startBroker(t, 1)}
	r.tally.hearProducer(saidCommitted + " GONE 3")
	v, err := r.judge(nil)
	require.NoError(t, err)
	assert.ErrorContains(t, v.err(), "1 commits undone by the database (GONE)")
}

func TestSlowRecoveryIsCaught(t *testing.T) {
	v := verdict{lease: shortLease, recoveries: []recovery{{takeover, "relay killed", shortLease + 5*time.Second}, {resumption, "broker killed", 5 * time.Second}}}
	require.NoError(t, v.slowRecoveries())
	v.recoveries[0].took++
	v.recoveries[1].took++
	assert.ErrorContains(t, v.slowRecoveries(), "relay killed")
	assert.ErrorContains(t, v.slowRecoveries(), "broker killed")
}
