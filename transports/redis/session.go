package redis

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/receiverkit"
)

const (
	// consumer is every receiver's name. A name for each would stay in the group for ever,
	// since deleting one can drop entries that it has just been given.
	consumer = "evtoutbox"

	// takeoverAfter can be short, since taking a live receiver's entries costs only repeats.
	takeoverAfter = 2 * time.Second

	firstPoll   = 2 * time.Millisecond
	longestPoll = 100 * time.Millisecond

	// fetchBytes is the target size of a read. Redis limits a read only by count, so the count
	// is estimated from the last read.
	fetchBytes = 16 << 20
)

// A session reads one stream over one link.
//
// It stores a batch only if that begins with the group's oldest pending entry. All earlier
// entries have then been acknowledged, and so stored. That keeps the order with no lock,
// however many receivers there are, and whichever of them die or freeze.
type session struct {
	*Receiver

	kit    *receiverkit.Session
	stream string
	link   *link
	count  int // Of entries to fetch.
}

// run always returns an error.
func (s *session) run(ctx context.Context) (err error) {
	if s.link, err = s.dialer.dial(ctx); err != nil {
		return err
	}
	defer s.link.close()
	s.count = s.kit.BatchSize()
	for {
		switch err := s.receive(ctx); {
		case replied(err, "UNBLOCKED"): // The stream is gone, or the server is now a replica.
			continue
		case !replied(err, "NOGROUP"):
			return err
		}
		if s.kit.Started() {
			s.kit.Logger().WarnContext(ctx, "the stream or its group is gone; reading from the stream's start", "stream", s.stream, "group", s.cfg.Group)
		}
		create := goredis.NewCmd(ctx, "xgroup", "create", s.stream, s.cfg.Group, 0, "mkstream")
		if err := s.do(ctx, create); err != nil && !replied(err, "BUSYGROUP") {
			return err
		}
	}
}

func (s *session) receive(ctx context.Context) error {
	if err := s.checkRights(ctx); err != nil {
		return err
	}
	var held []entry
	for poll := firstPoll; ctx.Err() == nil; {
		pending := goredis.NewXPendingExtCmd(ctx, "xpending", s.stream, s.cfg.Group, "-", "+", 1)
		err := s.do(ctx, pending)
		if err != nil {
			return err
		}
		var oldest goredis.XPendingExt
		if len(pending.Val()) > 0 {
			oldest = pending.Val()[0]
		}
		// Another receiver may have taken over the first of those held.
		switch at := slices.IndexFunc(held, func(e entry) bool { return e.id == oldest.ID }); {
		case oldest.ID == "":
			held, err = s.read(ctx)
		case at >= 0:
			held, err = nil, s.store(ctx, held[at:])
		case oldest.Idle >= takeoverAfter:
			held, err = nil, s.takeOver(ctx)
		default:
			receiverkit.Sleep(ctx, poll)
			poll = min(2*poll, longestPoll)
			continue
		}
		if err != nil {
			return err
		}
		poll = firstPoll
	}
	return ctx.Err()
}

// checkRights tries the commands that may not be needed until much later, on an ID that no
// entry has.
func (s *session) checkRights(ctx context.Context) error {
	const lastID = "18446744073709551615-18446744073709551615"
	return cmp.Or(
		s.do(ctx, goredis.NewCmd(ctx, "xack", s.stream, s.cfg.Group, "0-0")),
		s.do(ctx, goredis.NewCmd(ctx, "xautoclaim", s.stream, s.cfg.Group, consumer, 0, lastID)),
	)
}

func (s *session) do(ctx context.Context, cmd goredis.Cmder) error {
	return explainStream(cmp.Or(s.dialer.run(ctx, s.link, cmd), cmd.Err()))
}

// read waits a moment for new entries.
func (s *session) read(ctx context.Context) ([]entry, error) {
	if _, err := s.dialer.checkPrimary(ctx, s.link, usualViewAge); err != nil {
		return nil, err
	}
	read := goredis.NewCmd(ctx, "xreadgroup", "group", s.cfg.Group, consumer, "count", s.count, "block", blockFor.Milliseconds(), "streams", s.stream, ">")
	if err := s.do(ctx, read); err != nil && !errors.Is(err, goredis.Nil) {
		return nil, err
	}
	s.kit.MarkStarted()
	return parseEntries(item[[]any](item[any](read.Val(), 0), 1)), nil
}

// takeOver claims the oldest pending entries, whatever their idle time, so that it skips none.
func (s *session) takeOver(ctx context.Context) error {
	claim := goredis.NewCmd(ctx, "xautoclaim", s.stream, s.cfg.Group, consumer, 0, "0-0", "count", s.count)
	if err := s.do(ctx, claim); err != nil {
		return err
	}
	if deleted := item[[]any](claim.Val(), 2); len(deleted) > 0 {
		s.kit.Logger().ErrorContext(ctx, "entries were trimmed or deleted before they were acknowledged, and may be lost",
			"stream", s.stream, "count", len(deleted), "first", deleted[0], "last", deleted[len(deleted)-1])
	}
	return s.store(ctx, parseEntries(item[[]any](claim.Val(), 1)))
}

func (s *session) store(ctx context.Context, entries []entry) error {
	msgs, ack, size := make([]evtoutbox.Message, len(entries)), []any{"xack", s.stream, s.cfg.Group}, 1
	for i, e := range entries {
		msgs[i], ack = e.message(s.stream, s.cfg.IDHeader), append(ack, e.id)
		size = max(size, msgs[i].Size())
	}
	s.count = max(min(fetchBytes/size, s.kit.BatchSize()), 1)
	return s.kit.Store(ctx, msgs, func(ctx context.Context) error { return s.do(ctx, goredis.NewCmd(ctx, ack...)) })
}
