package conformance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	historyProducers    = 2
	historyRelays       = 3
	historyTransactions = 16 // For each producer.
	historyPerTx        = 8
)

func historyCases() []storeCase {
	return []storeCase{
		{name: "history/few_keys", options: keepPublished, run: func(s *scenario) { recordHistory(s, 3).check() }},
		{name: "history/many_keys", options: keepPublished, run: func(s *scenario) { recordHistory(s, 24).check() }},
	}
}

// recordHistory runs producers, relays and recovery at once, until every
// committed message has been acked.
func recordHistory(s *scenario, keys int) *history {
	h := &history{scenario: s, before: map[string]string{}, attempts: map[string][]*attempt{}, acked: map[string]bool{}}
	h.producing.Store(historyProducers)
	s.together(historyProducers+historyRelays+1, func(ctx context.Context, i int) {
		random := rand.New(rand.NewPCG(uint64(s.harness.Seed), uint64(i)))
		switch {
		case i < historyProducers:
			h.produce(ctx, random, i, keys)
		case i < historyProducers+historyRelays:
			h.relay(ctx, random, fmt.Sprint("relay ", i-historyProducers))
		default:
			h.recoverUntilDone(ctx)
		}
	})
	h.sweep()
	return h
}

// history is what was seen. Its times are ticks of one counter, so a call that
// returned at a lower tick than another began at did come first.
type history struct {
	*scenario

	ticks     atomic.Int64
	producing atomic.Int64
	recovered atomic.Int64

	lock      sync.Mutex
	committed []string
	before    map[string]string // By ID, the same producer's previous message on the key.
	attempts  map[string][]*attempt
	acked     map[string]bool
}

// attempt is one message's part in one claim.
type attempt struct {
	relay             string
	batch             []string
	asked, claimed    int64 // When Claim was called, and when it returned.
	settling, settled int64 // When the call that settled it was made, and when it returned.
	outcome           string
	stolen            bool // Its lease could not run out, and yet the claim was lost.
	finished, owned   bool // Whether the outcome was stored, and whether the claim surely lasted until then.
}

func (h *history) produce(ctx context.Context, random *rand.Rand, producer, keys int) {
	defer h.producing.Add(-1)
	latest := map[string]string{}
	for n := 0; n < historyTransactions && ctx.Err() == nil; n++ {
		drafts := note(fmt.Sprintf("p%d-tx%d", producer, n)).times(historyPerTx)
		for i, d := range drafts {
			drafts[i] = d.priority(random.IntN(3)).topic([]string{usualTopic, otherTopic}[random.IntN(2)])
			if random.IntN(5) > 0 {
				drafts[i].Key = fmt.Sprint("key-", random.IntN(keys))
			}
		}
		pause, rollBack := time.Duration(random.IntN(5))*time.Millisecond, random.IntN(6) == 0
		h.wantNoError("the transaction", h.retried("the transaction", func() error {
			tx := h.begin(fmt.Sprint("producer ", producer))
			if _, err := tx.try(drafts...); err != nil {
				tx.giveUp()
				return err
			}
			time.Sleep(pause) // Lets another commit overtake this one.
			if rollBack {
				tx.rollback()
				return nil
			}
			return tx.tryCommit()
		}))
		if rollBack {
			continue
		}

		h.lock.Lock()
		for _, d := range drafts {
			h.committed = append(h.committed, d.ID)
			if d.Key != "" {
				h.before[d.ID], latest[d.Key] = latest[d.Key], d.ID
			}
		}
		h.lock.Unlock()
	}
}

// undelivered returns the committed messages that have not been acked.
func (h *history) undelivered() []string {
	h.lock.Lock()
	defer h.lock.Unlock()
	return slices.DeleteFunc(slices.Clone(h.committed), func(id string) bool { return h.acked[id] })
}

func (h *history) running(ctx context.Context) bool {
	return ctx.Err() == nil && (h.producing.Load() > 0 || len(h.undelivered()) > 0)
}

func (h *history) sweep() {
	freed, err := h.counted("RecoverStuck", func() (int, error) { return h.Store.RecoverStuck(h.ctx) })
	if freed > 0 || err != nil {
		h.did("RecoverStuck → %d", freed)
	}
	h.wantNoError("RecoverStuck", err)
	h.recovered.Add(int64(freed))
}

func (h *history) recoverUntilDone(ctx context.Context) {
	left, lastProgress := 0, time.Now()
	for h.running(ctx) {
		h.sweep()
		time.Sleep(2 * moment)
		if ids := h.undelivered(); len(ids) != left || len(ids) == 0 {
			left, lastProgress = len(ids), time.Now()
		} else if time.Since(lastProgress) > h.patience {
			h.checkOwners() // A double claim can leave a message stuck.
			h.failOnMessages("complete", "every committed message is delivered", fmt.Sprintf("no progress for %s, with %s left", h.patience, brief(ids)), ids[0])
		}
	}
	h.wantNoError("the case, which has a deadline,", h.ctx.Err())
}

// relay sometimes takes a lease so short that recovery races with its settles.
func (h *history) relay(ctx context.Context, random *rand.Rand, name string) {
	for h.running(ctx) {
		req := claimRequest{Limit: 1 + random.IntN(16), Lease: forever, SuspectGap: 1000}
		if random.IntN(4) == 0 {
			req.Lease = moment
		}
		switch random.IntN(12) {
		case 0:
			req.SkipTopics = []string{otherTopic}
		case 1:
			req.SkipPatterns = []pattern{{Pattern: "m*"}}
		case 2:
			req.Only = &pattern{Pattern: "m*"}
		case 3:
			req.Only, req.Newest, req.Limit = &liveRoute, true, 1
		}
		asked := h.ticks.Add(1)
		batch, err := h.tryClaim(req)
		claimed := h.ticks.Add(1)
		if err != nil {
			h.did("%s: Claim{%s}", name, describeRequest(req))
		}
		h.wantNoError("Claim", err)

		ids := claimedIDs(batch.Messages())
		if len(ids) > 0 {
			h.did("%s: Claim{%s} → %s", name, describeRequest(req), brief(ids))
		}
		attempts := make([]*attempt, len(ids))
		for i := range ids {
			attempts[i] = &attempt{relay: name, batch: ids, asked: asked, claimed: claimed, outcome: "Close"}
		}
		if len(ids) == 0 || req.Lease == moment {
			time.Sleep(time.Duration(1+random.IntN(20)) * time.Millisecond)
		}
		h.work(random, batch, attempts, req.Lease == forever)

		h.lock.Lock()
		for i, id := range ids {
			h.attempts[id] = append(h.attempts[id], attempts[i])
			h.acked[id] = h.acked[id] || attempts[i].outcome == "Ack"
		}
		h.lock.Unlock()
	}
}

// work acks the start of a batch, may fail the next message, and closes. Under a
// short lease it settles singly, since a call that is lost halfway does not say
// which half it stored.
func (h *history) work(random *rand.Rand, batch evtoutbox.Batch, attempts []*attempt, safe bool) {
	settle := func(call string, these []*attempt, do func() error) bool {
		settling := h.ticks.Add(1)
		err := h.retried(call, do)
		settled := h.ticks.Add(1)
		if len(these) > 0 {
			h.did("%s: %s of %d from %s → %v", these[0].relay, call, len(these), brief(these[0].batch), err)
		}
		if !errors.Is(err, evtoutbox.ErrClaimLost) {
			h.wantNoError(call, err)
		}
		for _, a := range these {
			a.settling, a.settled, a.outcome, a.stolen = settling, settled, call, safe && err != nil
			a.finished = err == nil && call != "Close"
			a.owned = safe || a.finished
			if err != nil {
				a.outcome += ", which returned ErrClaimLost"
			}
		}
		return err == nil
	}

	msgs, done, alive := batch.Messages(), 0, true
	acks := min(len(msgs), random.IntN(2*len(msgs)+1))
	for alive && done < acks {
		next := done + 1
		if safe {
			next = acks
		}
		alive = settle("Ack", attempts[done:next], func() error { return batch.Ack(h.ctx, msgs[done:next]...) })
		done = next
	}
	if alive && done < len(msgs) && random.IntN(2) == 0 {
		settle("Fail", attempts[done:done+1], func() error {
			return batch.Fail(h.ctx, evtoutbox.Failure{Message: msgs[done], Error: "try again", Counted: true})
		})
		done++
	}
	settle("Close", attempts[done:], func() error { return batch.Close(h.ctx) })
}

// failOnMessages ends the case and shows only the steps for these messages.
func (h *history) failOnMessages(rule, expected, seen string, ids ...string) {
	stepLog := []string{fmt.Sprintf("run %d producers, %d relays and RecoverStuck at once, with Seed %d", historyProducers, historyRelays, h.harness.Seed)}
	h.lock.Lock()
	defer h.lock.Unlock()
	for _, id := range ids {
		for _, a := range slices.SortedFunc(slices.Values(h.attempts[id]), func(a, b *attempt) int { return cmp.Compare(a.asked, b.asked) }) {
			stepLog = append(stepLog, fmt.Sprintf("%s, ticks %d to %d: Claim → %q, in %s", a.relay, a.asked, a.claimed, id, brief(a.batch)),
				fmt.Sprintf("%s, ticks %d to %d: %s", a.relay, a.settling, a.settled, a.outcome))
		}
	}
	panic(verdict{violation: &violation{rule: rule, stepLog: stepLog, expected: expected, seen: seen}})
}

func (h *history) check() {
	for id := range h.attempts {
		if !slices.Contains(h.committed, id) {
			h.failOnMessages("atomic", "a message that was rolled back is never claimed", id+" was", id)
		}
	}
	h.checkOwners()
	records, gaps := h.lookup(h.committed...), 0
	h.wantEqual("the number of committed messages that are retained", len(records), len(h.committed))
	for _, record := range records {
		h.checkOrder(record.ID)
		h.checkCounters(record)
		gaps += record.Attempts.Gap()
	}
	if recovered := int(h.recovered.Load()); gaps != recovered {
		h.failOnMessages("counted", fmt.Sprintf("the gaps add up to the %d messages that RecoverStuck freed", recovered), fmt.Sprint(gaps))
	}
}

// checkOwners looks for double claims first, since one also shows as a claim that is lost.
func (h *history) checkOwners() {
	h.lock.Lock()
	attempts := maps.Clone(h.attempts)
	h.lock.Unlock()
	ids := slices.Sorted(maps.Keys(attempts))
	for _, id := range ids {
		for _, a := range attempts[id] {
			for _, b := range attempts[id] {
				during := a.owned && a.claimed < b.claimed && b.claimed < a.settling && (b.owned || a.claimed < b.asked)
				if during || a != b && a.stolen && a.asked < b.claimed && b.asked < a.settled {
					h.failOnMessages("exclusive", "one claim at a time has "+id, fmt.Sprintf("a double claim: %s was given it while %s had it", b.relay, a.relay), id)
				}
			}
		}
	}
	for _, id := range ids {
		if slices.ContainsFunc(attempts[id], func(a *attempt) bool { return a.stolen }) {
			h.failOnMessages("leased", fmt.Sprintf("a claim with a lease of %s is not lost", forever), "it was", id)
		}
	}
}

func (h *history) checkOrder(id string) {
	before := h.before[id]
	if before == "" {
		return
	}
	for _, a := range h.attempts[id] {
		inBatch := slices.Contains(a.batch[:slices.Index(a.batch, id)], before)
		published := slices.ContainsFunc(h.attempts[before], func(b *attempt) bool { return b.outcome == "Ack" && b.settling < a.claimed })
		if !inBatch && !published {
			h.failOnMessages("ordered", fmt.Sprintf("%s is claimed only behind %s in one batch, or after its Ack", id, before),
				fmt.Sprintf("it was claimed by tick %d", a.claimed), before, id)
		}
	}
}

func (h *history) checkCounters(record evtoutbox.Record) {
	outcomes := map[string]int{}
	for _, a := range h.attempts[record.ID] {
		outcomes[a.outcome]++
	}
	acks, fails, got := outcomes["Ack"], outcomes["Fail"], record.Attempts
	if acks != 1 || record.Status != evtoutbox.StatusPublished {
		h.failOnMessages("fenced", "one Ack succeeds, and the message stays published", fmt.Sprintf("%d did, and it is %s", acks, record.Status), record.ID)
	}
	if got.Finished != acks+fails || got.Failed != fails || got.Gap() < 0 {
		h.failOnMessages("counted", fmt.Sprintf("Finished is %d, Failed is %d, and Started is no less than Finished", acks+fails, fails), fmt.Sprintf("%+v", got), record.ID)
	}
}
