package natsjs

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	// idleWait limits a fetch, and so how long a stop takes. A fetch is never cancelled, since
	// messages already on their way would hold up all others until AckWait.
	idleWait = 500 * time.Millisecond

	// backlogWait bounds a fetch of messages that were there a moment ago.
	backlogWait = 20 * time.Millisecond

	// unansweredAfter is how long a fetch may overrun before the server counts as not having
	// answered it. The client gives up after a second.
	unansweredAfter = 900 * time.Millisecond

	// turnTimeout is how long earlier deliveries may stay unacknowledged before
	// their receiver is taken for dead. A mistake costs only redeliveries.
	turnTimeout = time.Second

	// quietFetches is how many fetches may come back empty before the consumer is looked up,
	// since fetching from an unreachable consumer gives no error.
	quietFetches = 20
)

// A session keeps one rule: a message goes into the inbox only when all before it
// in the stream are there. JetStream does not deliver that way. It shares messages
// among receivers, and sends new ones while a dead receiver's are unacknowledged.
//
// A delivery may be stored once all deliveries with lower numbers are. That is known if this
// session stored them, or the consumer's ack floor covers them. If neither happens soon,
// takeOver collects every unacknowledged message.
type session struct {
	kit      *receiverkit.Session
	consumer jetstream.Consumer
	conn     *nats.Conn // It and heard are nil if the consumer is a wrapper.
	heard    func()

	batchSize  int
	maxWait    time.Duration
	storedUpTo uint64     // Every delivery up to this number is in the inbox.
	backlog    uint64     // What the consumer last said it had left.
	held       []delivery // Not stored yet.
}

func (s *session) run(ctx context.Context) error {
	defer s.nakHeld()
	if _, err := s.info(ctx); err != nil {
		return err
	}
	s.kit.MarkStarted()
	for quiet := 0; ctx.Err() == nil; {
		if err := s.fill(); err != nil {
			return err
		}
		if len(s.held) > 0 {
			quiet = 0
		} else if quiet++; quiet%quietFetches == 0 {
			if _, err := s.info(ctx); err != nil {
				return err
			}
		}
		if err := s.storeInTurn(ctx); err != nil {
			return err
		}
	}
	return nil
}

// fill fetches what is there, or waits for one message, never for a full batch.
func (s *session) fill() error {
	if s.backlog == 0 {
		if err := s.fetch(1, idleWait); err != nil {
			return err
		}
	}
	if want := min(uint64(s.batchSize-len(s.held)), s.backlog); want > 0 {
		return s.fetch(int(want), backlogWait)
	}
	return nil
}

func (s *session) fetch(count int, wait time.Duration) error {
	s.backlog = 0
	wait = min(wait, s.maxWait)
	began := time.Now()
	batch, err := s.consumer.Fetch(count, jetstream.FetchMaxWait(wait))
	if err != nil {
		return fmt.Errorf("fetch: %w", err)
	}
	for msg := range batch.Messages() {
		meta, err := msg.Metadata()
		if err != nil {
			return fmt.Errorf("fetch: %w", err)
		}
		s.held, s.backlog = append(s.held, delivery{msg, meta}), meta.NumPending
		if s.heard != nil {
			s.heard()
		}
	}
	if err := batch.Error(); err != nil {
		return fmt.Errorf("fetch: %w", err)
	}
	if len(s.held) == 0 && time.Since(began) > wait+unansweredAfter {
		return s.forbidden(".CONSUMER.MSG.NEXT.")
	}
	return nil
}

// forbidden explains a request that got no answer. It returns an error if the server refused
// permission for this consumer's subject with that verb, and otherwise nil.
func (s *session) forbidden(verb string) error {
	info := s.consumer.CachedInfo()
	if s.conn == nil || info == nil {
		return nil
	}
	last := lastViolation(s.conn)
	if last == nil || !strings.Contains(last.Error(), verb) || !strings.Contains(last.Error(), info.Stream+"."+info.Name) {
		return nil
	}
	return evtoutbox.BadSetup(last, "grant the NATS user that permission")
}

// storeInTurn stores each unbroken run of deliveries once those before it are stored.
func (s *session) storeInTurn(ctx context.Context) error {
	for len(s.held) > 0 {
		first := s.held[0].number()
		if first != s.storedUpTo+1 {
			if ours, err := s.awaitTurn(s.kit.FinishContext(), first); err != nil {
				return err
			} else if !ours {
				return s.takeOver(ctx)
			}
		}
		count := 1
		for count < len(s.held) && s.held[count].number() == first+uint64(count) {
			count++
		}
		if err := s.store(ctx, s.held[:count]); err != nil {
			return err
		}
		s.storedUpTo, s.held = s.held[count-1].number(), slices.Delete(s.held, 0, count)
	}
	return nil
}

// awaitTurn reports whether all deliveries before this one get acknowledged soon.
func (s *session) awaitTurn(ctx context.Context, number uint64) (bool, error) {
	for began := time.Now(); time.Since(began) < turnTimeout; receiverkit.Sleep(ctx, time.Millisecond+time.Since(began)/4) {
		info, err := s.info(ctx)
		if err != nil {
			return false, err
		}
		if info.AckFloor.Consumer+1 >= number {
			return true, nil
		}
	}
	return false, nil
}

// takeOver returns when all that has been delivered so far is in the inbox, or the
// context ends.
func (s *session) takeOver(ctx context.Context) error {
	for ctx.Err() == nil {
		start, err := s.info(ctx)
		if err != nil {
			return err
		}
		s.nakHeld()
		if start.NumAckPending == 0 {
			s.storedUpTo = start.Delivered.Consumer
			return nil
		}
		s.kit.Logger().InfoContext(ctx, "waiting for unacknowledged messages to come back, to keep their order",
			"messages", start.NumAckPending, "ack_wait", start.Config.AckWait)
		last, complete, err := s.gather(ctx, start)
		if err != nil {
			return err
		}
		if complete {
			if err := s.store(ctx, s.held); err != nil {
				return err
			}
			s.storedUpTo, s.held = last, nil
			return nil
		}
		// Wait a random time, so that one of the competing receivers gets all the messages.
		s.nakHeld()
		receiverkit.Sleep(ctx, rand.N(turnTimeout))
	}
	return nil
}

// gather fetches until it holds every message that was unacknowledged at start and
// every one delivered since, in the stream's order, and returns the last delivery's
// number. It gives up when another receiver takes or acknowledges any.
//
// Only deliveries made after start count. A message among them that had been
// delivered before must have been unacknowledged then, so counting them is exact.
func (s *session) gather(ctx context.Context, start *jetstream.ConsumerInfo) (last uint64, complete bool, err error) {
	gathered := map[uint64]delivery{}
	defer func() {
		s.held = slices.AppendSeq(s.held, maps.Values(gathered))
		slices.SortFunc(s.held, func(a, b delivery) int { return cmp.Compare(a.position(), b.position()) })
	}()
	last = start.Delivered.Consumer
	for missing := start.NumAckPending; ctx.Err() == nil; {
		if err := s.fetch(min(s.batchSize, missing), idleWait); err != nil {
			return 0, false, err
		}
		for _, d := range s.held {
			if last++; d.number() != last {
				return 0, false, nil
			}
			if _, again := gathered[d.position()]; !again && d.position() <= start.Delivered.Stream {
				missing--
			}
			gathered[d.position()] = d
		}
		if s.held = nil; missing == 0 {
			return last, true, nil
		}
		now, err := s.info(ctx)
		if err != nil || now.NumAckPending != len(gathered)+missing {
			return 0, false, err
		}
	}
	return 0, false, nil
}

func (s *session) store(ctx context.Context, deliveries []delivery) error {
	msgs := make([]evtoutbox.Message, len(deliveries))
	for i, d := range deliveries {
		msgs[i] = d.message()
	}
	return s.kit.Store(ctx, msgs, func(ctx context.Context) error { return s.ack(ctx, deliveries) })
}

func (s *session) ack(ctx context.Context, deliveries []delivery) error {
	last := len(deliveries) - 1
	for _, d := range deliveries[:last] {
		if err := d.Ack(); err != nil {
			return fmt.Errorf("ack: %w", err)
		}
	}
	// Waiting for the last means that none is left in a buffer at a stop.
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	if err := deliveries[last].DoubleAck(ctx); err != nil {
		return cmp.Or(s.forbidden("$JS.ACK."), fmt.Errorf("ack: %w", err))
	}
	return nil
}

// nakHeld asks for the held messages to be redelivered now. If that fails, they come back after
// AckWait.
func (s *session) nakHeld() {
	for _, d := range s.held {
		_ = d.Nak()
	}
	s.held = nil
}

// info also checks the consumer's settings, which can change at any time.
func (s *session) info(ctx context.Context) (*jetstream.ConsumerInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	info, err := s.consumer.Info(ctx)
	if err != nil {
		return nil, cmp.Or(s.forbidden(".CONSUMER.INFO."), fmt.Errorf("look up the consumer: %w", err))
	}
	if err := checkConsumer(info); err != nil {
		return nil, err
	}
	s.batchSize = min(s.kit.BatchSize(), info.Config.MaxAckPending)
	if limit := info.Config.MaxRequestBatch; limit > 0 {
		s.batchSize = min(s.batchSize, limit)
	}
	s.maxWait = cmp.Or(info.Config.MaxRequestExpires, idleWait)
	return info, nil
}
