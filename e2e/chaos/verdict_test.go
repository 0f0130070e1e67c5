//go:build unix

package chaos

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/ledger"
)

// A tally is what the harness has seen during a run.
type tally struct {
	// messages is how many the producers were told they had committed.
	messages, diskFull atomic.Int64

	mu         sync.Mutex
	outcomes   map[string]string    // by posting
	heardAt    map[string]time.Time // when each outcome was
	faults     map[string]int
	faultCount int
	abandoned  []evtoutbox.Record
	recoveries []recovery
	spells     []spell
}

func (t *tally) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.outcomes == nil {
		t.outcomes, t.heardAt, t.faults = map[string]string{}, map[string]time.Time{}, map[string]int{}
	}
	change()
}

func (t *tally) hearProducer(line string) {
	var (
		outcome, id string
		messages    int64
	)
	_, _ = fmt.Sscan(line, &outcome, &id, &messages) // Another line has no outcome that counts.
	switch outcome {
	case saidCommitted:
		t.messages.Add(messages)
	case saidDiskFull:
		t.diskFull.Add(1)
	}
	t.update(func() { t.outcomes[id], t.heardAt[id] = outcome, time.Now() })
}

func (t *tally) noteFault(name string) {
	t.update(func() { t.faults[name]++; t.faultCount++ })
}

func (t *tally) faultsSoFar() (count int) {
	t.update(func() { count = t.faultCount })
	return count
}

func (t *tally) noteAbandoned(record evtoutbox.Record) {
	t.update(func() { t.abandoned = append(t.abandoned, record) })
}

// A verdict compares the business table with the stream and the webhooks.
type verdict struct {
	ledger.Report

	// Of the transactions: those in the table whose producers never heard so, and those
	// rolled back on purpose.
	inDoubt, rolledBack int
	// undone were reported as committed, and are not in the table.
	undone []string
	// lockedOut met a deadlock or a lock timeout.
	lockedOut []string
	// damaged arrived with another payload.
	damaged []string
	// poisoned is how many were rightly abandoned, and misjudged describes the others.
	poisoned  int
	misjudged []string

	faults     int
	recoveries []recovery
	lease      time.Duration
	window     time.Duration
	took       time.Duration
}

// poisonGap is the unreported attempts that the spec asks for.
const poisonGap = 4

func (r *run) judge(postings []posting) (verdict, error) {
	r.tally.mu.Lock()
	defer r.tally.mu.Unlock()
	v := verdict{faults: r.tally.faultCount, recoveries: r.tally.recoveries, lease: r.lease, window: r.broker.dropsRepeatsFor(), took: time.Since(r.began)}

	var book ledger.Ledger
	stored := make(map[string]bool, len(postings))
	for _, p := range postings {
		stored[p.ID] = true
		if r.tally.outcomes[p.ID] != saidCommitted && p.Account != canaryAccount {
			v.inDoubt++
		}
		for _, msg := range p.messages() {
			book.Committed(ledger.Entry{ID: msg.ID, Key: msg.Key})
		}
	}
	for id, outcome := range r.tally.outcomes {
		switch {
		case outcome == saidCommitted && !stored[id]:
			v.undone = append(v.undone, id)
		case outcome == saidLockedOut:
			v.lockedOut = append(v.lockedOut, id)
		case outcome == saidRolledBack:
			v.rolledBack++
		}
	}
	for _, record := range r.tally.abandoned {
		if record.Reason == evtoutbox.ReasonPoison && record.Attempts.Gap()-record.Cleared >= poisonGap {
			v.poisoned++
		} else {
			v.misjudged = append(v.misjudged, fmt.Sprintf("%s as %s after %+v: %s", record.ID, record.Reason, record.Attempts, record.LastError))
		}
	}
	arrived := map[string]time.Time{}
	note := func(a arrival) {
		if book.Arrived(a.id); !bytes.Equal(a.payload, payloadOf(a.id)) {
			v.damaged = append(v.damaged, a.id)
		}
		arrived[a.id] = cmp.Or(arrived[a.id], a.at)
	}
	r.webhooks.readAll(note)
	err := r.broker.readAll(postings, note)
	for _, s := range r.tally.spells {
		if took, found := s.longestWait(postings, r.tally.heardAt, arrived); found {
			v.recoveries = append(v.recoveries, recovery{healthyWait, s.fault, took})
		}
	}
	v.Report = book.Report()
	return v, err
}

// plus adds the figures that a row shows.
func (v verdict) plus(other verdict) verdict {
	v.Committed += other.Committed
	v.Lost, v.Invented = slices.Concat(v.Lost, other.Lost), slices.Concat(v.Invented, other.Invented)
	v.OutOfOrder, v.Duplicates = slices.Concat(v.OutOfOrder, other.OutOfOrder), slices.Concat(v.Duplicates, other.Duplicates)
	v.inDoubt += other.inDoubt
	v.rolledBack += other.rolledBack
	v.poisoned += other.poisoned
	v.faults += other.faults
	v.recoveries = slices.Concat(v.recoveries, other.recoveries)
	v.window = max(v.window, other.window)
	v.took += other.took
	return v
}

// err describes the broken guarantees.
func (v verdict) err() error {
	describe := func(kind string, cases []string) error {
		if len(cases) == 0 {
			return nil
		}
		return fmt.Errorf("%d %s (%s)", len(cases), kind, strings.Join(cases[:min(len(cases), 3)], ", "))
	}
	return errors.Join(v.Err(), describe("commits undone by the database", v.undone), describe("damaged", v.damaged), describe("wrongly abandoned", v.misjudged),
		describe("deadlocks or lock timeouts of producers", v.lockedOut))
}

// slowRecoveries describes those that were over their limits.
func (v verdict) slowRecoveries() (err error) {
	for _, r := range v.recoveries {
		if r.took > r.kind.limit(v.lease) {
			err = errors.Join(err, fmt.Errorf("%s after %q took %s, which is over %s", r.kind, r.fault, r.took, r.kind.limit(v.lease)))
		}
	}
	return err
}

// slowest gives the longest recovery of a kind, and how many there were.
func (v verdict) slowest(kind recoveryKind) string {
	var (
		longest time.Duration
		count   int
	)
	for _, r := range v.recoveries {
		if r.kind == kind {
			longest, count = max(longest, r.took), count+1
		}
	}
	return cmp.Or(map[int]string{0: "none"}[count], fmt.Sprintf("%.1f s of %d", longest.Seconds(), count))
}
