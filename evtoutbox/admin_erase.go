package evtoutbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// EraseRequest says whose messages to erase. It takes either a Key or IDs.
type EraseRequest struct {
	Key string
	IDs []string

	// DryRun counts the messages and changes nothing.
	DryRun bool
}

// Erasure says what [Admin.Erase] removed.
type Erasure struct {
	// Messages counts those erased from the outbox or inbox, and Copies those erased from
	// its subscriptions.
	Messages, Copies int

	// InFlight has the IDs of the erased messages that a relay had claimed. They may still
	// reach their destinations.
	InFlight []string
}

// Erase removes messages in every status, with their last errors, their copies for
// subscriptions, and what an inbox set aside for them. It removes the newest first, so that
// erasing a blocked key does not let a later message on it be sent. Messages that are
// written during the call may stay.
//
// An inbox keeps each ID for ever, as processed under [SeenTopic], so that a later
// duplicate is dropped. Keep personal data out of IDs. A handler that is running on an
// erased message rolls back.
//
// After an error the counts are still right, and calling Erase again does the rest. If the
// store is not an [Eraser], the error wraps [errors.ErrUnsupported].
func (a *Admin) Erase(ctx context.Context, req EraseRequest) (done Erasure, err error) {
	if (req.Key == "") == (len(req.IDs) == 0) {
		return done, fmt.Errorf("%w: give either a key or IDs to erase", ErrInvalidRequest)
	}
	defer func() {
		slices.Sort(done.InFlight)
		if done.InFlight = slices.Compact(done.InFlight); !req.DryRun && done.Messages+done.Copies > 0 {
			// The key is not logged, because it may be personal data.
			a.log.InfoContext(ctx, "erased messages", "count", done.Messages, "copies", done.Copies, "in_flight", len(done.InFlight))
		}
	}()
	// The originals go first, so that no copy is made after its queue has been searched.
	if err := a.eraseHere(ctx, req, &done.Messages, &done.InFlight); err != nil {
		return done, err
	}
	err = a.eachQueue(ctx, func(_ Subscription, queue *Admin) error {
		return queue.eraseHere(ctx, req, &done.Copies, &done.InFlight)
	})
	return done, err
}

func (a *Admin) eraseHere(ctx context.Context, req EraseRequest, count *int, inFlight *[]string) error {
	eraser, ok := As[Eraser](a.store)
	if !ok {
		return fmt.Errorf("%w: the store %T does not implement Eraser", errors.ErrUnsupported, a.store)
	}
	_, isQueue := As[Queue](a.store)
	records, err := a.findToErase(ctx, req)
	if err != nil {
		return err
	}
	slices.Reverse(records)
	for step := range slices.Chunk(records, repairStep) {
		if !req.DryRun {
			step, err = eraser.Erase(ctx, step...)
		}
		*count += len(step)
		for _, r := range step {
			if r.Status == StatusProcessing && isQueue {
				*inFlight = append(*inFlight, originalID(r.ID))
			} else if r.Status == StatusProcessing {
				*inFlight = append(*inFlight, r.ID)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// findToErase lists the messages in the order in which they were written.
func (a *Admin) findToErase(ctx context.Context, req EraseRequest) ([]Record, error) {
	var (
		renamed []string // The other IDs under which these messages are stored.
		err     error
	)
	if _, isQueue := As[Queue](a.store); isQueue {
		renamed, err = laterCopies(ctx, a.admin, req.IDs...)
	} else if _, isInbox := As[Inbox](a.store); isInbox && len(req.IDs) > 0 {
		renamed, err = a.setAsideFor(ctx, req.IDs)
	}
	if err != nil {
		return nil, err
	}
	return listAll(ctx, a.admin, Filter{Key: req.Key, IDs: slices.Concat(req.IDs, renamed)})
}

// setAsideFor returns the IDs under which an inbox keeps messages that arrived with these.
func (a *Admin) setAsideFor(ctx context.Context, ids []string) (found []string, _ error) {
	openings := make([]string, len(ids))
	for i, id := range ids {
		openings[i] = arrivedAs(id)
	}
	for req := (ListRequest{Filter: Filter{IDPrefix: setAsidePrefix}, Limit: MaxPerRequest}); ; {
		page, err := a.List(ctx, req)
		for _, r := range page.Records {
			if slices.ContainsFunc(openings, func(opening string) bool { return strings.HasPrefix(r.LastError, opening) }) {
				found = append(found, r.ID)
			}
		}
		if req.After = page.Next; err != nil || page.Next == "" {
			return found, err
		}
	}
}
