package evtoutbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"log/slog"
	"slices"
	"sync/atomic"
)

// Admin inspects and repairs an outbox or inbox, beside any running relays. It is
// safe for concurrent use.
type Admin struct {
	store Store
	admin AdminStore
	log   *slog.Logger

	// digested caches the error text that matched the last [Filter.ErrorDigest].
	digested atomic.Pointer[string]
}

// AdminConfig tunes an [Admin]. The zero value is ready to use.
type AdminConfig struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Logger gets a line for each repair and pause, and for each message deleted.
	// The default is slog.Default().
	Logger *slog.Logger
}

// NewAdmin returns an Admin for a store that is, or wraps, an [AdminStore]. For
// any other, the error wraps [errors.ErrUnsupported].
func NewAdmin(store Store, cfg AdminConfig) (*Admin, error) {
	admin, ok := As[AdminStore](store)
	if !ok {
		return nil, fmt.Errorf("%w: the store %T does not implement AdminStore", errors.ErrUnsupported, store)
	}
	return &Admin{store: store, admin: admin, log: cmp.Or(cfg.Logger, slog.Default())}, nil
}

func pageSize(limit int) int {
	if limit <= 0 {
		return 100
	}
	return min(limit, MaxPerRequest)
}

// List returns a page of messages, oldest first, without their payloads.
func (a *Admin) List(ctx context.Context, req ListRequest) (Page, error) {
	if err := req.Filter.validate(); err != nil {
		return Page{}, err
	}
	filter, found, err := a.forStore(ctx, req.Filter)
	if !found {
		return Page{}, err
	}
	wanted := req.Filter
	req.Filter, req.Limit = filter, pageSize(req.Limit)
	return a.listMatching(ctx, req, wanted)
}

// Summarize counts messages in groups, the largest first.
func (a *Admin) Summarize(ctx context.Context, req SummarizeRequest) ([]Group, error) {
	if err := req.Filter.validate(); err != nil {
		return nil, err
	}
	if !slices.Contains([]Grouping{"", GroupByTopic, GroupByKey, GroupByError}, req.By) {
		return nil, fmt.Errorf("%w: cannot group by %.64q; use topic, key or error", ErrInvalidRequest, req.By)
	}
	filter, found, err := a.forStore(ctx, req.Filter)
	if !found {
		return nil, err
	}
	wanted := req.Filter
	req.Filter, req.Limit = filter, pageSize(req.Limit)
	if wanted.ErrorDigest != "" && filter.ErrorEquals == "" { // No store can be asked for the messages with no error.
		return a.summarizeByListing(ctx, req, wanted)
	}
	groups, err := a.admin.Summarize(ctx, req)
	if err == nil && len(groups) > 0 && (filter.TopicPattern != "" || filter.ErrorEquals != "") && !groups[0].Narrowed {
		return a.summarizeByListing(ctx, req, wanted)
	}
	return groups, err
}

// Details is a message, and what it is waiting for.
type Details struct {
	Record

	// WaitsBehind is the oldest undelivered message on the same key, if this message has to
	// wait for it. It has no payload.
	WaitsBehind *Record

	// Paused is true if the message's topic is paused. PausedBy has the entries that pause
	// it, as from [PausedBy].
	Paused   bool
	PausedBy []string

	// Copies has an entry for each subscription that has a copy or matches the topic, once
	// the message has been copied. To an outbox with subscriptions, published means copied.
	Copies []Copy

	// Copied is true if the outbox has deleted the original, so that Record is made from a
	// copy.
	Copied bool
}

// Show returns one message with its payload. If there is none with that ID, the
// error wraps [ErrNotFound].
func (a *Admin) Show(ctx context.Context, id string) (details Details, _ error) {
	// The outbox is read before its queues, so a message that moves meanwhile is not missed.
	records, err := a.store.Lookup(ctx, id)
	if err == nil && len(records) > 0 {
		details, err = a.explain(ctx, records[0])
	}
	if err == nil {
		err = a.addCopies(ctx, id, &details)
	}
	if err == nil && details.Status == "" {
		err = fmt.Errorf("%w: none has the ID %.255q; without retention, a message is deleted once it is published", ErrNotFound, id)
	}
	return details, err
}

func (a *Admin) explain(ctx context.Context, record Record) (Details, error) {
	details := Details{Record: record}
	if details.inLine() && details.Status != StatusProcessing {
		line, err := a.admin.List(ctx, ListRequest{Filter: Filter{Key: details.Key, InLine: true}, Limit: 1})
		if err != nil {
			return Details{}, err
		}
		if len(line.Records) > 0 && line.Records[0].ID != details.ID {
			details.WaitsBehind = &line.Records[0]
		}
	}
	paused, err := a.admin.PausedTopics(ctx)
	details.PausedBy = PausedBy(paused, details.Topic)
	details.Paused = len(details.PausedBy) > 0
	return details, err
}

// RepairRequest asks for one action on many messages.
type RepairRequest struct {
	Action Action

	// Filter picks the messages. Without Statuses, it picks every status that the action
	// applies to. The exception is a discard without IDs, which picks only abandoned
	// messages, so that none that could still be delivered is deleted by accident.
	Filter Filter

	// All allows an empty filter. Without it, an empty filter is an error, so that a list
	// of IDs that happens to be empty does not mean every message.
	All bool

	// Only, if set, is called just before each message would be changed or counted, and
	// returns false to skip it. Repair then does not read the selection first. Use it to
	// limit a repair to the messages that someone saw in a dry run.
	Only func(Record) bool

	// DryRun counts the messages and changes nothing.
	DryRun bool

	// Progress, if set, is called after each step with the number done so far.
	Progress func(done int)
}

// repairStep keeps each of a repair's transactions short.
const repairStep = MaxPerRequest / 2

// Repair applies an action to the messages that a filter picks, oldest first and in small
// steps, and returns their number. It skips messages in flight. After an error the number
// is still right, and calling Repair again does the rest.
//
// It reads the whole selection first, and keeps eight bytes for each message. A message
// that starts to match later is left alone, such as the next one on a key that fails as
// soon as the repair has unblocked it.
//
// A message that an inbox set aside may be damaged, or a duplicate of one that has been
// processed, so it is retried only when its ID is the only one given. A record on
// [SeenTopic] has no message, and is not replayed. A replay on an outbox with subscriptions
// reaches every subscription that matches now.
func (a *Admin) Repair(ctx context.Context, req RepairRequest) (done int, err error) {
	list := ListRequest{Filter: req.Filter, Limit: repairStep}
	if list.Filter.Statuses, err = req.statuses(); err != nil {
		return 0, err
	}
	if req.Only == nil && !req.DryRun {
		if req.Only, err = a.matchingNow(ctx, req); err != nil {
			return 0, err
		}
	}
	defer func() {
		if done > 0 && !req.DryRun {
			a.log.InfoContext(ctx, "repaired messages", "action", string(req.Action), "count", done)
		}
	}()
	for {
		page, err := a.List(ctx, list)
		if err != nil {
			return done, err
		}
		page.Records = slices.DeleteFunc(page.Records, req.skips)
		n := len(page.Records)
		if !req.DryRun && n > 0 {
			n, err = a.repairPage(ctx, req.Action, page.Records)
		}
		if done += n; req.Progress != nil {
			req.Progress(done)
		}
		if err != nil || page.Next == "" {
			return done, err
		}
		list.After = page.Next
	}
}

// matchingNow returns a test for the messages that the request picks at present.
func (a *Admin) matchingNow(ctx context.Context, req RepairRequest) (func(Record) bool, error) {
	type identity struct {
		id        string
		createdAt int64 // An ID can be used again.
	}
	seed := maphash.MakeSeed()
	hash := func(r Record) uint64 { return maphash.Comparable(seed, identity{r.ID, r.CreatedAt.UnixMicro()}) }
	var hashes []uint64
	req.DryRun, req.Progress, req.Only = true, nil, func(r Record) bool {
		hashes = append(hashes, hash(r))
		return true
	}
	_, err := a.Repair(ctx, req)
	slices.Sort(hashes)
	return func(r Record) bool {
		_, found := slices.BinarySearch(hashes, hash(r))
		return found
	}, err
}

func (req RepairRequest) skips(r Record) bool {
	return req.Action == ActionRetry && r.wasSetAside() && len(req.Filter.IDs) != 1 ||
		req.Action == ActionReplay && r.Topic == SeenTopic ||
		req.Only != nil && !req.Only(r)
}

func (req RepairRequest) statuses() ([]Status, error) {
	allowed := req.Action.AppliesTo()
	if allowed == nil {
		return nil, fmt.Errorf("%w: there is no action %.64q; use retry, discard, cancel or replay", ErrInvalidRequest, req.Action)
	}
	for _, status := range req.Filter.Statuses {
		if !slices.Contains(allowed, status) {
			return nil, fmt.Errorf("%w: cannot %s a message that is %.64q, only one of %v", ErrInvalidRequest, req.Action, status, allowed)
		}
	}
	switch {
	case req.Filter.empty() && !req.All:
		return nil, fmt.Errorf("%w: the filter is empty; to %s every eligible message, set All", ErrInvalidRequest, req.Action)
	case len(req.Filter.Statuses) > 0:
		return req.Filter.Statuses, nil
	case req.Action == ActionDiscard && len(req.Filter.IDs) == 0:
		return []Status{StatusAbandoned}, nil
	}
	return allowed, nil
}

func (a *Admin) repairPage(ctx context.Context, action Action, records []Record) (int, error) {
	changed, err := a.admin.Repair(ctx, action, records...)
	if action != ActionDiscard && action != ActionCancel {
		return len(changed), err
	}
	for _, r := range records {
		if slices.Contains(changed, r.ID) {
			a.log.WarnContext(ctx, "deleted an undelivered message", "action", string(action),
				"id", CleanErrorText(r.ID), "topic", CleanErrorText(r.Topic), "key", CleanErrorText(r.Key),
				"status", string(r.Status), "error", r.LastError)
		}
	}
	return len(changed), err
}
