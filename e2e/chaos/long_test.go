//go:build unix

package chaos

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	atOnceFlag      = flag.Int("at-once", 1, "how many topologies have their storms at once in the long run")
	timedAtOnceFlag = flag.Int("timed-at-once", 2, "how many have their recoveries timed at once")
)

// What a full long run must reach.
const (
	leastMessages, leastFaults           = 3_000_000, 2000
	leastMySQLMessages, leastMySQLFaults = 500_000, 200
)

// TestLongRun makes two passes over the topologies. No recovery is timed until every storm
// at full rate has ended, so a busy machine cannot make one look slow.
func TestLongRun(t *testing.T) {
	if *scaleFlag == 0 {
		t.Skip("make chaos runs this")
	}
	require.Positive(t, min(*atOnceFlag, *timedAtOnceFlag), "-at-once and -timed-at-once")
	t.Setenv("GOGC", "400") // With such small heaps, the child processes would collect many times a second.
	seed, began := chooseSeed(t), time.Now()
	sums := make([]verdict, len(topologies))
	var started atomic.Int64
	pass := func(name string, atOnce int, play func(t *testing.T, i int) *run) {
		inTurns(atOnce, topologies, func(i int, topology topology) {
			t.Run(topology.String()+"/"+name, func(t *testing.T) {
				started.Add(1)
				v, err := play(t, i).finish()
				require.NoError(t, err)
				sums[i] = sums[i].plus(v)
				fmt.Printf("\nAfter %s\n%s\n", time.Since(began).Round(time.Second), table(row(topology.String()+"/"+name, v)))
				assert.NoError(t, v.err())
				if name == "timed" {
					assertRecoveries(t, v)
				}
			})
		})
	}
	pass("storms", *atOnceFlag, func(t *testing.T, i int) *run { return playStorms(t, topologies[i], seed+uint64(i)) })
	pass("timed", *timedAtOnceFlag, func(t *testing.T, i int) *run { return playTimed(t, topologies[i], seed+uint64(len(topologies)+i)) })

	var rows []string
	for i, sum := range sums {
		if sum.faults > 0 {
			rows = append(rows, row(topologies[i].String(), sum))
		}
	}
	all := total(sums, "")
	all.took = time.Since(began)
	fmt.Printf("\nSeed %d\n\n%s\n", seed, table(append(rows, row("total", all))...))
	if *scaleFlag >= 1 && int(started.Load()) == 2*len(topologies) {
		assert.NoError(t, shortfall(sums))
	}
}

// inTurns calls do for each item in order, with so many calls under way at once.
func inTurns[T any](atOnce int, items []T, do func(int, T)) {
	var running sync.WaitGroup
	turns := make(chan struct{}, atOnce)
	for i, item := range items {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			do(i, item)
		})
	}
	running.Wait()
}

// playTimed has a storm first, so that the relays whose recovery is timed have been through one.
func playTimed(t *testing.T, topology topology, seed uint64) *run {
	r := startRun(t, topology, settings{seed: seed, rate: min(calmRate, topology.rate), troubleAlone: 2 * healthyWait.limit(0)})
	schedule := newSchedule(seed, r.faults())
	round := schedule.next(schedule.timedKinds(*scaleFlag)...)
	silences := int(math.Round(float64(len(topology.silences)) * min(*scaleFlag, 1)))
	round.alone = slices.Concat(round.alone, topology.silences[:silences])
	require.NoError(t, r.play(round))
	return r
}

func assertRecoveries(t *testing.T, v verdict) {
	for _, recovery := range v.recoveries {
		t.Logf("%-12s %6s  %s", recovery.kind, recovery.took, recovery.fault)
	}
	assert.NoError(t, v.slowRecoveries())
	for _, kind := range recoveryKinds {
		if kind != takeover || *scaleFlag >= 1 { // The only relay that a short run kills may hold nothing.
			assert.NotEqual(t, "none", v.slowest(kind), "no %s was timed", kind)
		}
	}
}

// stormInFlight makes claims larger, and so each message much cheaper.
const stormInFlight = 3000

// playStorms does the topology's share. Little gets through a storm, so after each one it waits until
// the messages have reached the same part of their share as the faults.
func playStorms(t *testing.T, topology topology, seed uint64) *run {
	messages, faults := int64(scaled(topology.messages, 1)), scaled(topology.faults, 1)
	r := startRun(t, topology, settings{seed: seed, rate: topology.rate, enough: messages, inFlight: stormInFlight})
	schedule := newSchedule(seed, r.faults())
	for r.tally.faultsSoFar() < faults {
		require.NoError(t, r.play(schedule.next()))
		require.NoError(t, r.awaitShare(messages*int64(min(r.tally.faultsSoFar(), faults))/int64(faults)))
		t.Logf("%s: %d of %d messages, %d of %d faults", time.Since(r.began).Round(time.Second), r.tally.messages.Load(), messages, r.tally.faultsSoFar(), faults)
	}
	return r
}

// awaitShare waits for as long as producers keep committing.
func (r *run) awaitShare(count int64) error {
	for seen := r.tally.messages.Load(); seen < count; seen = r.tally.messages.Load() {
		err := await("more messages are committed", func(context.Context) error {
			if r.tally.messages.Load() == seen {
				return errors.New("none has been")
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// total adds up the topologies of one store, or with "" of all.
func total(sums []verdict, store string) (all verdict) {
	for i, sum := range sums {
		if store == "" || topologies[i].store == store {
			all = all.plus(sum)
		}
	}
	return all
}

// shortfall takes a verdict for each topology.
func shortfall(sums []verdict) error {
	atLeast := func(what string, v verdict, messages, faults int) error {
		if v.Committed >= messages && v.faults >= faults {
			return nil
		}
		return fmt.Errorf("%s had %d messages and %d faults, and must have %d and %d", what, v.Committed, v.faults, messages, faults)
	}
	return errors.Join(atLeast("the run", total(sums, ""), leastMessages, leastFaults), atLeast("MySQL", total(sums, "mysql"), leastMySQLMessages, leastMySQLFaults))
}

func TestTheSharesMakeAFullRun(t *testing.T) {
	sums := make([]verdict, len(topologies))
	for i, topology := range topologies {
		sums[i].Committed, sums[i].faults = topology.messages, topology.faults
	}
	require.NoError(t, shortfall(sums))

	sums[slices.IndexFunc(topologies, func(t topology) bool { return t.String() == "mysql/server" })] = verdict{}
	assert.ErrorContains(t, shortfall(sums), "the run had")
	assert.ErrorContains(t, shortfall(sums), "MySQL had")
}
