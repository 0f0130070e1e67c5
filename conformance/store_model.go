package conformance

import (
	"errors"
	"fmt"
	"slices"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// model is the contract, written as plainly as it can be. It does not predict a
// claim, which may come back short: it checks the store's, and follows it.
//
// Every lease and delay in it ends either at once or never, so it needs no clock.
type model struct {
	*scenario

	options StoreOptions
	rows    []*modelRow // What is stored, the oldest first.
	batches []*modelBatch
}

type modelRow struct {
	evtoutbox.Message

	attempts  evtoutbox.Attempts
	cleared   int
	owner     *modelBatch
	failure   *evtoutbox.Failure // The latest.
	published bool
}

type modelBatch struct {
	*claim

	shortLease bool
	lost       []string // What it had not settled when it was freed.
}

func (r *modelRow) abandoned() bool { return r.failure != nil && r.failure.Abandon != "" }

func (r *modelRow) inLine() bool {
	return r.Ordered() && !r.published && (!r.abandoned() || !r.failure.FreesKey)
}

func (r *modelRow) status() evtoutbox.Status {
	switch {
	case r.published:
		return evtoutbox.StatusPublished
	case r.abandoned():
		return evtoutbox.StatusAbandoned
	case r.owner != nil:
		return evtoutbox.StatusProcessing
	case r.failure != nil:
		return evtoutbox.StatusRetrying
	case r.DeliverAfter.Equal(farAhead):
		return evtoutbox.StatusScheduled
	default:
		return evtoutbox.StatusPending
	}
}

func (m *model) row(id string) *modelRow {
	if i := slices.IndexFunc(m.rows, func(r *modelRow) bool { return r.ID == id }); i >= 0 {
		return m.rows[i]
	}
	return nil
}

// whyNotReady returns nothing if the row may join the batch, which is nil for a
// new one.
func (m *model) whyNotReady(r *modelRow, req claimRequest, into *modelBatch) string {
	req = req.WithDefaults()
	switch status := r.status(); {
	case status != evtoutbox.StatusPending && status != evtoutbox.StatusRetrying:
		return "it is " + string(status)
	case r.failure != nil && r.failure.Delay > 0:
		return "the delay of its failure has not passed"
	case len(req.IDs) > 0 && !slices.Contains(req.IDs, r.ID),
		req.Suspect != (r.attempts.Gap()-r.cleared >= req.SuspectGap), !req.AllowsTopic(r.Topic):
		return "the request rules it out"
	}
	for _, earlier := range m.rows[:slices.Index(m.rows, r)] {
		if r.Ordered() && earlier.Key == r.Key && earlier.inLine() && (into == nil || earlier.owner != into) {
			return fmt.Sprintf("%q is before it on its key, and is %s", earlier.ID, earlier.status())
		}
	}
	return ""
}

func (m *model) firstReady(req claimRequest) *modelRow {
	for _, r := range m.rows {
		if m.whyNotReady(r, req, nil) == "" {
			return r
		}
	}
	return nil
}

func (m *model) enqueue(drafts []draft, rollBack bool) {
	committed, conflict := len(m.rows), false
	var want []evtoutbox.Receipt
	for _, d := range drafts {
		stored := m.row(d.ID)
		want = append(want, evtoutbox.Receipt{ID: d.ID, Duplicate: stored != nil})
		if stored == nil {
			m.rows = append(m.rows, &modelRow{Message: evtoutbox.Message(d)})
		} else if stored.Topic != d.Topic || stored.Key != d.Key {
			conflict = true
		}
	}

	tx := m.begin("tx")
	if conflict {
		m.wantError("Enqueue", errorOf(tx.try(drafts...)), evtoutbox.ErrIDConflict)
	} else {
		m.wantEqual("the list of receipts", tx.enqueue(drafts...), want)
	}
	if rollBack {
		tx.rollback()
	} else {
		tx.commit()
	}
	if conflict || rollBack {
		m.rows = m.rows[:committed]
	}
}

// take makes a claim, and returns nil if it is rightly empty or only a peek.
func (m *model) take(req claimRequest) *modelBatch {
	c := m.claimOnce(req)
	if c.empty() && m.firstReady(req) != nil && slices.ContainsFunc(m.rows, func(r *modelRow) bool { return r.owner != nil }) {
		m.recoverExpired()
		if c = m.claimOnce(req); c.empty() && m.firstReady(req) != nil && m.outwaitHiding() {
			c = m.claimOnce(req)
		}
	}
	if c.empty() {
		if r := m.firstReady(req); r != nil {
			m.failExpecting(fmt.Sprintf("the claim takes something, since %q is ready", r.ID), "nothing")
		}
		return nil
	}

	b := &modelBatch{claim: c, shortLease: req.Lease == moment}
	if !m.harness.RequireHints {
		req.SkipPatterns, req.Only = nil, nil // They excuse an empty claim, but need not bind this one.
	}
	for _, msg := range c.Messages() {
		r, why := m.row(msg.ID), "it is not stored"
		if r != nil {
			why = m.whyNotReady(r, req, b)
		}
		if why != "" {
			m.failExpecting(fmt.Sprintf("%q is not claimed, since %s", msg.ID, why), "it is in the batch")
		}
		if req.Peek {
			c.close() // Whether or not it owned the message, that leaves no trace.
			return nil
		}
		r.owner = b
		r.attempts.Started++
		m.wantSameMessage("Claim", msg.Message, draft(r.Message))
		m.wantEqual("the Attempts of "+msg.ID+" in the batch", msg.Attempts, r.attempts)
		m.wantEqual("the Cleared of "+msg.ID+" in the batch", msg.Cleared, r.cleared)
	}
	m.batches = append(m.batches, b)
	return b
}

// settle checks the error of an Ack or Fail, and makes its change.
func (m *model) settle(b *modelBatch, call string, ids []string, err error, change func(*modelRow)) {
	if slices.Contains(b.lost, ids[0]) {
		m.wantError(call+" through a freed claim", err, evtoutbox.ErrClaimLost)
	} else if !m.repeats(b, ids, err) {
		m.wantNoError(call, err)
	}
	m.disown(b, ids, func(r *modelRow) {
		r.attempts.Finished++
		change(r)
	})
}

// repeats reports whether the error is one that a repeated settle may return.
func (m *model) repeats(b *modelBatch, ids []string, err error) bool {
	return errors.Is(err, evtoutbox.ErrClaimLost) && !slices.Contains(m.owned(b), ids[0]) && !slices.Contains(b.lost, ids[0])
}

func (m *model) ack(b *modelBatch, ids []string) {
	m.settle(b, "Ack", ids, b.tryAck(ids...), func(r *modelRow) { r.published = true })
	if m.options.Retention == 0 {
		m.forgetPublished()
	}
}

func (m *model) fail(b *modelBatch, ids []string, failure evtoutbox.Failure) {
	m.settle(b, "Fail", ids, b.tryFail(failure, ids...), func(r *modelRow) {
		r.failure = &failure
		if failure.ClearsSuspicion && (m.harness.RequireHints || m.record(r.ID).Cleared != 0) {
			r.cleared = r.attempts.Gap()
		}
		if failure.Counted {
			r.attempts.Failed++
		}
	})
}

func (m *model) release(b *modelBatch, ids []string) {
	if err := b.tryRelease(ids...); !m.repeats(b, ids, err) {
		m.wantNoError("Release", err)
	}
	m.disown(b, ids, func(r *modelRow) { r.attempts.Started-- })
}

func (m *model) extend(b *modelBatch) {
	switch err := b.tryExtend(); {
	case len(b.lost) > 0:
		m.wantError("Extend of a freed claim", err, evtoutbox.ErrClaimLost)
	case len(m.owned(b)) > 0 || !errors.Is(err, evtoutbox.ErrClaimLost):
		m.wantNoError("Extend", err)
	}
}

func (m *model) close(b *modelBatch) {
	b.close()
	m.free(b, func(r *modelRow) { r.attempts.Started-- })
}

func (m *model) recoverExpired() {
	want := 0
	for _, b := range m.batches {
		if b.shortLease {
			want += m.free(b, func(*modelRow) {})
		}
	}
	if want > 0 {
		m.wait(moment)
	}
	m.wantEqual("what RecoverStuck frees", m.recoverStuck(), want)
}

func (m *model) purgeAll() {
	want := 0
	if m.options.Retention == moment {
		want = m.forgetPublished()
	}
	if want > 0 {
		m.wait(moment)
	}
	got := 0
	for purged := -1; purged != 0 && got <= want; got += purged {
		purged = m.purge(ampleLimit)
	}
	m.wantEqual("the number of messages purged", got, want)
}

func (m *model) forgetPublished() int {
	before := len(m.rows)
	m.rows = slices.DeleteFunc(m.rows, func(r *modelRow) bool { return r.published })
	return before - len(m.rows)
}

func (m *model) owned(b *modelBatch) []string {
	return slices.DeleteFunc(slices.Clone(b.ids), func(id string) bool {
		r := m.row(id)
		return r == nil || r.owner != b
	})
}

func (m *model) free(b *modelBatch, change func(*modelRow)) int {
	owned := m.owned(b)
	b.lost = append(b.lost, owned...)
	m.disown(b, owned, change)
	return len(owned)
}

func (m *model) disown(b *modelBatch, ids []string, change func(*modelRow)) {
	for _, id := range ids {
		if r := m.row(id); r != nil && r.owner == b {
			r.owner = nil
			change(r)
		}
	}
	b.ended = len(m.owned(b)) == 0
}

// compare requires that Lookup agrees with the model on every ID.
func (m *model) compare(ids []string) {
	type state struct {
		Status    evtoutbox.Status
		Attempts  evtoutbox.Attempts
		LastError string
		Reason    evtoutbox.Reason
		HoldsKey  bool
	}
	records := m.lookup(ids...)
	var got, want []string
	for _, record := range records {
		got = append(got, record.ID)
	}
	for _, r := range m.rows {
		want = append(want, r.ID)
	}
	m.wantSet("Lookup finds", got, want...)
	for _, record := range records {
		r := m.row(record.ID)
		modelled := state{Status: r.status(), Attempts: r.attempts, HoldsKey: r.abandoned() && r.inLine()}
		if r.failure != nil {
			modelled.LastError, modelled.Reason = r.failure.Error, r.failure.Abandon
		}
		m.wantEqual("the state of "+r.ID, state{record.Status, record.Attempts, record.LastError, record.Reason, record.HoldsKey}, modelled)
		if !r.published {
			m.wantEqual("the Cleared of "+r.ID, record.Cleared, r.cleared)
		}
	}
}
