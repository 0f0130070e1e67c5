package evtoutbox

import (
	"time"

	"github.com/evtoutbox/outbox/internal/schedule"
)

// AckDeferrer is a [Batch] whose ack can share the transaction of the store's next claim.
// Under light traffic that saves the database a commit for each message.
type AckDeferrer interface {
	// DeferAck says that every message of the batch has been published, and that none has
	// been settled. It returns at once, with nil if the store declines, as it should while
	// other messages may be waiting behind these.
	//
	// Otherwise the store's next Claim may ack the batch before it chooses, and the channel
	// gets one value. True means that the ack is stored and that no message is left waiting.
	//
	// The relay calls Ack afterwards in any case, and does so within 60 milliseconds
	// if no value comes. If a claim has stored the ack, Ack may return [ErrClaimLost].
	DeferAck() <-chan bool
}

// deferAck waits for the next claim to store the batch's ack, and reports whether it did.
func (b *activeBatch) deferAck() bool {
	deferrer, ok := b.batch.(AckDeferrer)
	if !ok {
		return false
	}
	b.relay.mu.Lock()
	allowed := b.relay.scheduler.MayDeferAck(b.plan)
	b.relay.mu.Unlock()
	if !allowed {
		return false
	}
	answer := deferrer.DeferAck()
	if b.ackDeferred = answer != nil; !b.ackDeferred {
		return false
	}
	select {
	case stored := <-answer:
		return stored
	case <-time.After(schedule.LongestAckDelay):
	case <-b.life.claiming.Done():
	}
	return false
}
