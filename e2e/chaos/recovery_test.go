//go:build unix

package chaos

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

type recoveryKind string

const (
	// takeover runs from a relay's death until all that it held is published.
	takeover recoveryKind = "takeover"
	// resumption runs from a server's accepting writes again until a new message is published.
	resumption recoveryKind = "resumption"
	// healthyWait is the longest that a message waits while a webhook fails for others.
	healthyWait recoveryKind = "healthy wait"
)

var recoveryKinds = []recoveryKind{takeover, resumption, healthyWait}

func (k recoveryKind) limit(lease time.Duration) time.Duration {
	if k == takeover {
		return lease + 5*time.Second
	}
	return 5 * time.Second
}

type recovery struct {
	kind  recoveryKind
	fault string
	took  time.Duration
}

func (s *strike) noteRecovery(since time.Time) {
	took := time.Since(since).Round(10 * time.Millisecond)
	s.journal.Println(s.timed, "took", took)
	s.tally.update(func() { s.tally.recoveries = append(s.tally.recoveries, recovery{s.timed, s.name, took}) })
}

// relayDied times the takeover, if the fault is alone.
func (s *strike) relayDied() error {
	if !s.alone {
		return nil
	}
	died := time.Now()
	var held []string // Those of live relays are among them, and go quickly.
	err := await("the claimed messages are listed", func(ctx context.Context) error {
		page, err := s.admin.List(ctx, evtoutbox.ListRequest{Filter: withStatus(evtoutbox.StatusProcessing), Limit: relayCount * maxInFlight})
		for _, record := range page.Records {
			held = append(held, record.ID)
		}
		return err
	})
	if err != nil || len(held) == 0 {
		return err
	}
	s.journal.Println(len(held), "messages are claimed")
	err = await("the dead relay's messages are published", func(ctx context.Context) error {
		left, err := s.unpublished(ctx, held)
		if left > 0 {
			return fmt.Errorf("%d are not", left)
		}
		return err
	})
	// If it held nothing, no lease had to run out.
	if time.Since(died) > s.lease/2 {
		s.noteRecovery(died)
	}
	return err
}

// serviceReturns takes the result of bringing a server back. If the fault is alone,
// it times the resumption with canaries, which no lease or backoff is running on.
func (s *strike) serviceReturns(err error) error {
	if err != nil || !s.alone {
		return err
	}
	returned := time.Now()
	s.journal.Println("the service is back")
	defer s.noteRecovery(returned)
	var canaries []string
	return await("delivery resumes", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, time.Second) // Our own connections may be dead.
		defer cancel()
		left, err := s.unpublished(ctx, canaries)
		if err != nil || left < len(canaries) {
			return err
		}
		canary := newPosting(canaryAccount, 1)
		if err := s.books.post(ctx, canary, func() error { return nil }); err != nil {
			return err
		}
		canaries = append(canaries, canary.messages()[0].ID)
		return errors.New("no canary has been published")
	})
}

func (r *run) unpublished(ctx context.Context, ids []string) (int, error) {
	records, err := r.store.Outbox.Lookup(ctx, ids...)
	return len(slices.DeleteFunc(records, func(r evtoutbox.Record) bool { return r.Status == evtoutbox.StatusPublished })), err
}

func withStatus(status evtoutbox.Status) evtoutbox.Filter {
	return evtoutbox.Filter{Statuses: []evtoutbox.Status{status}}
}

// awaitCaughtUp waits until all that was written before the call has been published.
func (r *run) awaitCaughtUp() error {
	began := time.Now()
	r.journal.Println("catching up")
	defer r.journal.Println("caught up")
	return await("the backlog drains", func(ctx context.Context) error {
		if err := r.retryAbandoned(ctx); err != nil {
			return err
		}
		id, err := r.books.unpublished(ctx, began)
		if id == "" {
			return err
		}
		records, err := r.store.Outbox.Lookup(ctx, id)
		if len(records) == 0 {
			return errors.Join(errors.New("it is not empty"), err)
		}
		left := records[0]
		return fmt.Errorf("%s on key %q is %s, after the attempts %+v and the error %q", id, left.Key, left.Status, left.Attempts, left.LastError)
	})
}

// awaitCalm also clears away the swallowed connections that idle pools still hold.
func (r *run) awaitCalm() error {
	err := r.awaitCaughtUp()
	cleared := false
	for _, relay := range r.relays {
		for _, l := range []*link{relay.toStore, relay.toBroker} {
			if l.weather.deadBefore.Load() != nil {
				err, cleared = cmp.Or(err, l.cut(0)), true
				l.weather.deadBefore.Store(nil)
			}
		}
	}
	if err != nil || !cleared {
		return err
	}
	return r.awaitCaughtUp()
}

// retryAbandoned plays the operator. With so many faults a message may rightly be taken
// for poison, and would hold its key. The verdict says whether each one was.
func (r *run) retryAbandoned(ctx context.Context) error {
	page, err := r.admin.List(ctx, evtoutbox.ListRequest{Filter: withStatus(evtoutbox.StatusAbandoned), Limit: maxInFlight})
	if err != nil || len(page.Records) == 0 {
		return err
	}
	var ids []string
	for _, record := range page.Records {
		r.tally.noteAbandoned(record)
		ids = append(ids, record.ID)
	}
	r.journal.Println("retrying", len(ids), "abandoned messages")
	_, err = r.admin.Repair(ctx, evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, Filter: evtoutbox.Filter{IDs: ids}})
	return err
}
