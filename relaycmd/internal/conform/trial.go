package conform

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/ledger"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

const (
	tick        = 50 * time.Millisecond
	callTimeout = time.Minute

	// After a longer stall, a relay may give up on a claim that the database then commits.
	longestHarmlessStall = 5 * time.Second
)

// trial is one run of a rule's scenario, with its own outbox, webhook and relays.
// A scenario reads like a test: a step that goes wrong ends it.
type trial struct {
	suite *suite
	ctx   context.Context

	// slowness multiplies the times that a delay could upset.
	slowness int

	// config is given to each relay as it starts.
	config relayConfig

	store   *connect.Store
	db      driverkit.Conform
	webhook *webhook
	ledger  ledger.Ledger
	relays  []*child
	undo    []func()

	longestTick time.Duration
}

// ending is how a trial ended.
type ending struct {
	verdict verdict
	detail  string
	output  []string

	// A failure is certain if no delay can cause it, and doubtful if one that we
	// cannot see, in the relay alone, could. Any other depends on stall.
	certain, doubtful bool

	// stall is the longest delay that we saw, if that could have upset the relay.
	stall time.Duration
}

func (s *suite) try(ctx context.Context, r rule, slowness int) (end ending) {
	t := &trial{suite: s, ctx: ctx, slowness: slowness, config: defaultConfig()}
	defer func() {
		t.close()
		if t.longestTick > min(t.config.lease/3, longestHarmlessStall) {
			end.stall = t.longestTick
		}
		for _, relay := range t.relays {
			end.output = append(end.output, relay.lastLines()...)
		}
		end.output = end.output[max(len(end.output)-outputLines, 0):]
	}()
	return endingOf(r.shows, func() {
		t.must(ctx.Err(), "start")
		t.open(fmt.Sprint(s.prefix, r.name, slowness))
		var err error
		t.webhook, err = listen(&t.ledger)
		t.must(err, "open a port for the webhook")
		t.undo = append(t.undo, t.webhook.close)
		r.trial(t)
		t.watch()
	})
}

// endingOf runs a scenario, which has shown something if it returns.
func endingOf(shows string, scenario func()) (end ending) {
	defer func() {
		cause := recover()
		if early, ok := cause.(ending); ok {
			end = early
		} else if cause != nil {
			// A crash would leave the other trials' processes and tables behind.
			end = ending{verdict: inconclusive, detail: fmt.Sprint("a fault in conform: ", cause)}
		}
	}()
	scenario()
	return ending{verdict: passed, detail: shows}
}

func (t *trial) close() {
	for _, undo := range slices.Backward(t.undo) {
		undo()
	}
}

func (t *trial) open(table string) {
	t.config.table, t.config.store = table, t.suite.storeURL
	if t.suite.fileURL != nil {
		t.config.store = t.suite.fileURL(table)
	}
	var err error
	t.store, err = t.openTable(table, false)
	t.must(err, "open the store")
	t.db = abilitiesOf(t.store)
	t.call("create a scratch outbox", t.store.Migrate)
}

func (t *trial) openTable(table string, inbox bool) (*connect.Store, error) {
	settings := t.suite.store
	settings.URL, settings.Table, settings.Inbox = connect.Secret{Value: t.config.store}, table, inbox
	store, err := t.suite.connector.OpenStore(settings, connect.Create)
	if err == nil {
		t.undo = append(t.undo, store.Close)
	}
	return store, err
}

func (t *trial) slowed(d time.Duration) time.Duration { return d * time.Duration(t.slowness) }

// failf ends the trial with a failure, unless a stall could explain it.
func (t *trial) failf(format string, args ...any) {
	panic(ending{verdict: failed, detail: fmt.Sprintf(format, args...)})
}

// failCertainf ends the trial with a failure that no delay can cause.
func (t *trial) failCertainf(format string, args ...any) {
	panic(ending{verdict: failed, detail: fmt.Sprintf(format, args...), certain: true})
}

// failIfRepeatedf ends the trial with a failure that counts only if it recurs in a slower run.
func (t *trial) failIfRepeatedf(format string, args ...any) {
	panic(ending{verdict: failed, detail: fmt.Sprintf(format, args...), doubtful: true})
}

// skip ends the trial with the rule unseen.
func (t *trial) skip(why string) {
	panic(ending{verdict: unchecked, detail: why})
}

// must ends the trial if one of our own steps went wrong.
func (t *trial) must(err error, step string) {
	if err != nil {
		panic(ending{verdict: inconclusive, detail: fmt.Sprintf("conform could not %s: %v", step, err)})
	}
}

// call does not let an interrupt cut a database call short, which might then go
// on in the server and make a scratch name after the clean-up.
func (t *trial) call(step string, call func(context.Context) error) {
	t.must(t.ctx.Err(), step)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), callTimeout)
	defer cancel()
	t.must(call(ctx), step)
}

// within reports whether the condition came to hold. It counts ticks and not time.
// Each has a round trip to the database, so whatever slows a relay slows this too.
func (t *trial) within(limit time.Duration, condition func() bool) bool {
	for range limit / tick {
		began := time.Now()
		t.watch()
		if condition() {
			return true
		}
		time.Sleep(tick)
		t.pulse()
		t.longestTick = max(t.longestTick, time.Since(began))
	}
	return condition()
}

func (t *trial) pulse() {
	t.call("reach the database", func(ctx context.Context) error { return t.db.Pulse(ctx, t.suite.prefix+"pulse") })
}

// watch ends the trial on what is wrong in any scenario.
func (t *trial) watch() {
	if id, found := t.webhook.stranger(); found {
		t.failCertainf("a request came with the Outbox-Id %.64q, which conform had not written; it was refused", id)
	}
	for _, r := range t.relays {
		if r.exited() && !r.mayExit {
			t.failf("the relay ended by itself (%s)", r.state)
		}
	}
}

func (t *trial) eventually(condition func() bool) bool {
	return t.within(t.patience(), condition)
}

// patience is how long to wait for an event. It allows for a lease that has to run out first.
func (t *trial) patience() time.Duration {
	if t.config.lease < forever {
		return t.suite.patience + 2*t.config.lease
	}
	return t.suite.patience
}

func (t *trial) await(what string, condition func() bool) {
	if !t.eventually(condition) {
		t.failf("timed out after %v waiting for %s", t.patience(), what)
	}
}

// pause gives something that must not happen the time to happen.
func (t *trial) pause(length time.Duration) {
	until := time.Now().Add(length)
	t.within(length, func() bool { return time.Now().After(until) })
}

// now reads the database's clock.
func (t *trial) now() (now time.Time) {
	t.call("read the database's clock", func(ctx context.Context) (err error) {
		now, err = t.db.Now(ctx)
		return err
	})
	return now
}

// record returns what is stored of a message. Its Status is empty if nothing is.
func (t *trial) record(name string) (record evtoutbox.Record) {
	t.call("read the outbox", func(ctx context.Context) error {
		records, err := t.store.Outbox.Lookup(ctx, t.idOf(name))
		if len(records) > 0 {
			record = records[0]
		}
		return err
	})
	return record
}

// settled reports whether the store has the message as delivered.
func (t *trial) settled(name string) bool {
	status := t.record(name).Status
	return status == "" || status == evtoutbox.StatusPublished
}

// awaitRequest waits for a message's nth request, counting from one.
func (t *trial) awaitRequest(name string, n int) *request {
	t.await(fmt.Sprintf("attempt %d at the message %s", n, name), func() bool { return len(t.webhook.requestsFor(name)) >= n })
	return t.webhook.requestsFor(name)[n-1]
}

// awaitAbandoned waits for a message to be given up after at most so many requests.
func (t *trial) awaitAbandoned(name string, reason evtoutbox.Reason, requests int) (record evtoutbox.Record) {
	t.await("the message "+name+" to be abandoned", func() bool {
		record = t.record(name)
		if n := len(t.webhook.requestsFor(name)); n > requests {
			t.failf("the message %s was sent %s, and should have been abandoned as %s before that", name, times(n), reason)
		}
		if record.Status == "" || record.Status == evtoutbox.StatusPublished {
			t.failf("the message %s was marked as delivered, and should have been abandoned as %s", name, reason)
		}
		return record.Status == evtoutbox.StatusAbandoned
	})
	if record.Reason != reason {
		t.failf("the message %s was abandoned as %.32q, and not as %s", name, record.Reason, reason)
	}
	return record
}

// awaitAll waits until everything that was committed has been accepted, in order.
// Each new arrival restarts the timeout, since no rule is about speed.
func (t *trial) awaitAll() (report ledger.Report) {
	for moving := true; moving; {
		arrived := report.Arrived
		moving = t.eventually(func() bool {
			if report = t.ledger.Report(); len(report.OutOfOrder) > 0 {
				t.failCertainf("%v", ledger.Report{OutOfOrder: report.OutOfOrder}.Err())
			}
			return len(report.Lost) == 0 || report.Arrived > arrived
		}) && len(report.Lost) > 0
	}
	if err := report.Err(); err != nil {
		t.failf("%v", err)
	}
	return report
}

// warmUp has a message delivered, to know that a relay is running.
func (t *trial) warmUp() {
	t.commit(message{name: "first"})
	t.awaitRequest("first", 1)
}

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprint(n, " times")
}
