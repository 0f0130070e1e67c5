package natsjs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// settingsAge is how long a stream's retention and its consumers' filters are trusted.
	settingsAge = 2 * time.Second

	// unknownAge is how long to wait before asking again about a stream that gave no answer.
	unknownAge = 30 * time.Second

	// refreshWait is how long a publish waits to confirm that a stream still has no interest
	// retention.
	refreshWait = 200 * time.Millisecond
)

// streams tells whether an ack means that the message was kept. With interest
// retention, a stream acks and discards what no consumer takes, and the ack is the same.
type streams struct {
	api    api
	byName sync.Map // Of streamName to *stream.
}

type streamName struct{ domain, name string }

type stream struct {
	streamName
	api    *api
	latest atomic.Pointer[streamState]

	mu      sync.Mutex
	next    *lookup // Not begun yet.
	looking bool
}

// A lookup is shared by all the acks that came before it began.
type lookup struct {
	done  chan struct{}
	state *streamState
	err   error
}

type streamState struct {
	expires   time.Time
	interest  bool
	config    jetstream.StreamConfig
	count     int            // Of consumers.
	consumers []consumerInfo // Nil if they could not be listed.
}

type consumerInfo struct {
	filters []string
	created time.Time // By this process's clock, and no earlier than the truth.
}

// kept reports whether the stream is known to have kept a message whose publish started at
// began. If not, the message must be sent again under another ID. An error means that the
// stream cannot keep it now.
func (s *streams) kept(ctx context.Context, subject string, ack pubAck, began time.Time) (bool, error) {
	stream := s.stream(streamName{ack.Domain, ack.Stream})
	before := stream.latest.Load()
	var giveUp <-chan time.Time
	if before != nil && !before.interest {
		if began.Before(before.expires) {
			return !stream.lacksFirstCopy(ctx, before, ack), nil
		}
		giveUp = time.After(refreshWait)
	}
	lookup := stream.lookUp()
	select {
	case <-lookup.done:
	case <-giveUp:
		return !stream.lacksFirstCopy(ctx, before, ack), nil
	case <-ctx.Done():
		return false, fmt.Errorf("look up the stream %q: %w", ack.Stream, ctx.Err())
	}
	switch now := lookup.state; {
	case lookup.err != nil:
		return false, fmt.Errorf("look up the stream %q, to learn whether it kept the message: %w", ack.Stream, lookup.err)
	case !now.interest:
		return !stream.lacksFirstCopy(ctx, now, ack), nil
	case !now.takes(subject, time.Now()):
		return false, fmt.Errorf("the stream %q has interest retention and no consumer for %q, so it discards the message; create the consumer", ack.Stream, subject)
	case !ack.Duplicate && now.takes(subject, began) && (before == nil || !before.interest || before.takes(subject, began)):
		return true, nil
	}
	// This fails too for a message that has been consumed, which at worst repeats it.
	return stream.get(ctx, ack.Sequence) == nil, nil
}

func (s *streams) stream(name streamName) *stream {
	found, ok := s.byName.Load(name)
	if !ok {
		found, _ = s.byName.LoadOrStore(name, &stream{streamName: name, api: &s.api})
	}
	known, _ := found.(*stream)
	return known
}

// lacksFirstCopy reports whether the stream called a message a duplicate but does not have the
// first copy. A stream that was changed from interest to limits retention still remembers the
// IDs that it discarded. A work queue's retention cannot be changed.
func (s *stream) lacksFirstCopy(ctx context.Context, state *streamState, ack pubAck) bool {
	if !ack.Duplicate || state.config.Name == "" || state.config.Retention != jetstream.LimitsPolicy {
		return false
	}
	refusal, ok := errors.AsType[*jetstream.APIError](s.get(ctx, ack.Sequence))
	return ok && refusal.ErrorCode == jetstream.JSErrCodeMessageNotFound
}

func (s *stream) get(ctx context.Context, sequence uint64) error {
	return s.api.ask(ctx, s.domain, "STREAM.MSG.GET."+s.name, map[string]uint64{"seq": sequence}, new(struct{}))
}

// lookUp returns a lookup that begins after the call.
func (s *stream) lookUp() *lookup {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next == nil {
		s.next = &lookup{done: make(chan struct{})}
	}
	if !s.looking {
		s.looking = true
		go s.runLookups()
	}
	return s.next
}

func (s *stream) runLookups() {
	for {
		s.mu.Lock()
		l := s.next
		s.next, s.looking = nil, l != nil
		s.mu.Unlock()
		if l == nil {
			return
		}
		if l.state, l.err = s.read(s.api.link.life); l.err == nil {
			s.latest.Store(l.state)
		}
		close(l.done)
	}
}

func (s *stream) read(ctx context.Context) (*streamState, error) {
	before := s.latest.Load()
	wasInterest := before != nil && before.interest
	fresh := before != nil && time.Now().Before(before.expires)
	if fresh && !wasInterest {
		return before, nil
	}
	var info jetstream.StreamInfo
	err := s.api.ask(ctx, s.domain, "STREAM.INFO."+s.name, struct{}{}, &info)
	// The stream may be in another account, or behind a server that drops the question.
	_, refused := errors.AsType[*jetstream.APIError](err)
	if errors.Is(err, errCannotAsk) || !wasInterest && (refused || errors.Is(err, errNoAnswer) || errors.Is(err, nats.ErrNoResponders)) {
		age := settingsAge
		if errors.Is(err, errNoAnswer) {
			age = unknownAge
		}
		return &streamState{expires: time.Now().Add(age)}, nil
	}
	if err != nil {
		return nil, err
	}
	state := &streamState{
		expires: time.Now().Add(settingsAge), interest: info.Config.Retention == jetstream.InterestPolicy,
		config: info.Config, count: info.State.Consumers,
	}
	switch {
	case !state.interest || state.count == 0:
	case fresh && state.count == before.count:
		return before, nil
	default:
		// Without the list, any consumer counts. A cluster is slow to give it while one is offline.
		state.consumers, err = s.listConsumers(ctx)
		if errors.Is(err, errNoAnswer) {
			state.expires = time.Now().Add(unknownAge)
		}
	}
	return state, nil
}

func (s *stream) listConsumers(ctx context.Context) (consumers []consumerInfo, err error) {
	for {
		var page struct {
			Total     int
			Missing   []string
			Consumers []jetstream.ConsumerInfo
		}
		if err := s.api.ask(ctx, s.domain, "CONSUMER.LIST."+s.name, map[string]int{"offset": len(consumers)}, &page); err != nil {
			return nil, err
		}
		if len(page.Missing) > 0 { // These consumers exist, but have no leader to report their filters.
			return nil, nil
		}
		for _, c := range page.Consumers {
			filters := c.Config.FilterSubjects
			if c.Config.FilterSubject != "" {
				filters = append(filters, c.Config.FilterSubject)
			}
			consumers = append(consumers, consumerInfo{filters: filters, created: time.Now().Add(min(c.Created.Sub(c.TimeStamp), 0))})
		}
		if len(page.Consumers) == 0 || len(consumers) >= page.Total {
			return consumers, nil
		}
	}
}

// takes reports whether a consumer that existed at that time takes the subject.
func (s *streamState) takes(subject string, at time.Time) bool {
	if s.consumers == nil {
		return s.count > 0
	}
	matching := func(filter string) bool { return matches(filter, subject) }
	// Filters apply to the subject as the server has changed it.
	changed := s.config.SubjectTransform != nil || !slices.ContainsFunc(s.config.Subjects, matching)
	return slices.ContainsFunc(s.consumers, func(c consumerInfo) bool {
		return !c.created.After(at) && (changed || len(c.filters) == 0 || slices.ContainsFunc(c.filters, matching))
	})
}

func matches(filter, subject string) bool {
	more := true
	for want := range strings.SplitSeq(filter, ".") {
		if !more || want == ">" {
			return more
		}
		var token string
		if token, subject, more = strings.Cut(subject, "."); want != "*" && want != token {
			return false
		}
	}
	return !more
}
