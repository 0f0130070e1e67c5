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

var onSQLite = topology{start: sqliteFile, broker: jetStream(1)}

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

func TestCheckerCatchesARelayThatHoldsUpHealthyMessages(t *testing.T) {
	t.Parallel()
	r := startRun(t, onSQLite, settings{seed: 1, rate: calmRate, defect: takesTurns, troubleAlone: healthyWait.limit(0) + 2*time.Second})
	require.NoError(t, r.inflict(strike{fault: webhookFaults()[0], alone: true}))
	v, err := r.finish()
	require.NoError(t, err)
	assert.NoError(t, v.err())
	assert.ErrorContains(t, v.slowRecoveries(), `healthy wait after "some keys hang"`)
}

func TestOnlyHealthyMessagesInASpellAreTimed(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	s := spell{afflicts: func(account int) bool { return account == 1 }, began: at(10), ended: at(20)}
	postings := []posting{{ID: "before", Messages: 1}, {ID: "afflicted", Account: 1, Messages: 1}, {ID: "after", Messages: 1}, {ID: "healthy", Messages: 2}}
	committed := map[string]time.Time{"before": at(9), "afflicted": at(11), "after": at(21), "healthy": at(19)}
	arrived := map[string]time.Time{"before-0": at(99), "afflicted-0": at(99), "after-0": at(99), "healthy-0": at(20), "healthy-1": at(22)}

	longest, _ := s.longestWait(postings, committed, arrived)
	assert.Equal(t, 3*time.Second, longest)
	_, found := s.longestWait(postings[:3], committed, arrived)
	assert.False(t, found)
}

func TestCheckerCatchesACommitThatTheDatabaseUndid(t *testing.T) {
	t.Parallel()
	r := &run{t: t, broker: startBroker(t, 1), webhooks: new(webhooks)}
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
