package conformance

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const usualTopic, otherTopic = "orders", "mail"

// draft is a message that a case is putting together.
type draft evtoutbox.Message

func note(id string) draft {
	return draft{ID: id, Topic: usualTopic, Payload: []byte(id)}
}

func (d draft) key(key string) draft        { d.Key = key; return d }
func (d draft) topic(topic string) draft    { d.Topic = topic; return d }
func (d draft) priority(priority int) draft { d.Priority = priority; return d }
func (d draft) after(due time.Time) draft   { d.DeliverAfter = due; return d }
func (d draft) bytes(n int) draft           { d.Payload = make([]byte, n); return d }

// times returns n copies, with a number added to each ID. The numbers count
// down, so that a store that sorts by ID fails.
func (d draft) times(n int) []draft {
	drafts := slices.Repeat([]draft{d}, n)
	for i := range drafts {
		drafts[i].ID = fmt.Sprintf("%s-%04d", d.ID, n-i)
	}
	return drafts
}

func (d draft) String() string {
	var traits []string
	if d.Key != "" {
		traits = append(traits, fmt.Sprintf("key %.40q", d.Key))
	}
	if d.Topic != usualTopic {
		traits = append(traits, fmt.Sprintf("topic %.40q", d.Topic))
	}
	if d.Priority != 0 {
		traits = append(traits, fmt.Sprintf("priority %d", d.Priority))
	}
	if !d.DeliverAfter.IsZero() {
		traits = append(traits, "deliver after "+d.DeliverAfter.UTC().Format(time.RFC3339Nano))
	}
	if len(d.Payload) > 100 {
		traits = append(traits, fmt.Sprintf("%d bytes", len(d.Payload)))
	}
	if len(traits) == 0 {
		return fmt.Sprintf("%.40q", d.ID)
	}
	return fmt.Sprintf("%.40q (%s)", d.ID, strings.Join(traits, ", "))
}

func draftIDs(drafts []draft) []string {
	ids := make([]string, len(drafts))
	for i, d := range drafts {
		ids[i] = d.ID
	}
	return ids
}

func describeDrafts(drafts []draft) string {
	if n := len(drafts); n > 6 {
		return fmt.Sprintf("[%v %v … %v] (%d in all)", drafts[0], drafts[1], drafts[n-1], n)
	}
	return fmt.Sprint(drafts)
}

// scenarioTx is a transaction that logs its calls as steps.
type scenarioTx struct {
	Tx

	scenario *scenario
	name     string
}

func (s *scenario) begin(name string) *scenarioTx {
	opened, err := s.Begin(s.ctx)
	s.wantNoError("Begin", err)
	if opened.Enqueue == nil || opened.Commit == nil || opened.Rollback == nil {
		s.failExpecting("Begin returns a Tx with Enqueue, Commit and Rollback", "one of them is nil")
	}
	tx := &scenarioTx{Tx: opened, scenario: s, name: name}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.openTxs[tx] = struct{}{}
	return tx
}

func (tx *scenarioTx) try(drafts ...draft) ([]evtoutbox.Receipt, error) {
	msgs := make([]evtoutbox.Message, len(drafts))
	for i, d := range drafts {
		msgs[i] = evtoutbox.Message(d)
	}
	tx.scenario.did("%s: Enqueue %s", tx.name, describeDrafts(drafts))
	return tx.Enqueue(tx.scenario.ctx, msgs...)
}

func (tx *scenarioTx) enqueue(drafts ...draft) []evtoutbox.Receipt {
	receipts, err := tx.try(drafts...)
	tx.scenario.wantNoError("Enqueue", err)
	tx.scenario.wantEqual("the number of receipts", len(receipts), len(drafts))
	return receipts
}

func (tx *scenarioTx) tryCommit() error {
	tx.ending("commit")
	return tx.Commit(tx.scenario.ctx)
}

func (tx *scenarioTx) commit() {
	tx.scenario.wantNoError("Commit", tx.tryCommit())
}

func (tx *scenarioTx) rollback() {
	tx.ending("roll back")
	tx.scenario.wantNoError("Rollback", tx.Rollback(tx.scenario.ctx))
}

// giveUp rolls back after an error, which may itself have ended the transaction.
func (tx *scenarioTx) giveUp() {
	tx.ending("roll back")
	_ = tx.Rollback(tx.scenario.ctx)
}

func (tx *scenarioTx) ending(how string) {
	tx.scenario.did("%s: %s", tx.name, how)
	tx.scenario.mu.Lock()
	defer tx.scenario.mu.Unlock()
	delete(tx.scenario.openTxs, tx)
}

// commit enqueues messages in a transaction of their own, and returns their IDs.
func (s *scenario) commit(drafts ...draft) []string {
	tx := s.begin("tx")
	ids := make([]string, len(drafts))
	for i, receipt := range tx.enqueue(drafts...) {
		ids[i] = receipt.ID
	}
	tx.commit()
	return ids
}

// tryCommit is commit for a producer that may lose a race.
func (s *scenario) tryCommit(drafts ...draft) error {
	tx := s.begin("tx")
	if _, err := tx.try(drafts...); err != nil {
		tx.giveUp()
		return err
	}
	return tx.tryCommit()
}

// clock reads the database's clock, as the time at which a message that fails
// with no delay is due. CreatedAt may be too coarse for that, but bounds it.
func (s *scenario) clock() time.Time {
	start := time.Now()
	id := s.commit(draft{Topic: "clock"})[0]
	s.claimOne(id, forever).fail(retryNow)
	record := s.record(id)
	latest := record.CreatedAt.Add(time.Since(start) + lostPrecision(record.CreatedAt))
	s.wantBetween("RetryAt, after a failure with no delay,", record.RetryAt, record.CreatedAt, latest)
	s.claimOne(id, forever).ack()
	return record.RetryAt
}

// lostPrecision is how much later than its CreatedAt a message may have been
// written. Some databases stamp a plain insert only with a whole second.
func lostPrecision(createdAt time.Time) time.Duration {
	if createdAt.Nanosecond() == 0 {
		return time.Second
	}
	return 0
}

// Times that every database's clock has passed, and has yet to reach.
var (
	longAgo  = time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC)
	farAhead = time.Date(2201, 2, 3, 4, 5, 6, 0, time.UTC)
)
