package awskit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/smithy-go"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const (
	maxBatchCount   = 10
	maxMessageBytes = 1 << 20

	// batchLinger is the longest that a batch waits to fill while others are being sent. AWS
	// limits and bills by the request, and this allows at most 100 partly filled requests a
	// second.
	batchLinger = 10 * time.Millisecond

	checkTimeout = 10 * time.Second
)

// A Destination is one queue or topic.
type Destination struct {
	// Name begins each error, as in `sqs: queue "orders"`.
	Name string
	FIFO bool

	// BatchBytes is the most that several entries may hold together.
	BatchBytes int

	// Send makes one request, and returns a result for each entry.
	Send func(ctx context.Context, entries []Entry) ([]Result, error)

	// Describe asks for the destination's attributes.
	Describe func(ctx context.Context) (map[string]string, error)
}

// A Result is what a reply says of one entry.
type Result struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	ID *string

	// The other fields are for an entry that has Failed.
	Failed        bool
	Code, Message *string
	SenderFault   bool
}

// A Sender puts concurrent publishes into batches.
type Sender struct {
	link *Link
	to   Destination

	mu         sync.Mutex
	open       *batch // It takes more publishes.
	sending    int
	batchBytes int
}

// NewSender returns a sender to a destination whose client uses the link.
func NewSender(link *Link, to Destination) *Sender {
	return &Sender{link: link, to: to, batchBytes: to.BatchBytes}
}

// A publish is one call of Publish.
type publish struct {
	ctx     context.Context
	entry   Entry
	size    int
	outcome chan error
}

type batch struct {
	publishes []*publish
	bytes     int
	waiting   int
	timer     *time.Timer
	cancel    context.CancelFunc // It is nil until the batch is sent.
}

// Publish is [evtoutbox.Transport.Publish].
func (s *Sender) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	if err := s.publish(ctx, msg); err != nil {
		return fmt.Errorf("%s: %w", s.to.Name, err)
	}
	return nil
}

func (s *Sender) publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	entry, err := encode(msg, s.to.FIFO)
	if err != nil {
		return evtoutbox.Permanent(err)
	}
	p := &publish{ctx: ctx, entry: entry, size: entry.size(), outcome: make(chan error, 1)}
	if p.size > maxMessageBytes {
		return p.tooLarge(fmt.Errorf("AWS takes at most %d", maxMessageBytes))
	}
	b := s.join(p)
	select {
	case err := <-p.outcome:
		return err
	case <-ctx.Done():
		s.leave(b)
		return evtoutbox.Unavailable(fmt.Errorf("not confirmed in time: %w", ctx.Err()))
	}
}

func (s *Sender) join(p *publish) *batch {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open != nil && s.open.bytes+p.size > s.batchBytes {
		s.flush()
	}
	if s.open == nil {
		s.open = &batch{}
	}
	b := s.open
	b.publishes, b.bytes, b.waiting = append(b.publishes, p), b.bytes+p.size, b.waiting+1
	switch {
	case s.sending == 0 || len(b.publishes) == maxBatchCount || b.bytes >= s.batchBytes:
		s.flush()
	case b.timer == nil:
		b.timer = time.AfterFunc(batchLinger, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			if s.open == b {
				s.flush()
			}
		})
	}
	return b
}

// leave ends a request that nobody waits for any more.
func (s *Sender) leave(b *batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b.waiting--; b.waiting == 0 && b.cancel != nil {
		b.cancel()
	}
}

// flush sends the open batch under its own context, so that one caller cannot cancel it for the
// others. The caller holds the lock.
func (s *Sender) flush() {
	b := s.open
	if b.timer != nil {
		b.timer.Stop()
	}
	ctx, cancel := context.WithCancel(context.Background())
	s.open, s.sending, b.cancel = nil, s.sending+1, cancel
	go func() {
		defer cancel()
		publishes := slices.DeleteFunc(b.publishes, func(p *publish) bool { return p.ctx.Err() != nil })
		outcomes := s.send(ctx, publishes)

		s.mu.Lock() // First, so that a caller's next publish finds the sender idle.
		if s.sending--; s.sending == 0 && s.open != nil {
			s.flush()
		}
		s.mu.Unlock()
		for i, p := range publishes {
			p.outcome <- outcomes[i]
		}
	}()
}

// send returns the outcome of each publish.
func (s *Sender) send(ctx context.Context, publishes []*publish) []error {
	if len(publishes) == 0 {
		return nil
	}
	entries, outcomes, bytes := make([]Entry, len(publishes)), make([]error, len(publishes)), 0
	for i, p := range publishes {
		entries[i], bytes = p.entry, bytes+p.size
		entries[i].ID = strconv.Itoa(i)
	}
	results, err := s.to.Send(ctx, entries)
	if err != nil && len(publishes) > 1 && mayBeCausedByOneEntry(err) {
		if Code(err) == "BatchRequestTooLong" { // A topic's owner can lower its limit.
			s.mu.Lock()
			s.batchBytes = min(s.batchBytes, bytes/2)
			s.mu.Unlock()
		}
		var alone sync.WaitGroup
		for i, p := range publishes {
			alone.Go(func() { outcomes[i] = s.send(p.ctx, publishes[i:i+1])[0] })
		}
		alone.Wait()
		return outcomes
	}
	err = s.link.Explain(err)
	for i, p := range publishes {
		if err != nil {
			outcomes[i] = p.classify(err, false)
		} else {
			outcomes[i] = s.outcome(p, entries[i].ID, results)
		}
	}
	return outcomes
}

func (s *Sender) outcome(p *publish, id string, results []Result) error {
	at := slices.IndexFunc(results, func(r Result) bool { return aws.ToString(r.ID) == id })
	if at < 0 {
		return evtoutbox.Unavailable(errors.New("the reply does not mention the message; check the endpoint"))
	}
	if r := results[at]; r.Failed {
		return p.classify(s.link.Explain(&smithy.GenericAPIError{Code: aws.ToString(r.Code), Message: aws.ToString(r.Message)}), r.SenderFault)
	}
	return nil
}

// Check is [evtoutbox.Checker.Check]. It passes if the role may not read the destination's
// attributes.
func (s *Sender) Check(ctx context.Context) error {
	_, err := s.Describe(ctx)
	if err == nil || kindOf(err) == forbidden {
		return nil
	}
	if kindOf(err) != missing {
		err = AtStart(err)
	}
	return fmt.Errorf("%s: %w", s.to.Name, err)
}

// Close closes the idle connections.
func (s *Sender) Close() error {
	s.link.CloseIdleConnections()
	return nil
}

// Describe returns the attributes of the queue or topic.
func (s *Sender) Describe(ctx context.Context) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	attributes, err := s.to.Describe(ctx)
	return attributes, s.link.Explain(err)
}
