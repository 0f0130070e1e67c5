package inspect

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// This file finds what stops a whole outbox.

const (
	// overdueAfter allows for an idle relay's pause between reports, and for one that failed.
	overdueAfter = 25 * time.Second

	// loopLength is how many relays must fail one after another to make a crash loop.
	loopLength = 3
	// loopMemory is how long a loop lasts after its last failure. Kubernetes waits up to five minutes to restart.
	loopMemory = 6 * time.Minute
	// minUptimeToEndLoop is the least time that a relay must run to end a crash loop.
	minUptimeToEndLoop = 10 * time.Second
	// usefulAfter is long enough for a relay to deliver, even if it fails in the end.
	usefulAfter = time.Minute
)

const unrecorded = "A relay leaves no record if it is of an earlier release, lacks the privilege to write one, or is run by PublishOnce."

func (e *diagnoser) isOverdue(r evtoutbox.RelayRecord) bool {
	return e.now.Sub(r.Reported) > overdueAfter
}

// findOutboxWideCause reports one cause at most. If nothing can go, it explains every topic.
func (e *diagnoser) findOutboxWideCause(ctx context.Context) error {
	if e.FleetUnknown != "" {
		return nil
	}
	var waiting evtoutbox.Counts
	for _, t := range e.tables {
		_, sum := t.peek(anyTopic)
		Add(&waiting, sum)
	}
	held := Backlog(waiting) > 0 && waiting.OldestUndelivered >= e.minWait
	recorded := len(e.Fleet.Live)+len(e.Fleet.Gone) > 0
	if !recorded {
		if !held {
			return nil
		}
		if atWork, err := e.hasSignsOfWork(ctx, waiting); atWork || err != nil {
			return err
		}
	}

	f, halted := e.storeOutage()
	switch loop := e.crashLoop(); {
	case e.Fleet.ReadOnly != "" && (halted || len(e.active) == 0):
		f, halted = e.readOnly(), true
	case f.Cause != "":
	case loop != nil:
		f = e.loopFinding(loop)
		lasts := func(r evtoutbox.RelayRecord) bool { return uptimeOf(r) >= min(uptimeToEndLoop(loop), usefulAfter) }
		halted = len(e.active) == 0 || held && !slices.ContainsFunc(e.active, lasts)
	case e.allWereStopped() && waiting.ByStatus[evtoutbox.StatusProcessing] > 0:
		// They gave their claims back, so these are of a relay that leaves no record, or was killed long ago.
		if live, err := e.hasLiveClaims(ctx, waiting); live || err != nil {
			return err
		}
		f, halted = e.noRelay(), true
	case len(e.active) == 0 && (held || len(e.Fleet.Live) == 0):
		f, halted = e.noRelay(), true
	default:
		return nil
	}
	if f.Level = Warning; halted {
		for _, t := range e.tables {
			t.take(anyTopic)
		}
		// A deploy may stop one relay a moment before it starts the next.
		if f.holdsUp(waiting); f.Cause != NoRelay || held || f.Waiting > 0 && !e.allWereStopped() {
			f.Level = Critical
		}
		e.active = nil // What they last said of their routes no longer holds.
	}
	e.add(f)
	return nil
}

// allWereStopped reports whether every relay on record was stopped on request.
func (e *diagnoser) allWereStopped() bool {
	return len(e.Fleet.Live) == 0 && !slices.ContainsFunc(e.Fleet.Gone, func(r evtoutbox.RelayRecord) bool { return !r.Stopped || r.Error != "" })
}

// hasSignsOfWork looks for a relay that leaves no record: by its claims, or by a retry that it set lately.
func (e *diagnoser) hasSignsOfWork(ctx context.Context, waiting evtoutbox.Counts) (bool, error) {
	if claimed, err := e.hasLiveClaims(ctx, waiting); claimed || err != nil {
		return true, err
	}
	for _, t := range e.tables {
		if _, sum := t.peek(anyTopic); sum.ByStatus[evtoutbox.StatusRetrying] == 0 {
			continue
		}
		retrying, err := t.oldest(ctx, "", evtoutbox.StatusRetrying)
		if err != nil || slices.ContainsFunc(retrying, func(r evtoutbox.Record) bool { return e.now.Sub(r.RetryAt) < heldAfter }) {
			return true, err
		}
	}
	return false, nil
}

// hasLiveClaims reports whether messages are in flight, other than those that a killed relay may
// have left. With no relay to free them, its claims stay for ever.
func (e *diagnoser) hasLiveClaims(ctx context.Context, waiting evtoutbox.Counts) (bool, error) {
	if inFlight := waiting.ByStatus[evtoutbox.StatusProcessing] > 0; !inFlight || e.Fleet.LastFailure.IsZero() {
		return inFlight, nil
	}
	sinceKill := e.now.Sub(e.Fleet.LastFailure) - overdueAfter
	for _, t := range e.tables {
		if _, sum := t.peek(anyTopic); sum.ByStatus[evtoutbox.StatusProcessing] == 0 {
			continue
		}
		claimed, err := t.oldest(ctx, "", evtoutbox.StatusProcessing)
		if err != nil || slices.ContainsFunc(claimed, func(r evtoutbox.Record) bool { return e.waitOf(r) < sinceKill }) {
			return true, err
		}
	}
	return false, nil
}

func (e *diagnoser) readOnly() Finding {
	return Finding{
		Cause:    ReadOnly,
		Summary:  "The store is read-only, so no relay can claim a message" + because(e.Fleet.ReadOnly),
		Advice:   "Make the database writable, or point the relays and this command at the primary. Running relays then resume by themselves.",
		Remedies: e.checkStore("To confirm that it takes writes"),
	}
}

// noteReplica is for a reader on a standby, whose relays do write somewhere.
func (e *diagnoser) noteReplica() {
	if e.Fleet.ReadOnly != "" && len(e.Findings) > 0 && !slices.ContainsFunc(e.Findings, func(f Finding) bool { return f.Cause == ReadOnly }) {
		e.add(Finding{
			Cause: ReadOnly, Level: Note,
			Summary: "The store takes no writes on this connection" + because(e.Fleet.ReadOnly),
			Advice:  "Commands that change something need the primary.",
		})
	}
}

// checkStore is the command that tries the store as a relay would. It takes no inbox.
func (e *diagnoser) checkStore(purpose string) []Command {
	if e.inbox {
		return []Command{confirmRelay}
	}
	return []Command{{Purpose: purpose, Name: "check"}}
}

var confirmRelay = Command{Purpose: "To confirm that a relay is running", Name: "status", Flags: []string{"--min-relays", "1"}}

// storeOutage also reports whether every relay has it.
func (e *diagnoser) storeOutage() (f Finding, all bool) {
	var first evtoutbox.Outage
	var reporters []string
	for _, r := range e.active {
		// An outage of one subscription's queue is left to findOutages.
		i := slices.IndexFunc(r.Outages, func(o evtoutbox.Outage) bool { return o.Scope == evtoutbox.OutageOfStore && o.Subscription == "" })
		if i < 0 {
			continue
		}
		if reporters = append(reporters, r.Name); len(reporters) == 1 || r.Outages[i].Began.Before(first.Began) {
			first = r.Outages[i]
		}
	}
	if len(reporters) == 0 {
		return Finding{}, false
	}
	return e.storeOutageFinding(Table{}, first, reporters), len(reporters) == len(e.active)
}

func (e *diagnoser) storeOutageFinding(t Table, first evtoutbox.Outage, reporters []string) Finding {
	return Finding{
		Cause: StoreOutage, Level: Critical, Subscription: t.Name, Since: first.Began,
		Summary: fmt.Sprintf("For %s, %s could not claim or settle messages%s%s",
			span(e.now.Sub(first.Began)), named("relay", reporters), t.of(), because(first.Error)),
		Advice:   "Fix the database, or the relays' login to it. The relays then resume by themselves.",
		Remedies: e.checkStore("To test the store as a relay would"),
	}
}

func uptimeOf(r evtoutbox.RelayRecord) time.Duration { return r.Reported.Sub(r.Started) }

// uptimeToEndLoop is how long a relay must run to show that the crash loop is over.
func uptimeToEndLoop(loop []evtoutbox.RelayRecord) time.Duration {
	return max(minUptimeToEndLoop, 2*uptimeOf(loop[0]), 2*uptimeOf(loop[1]))
}

// crashLoop returns relays that failed one after another, the latest first, or nil. Relays
// that ran at the same time, and were lost with their machine or database, are not a loop.
func (e *diagnoser) crashLoop() (loop []evtoutbox.RelayRecord) {
	var sound []evtoutbox.RelayRecord
	all := slices.Concat(e.Fleet.Live, e.Fleet.Gone)
	slices.SortStableFunc(all, func(a, b evtoutbox.RelayRecord) int { return b.Started.Compare(a.Started) })
	for _, r := range all {
		switch failed := r.Error != "" || !r.Stopped && e.isOverdue(r); {
		case !failed:
			sound = append(sound, r)
		case len(loop) == 0 || r.Reported.Before(loop[len(loop)-1].Started):
			loop = append(loop, r)
		}
	}
	if len(loop) < loopLength || e.now.Sub(loop[0].Reported) > loopMemory {
		return nil
	}
	if slices.ContainsFunc(sound, func(r evtoutbox.RelayRecord) bool {
		return r.Started.After(loop[0].Started) && uptimeOf(r) >= uptimeToEndLoop(loop)
	}) {
		return nil
	}
	return loop
}

func (e *diagnoser) loopFinding(loop []evtoutbox.RelayRecord) Finding {
	last, began := loop[0], loop[len(loop)-1].Reported
	f := Finding{
		Cause: CrashLoop, Since: began,
		Summary: fmt.Sprintf("Relays are in a crash loop: %d have failed one after another in %s, and the last, %s, ", len(loop), span(e.now.Sub(began)), quoted(last.Name)),
	}
	if last.Error != "" {
		f.Summary += "stopped with an error" + because(last.Error)
		f.Advice = "Fix the cause of the error, in the relay's settings or at the server."
		f.Remedies = e.trySettings()
	} else {
		f.Summary += "was killed or crashed."
		f.Advice = "Read the end of its log, and ask its supervisor why it ended. Look for a memory limit or a failed liveness probe. " +
			"If a message is the cause, the relays find it and abandon it."
	}
	f.Remedies = append(f.Remedies, confirmRelay)
	return f
}

func (e *diagnoser) trySettings() []Command {
	if e.inbox {
		return nil
	}
	return []Command{{Purpose: "To test the relay's settings", Name: "check", NeedsConfig: true}}
}

func (e *diagnoser) noRelay() Finding {
	f := Finding{Cause: NoRelay, Advice: "Start the relay, or the service that runs it, on this database and table."}
	if e.inbox {
		f.Advice = "Start the service that handles this inbox, on this database and table."
	}
	all := slices.Concat(e.Fleet.Live, e.Fleet.Gone)
	if len(all) == 0 {
		f.Summary = "No relay is running, as far as the store knows: none has left a record in 15 minutes, and there is no sign of one at work."
		f.Advice += " " + unrecorded
	} else {
		last := slices.MaxFunc(all, func(a, b evtoutbox.RelayRecord) int { return a.Reported.Compare(b.Reported) })
		f.Since, f.Summary = last.Reported, "No relay is running: the last, "+e.endOf(last)
		if last.Error != "" {
			f.Advice, f.Remedies = "Fix the cause of the error, in the relay's settings or at the server. "+f.Advice, e.trySettings()
		}
	}
	if !e.inbox {
		f.Remedies = append(f.Remedies, Command{Purpose: "To run a relay here", Name: "relay", NeedsConfig: true})
	}
	f.Remedies = append(f.Remedies, confirmRelay)
	return f
}

// endOf finishes a sentence with how a relay ended.
func (e *diagnoser) endOf(r evtoutbox.RelayRecord) string {
	name, ago := quoted(r.Name), span(e.now.Sub(r.Reported))
	switch {
	case r.Error != "":
		return name + ", stopped " + ago + " ago with an error" + because(r.Error)
	case r.Stopped:
		return name + ", was stopped " + ago + " ago."
	}
	return name + ", has been silent for " + ago + ", so it was killed, hangs or cannot write to the store."
}
