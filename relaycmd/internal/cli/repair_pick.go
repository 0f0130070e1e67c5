package cli

import (
	"context"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// tableRepair is the part of a repair that is in one table.
type tableRepair struct {
	inspect.Table

	request evtoutbox.RepairRequest
	counted inspect.Counted

	// With IDs, found has their messages in any status, and picked those that were counted.
	found, picked []evtoutbox.Record
}

// plan returns a request for each table. The queues come first, so that a copy which is replayed
// in place stays ahead of those that the outbox's replay makes.
func (r *repair) plan(ctx context.Context) (parts []*tableRepair, err error) {
	for _, table := range r.scope {
		part := &tableRepair{Table: table, request: evtoutbox.RepairRequest{Action: r.action}}
		if part.request.Filter, err = table.WithCopies(ctx, r.filter); err == nil && r.action == evtoutbox.ActionReplay && table.Name != "" {
			part.request.Only, err = r.copiesToReplay(ctx, table)
		}
		if err != nil {
			return nil, inTable(table, err)
		}
		parts = append(parts, part)
	}
	if r.scope[0].Name == "" {
		parts = append(parts[1:], parts[0])
	}
	return parts, nil
}

// copiesToReplay selects at most one copy of each message, so that a subscription gets it once. That is the
// latest copy. It selects none if a copy is still undelivered, or if the outbox's own replay will make another.
func (r *repair) copiesToReplay(ctx context.Context, queue inspect.Table) (func(evtoutbox.Record) bool, error) {
	type identity struct {
		id        string
		createdAt int64 // An ID can be used again.
	}
	type choice struct {
		storedID uint64
		replays  int
		none     bool
	}
	seed, choices := maphash.MakeSeed(), map[uint64]choice{}
	messageOf := func(table inspect.Table, record evtoutbox.Record) uint64 {
		return maphash.Comparable(seed, identity{inspect.MessageID(table.Name, record.ID), record.CreatedAt.UnixMicro()})
	}
	tables := []inspect.Table{queue}
	if r.scope[0].Name == "" {
		tables = append(tables, r.scope[0])
	}
	for _, table := range tables {
		alike, err := table.WithCopies(ctx, r.filter)
		if err != nil {
			return nil, err
		}
		alike.Statuses, alike.ErrorContains, alike.ErrorEquals, alike.ErrorDigest = nil, "", "", ""
		if err := eachRecord(ctx, table.Admin, alike, func(record evtoutbox.Record) {
			message := messageOf(table, record)
			if table.Name == "" && record.Status == evtoutbox.StatusPublished && !r.filter.Matches(record) {
				return // It is not replayed, as when --error picks copies.
			}
			if chosen := choices[message]; table.Name == "" || record.Status != evtoutbox.StatusPublished {
				choices[message] = choice{none: true}
			} else if !chosen.none && record.Replays >= chosen.replays {
				choices[message] = choice{storedID: maphash.String(seed, record.ID), replays: record.Replays}
			}
		}); err != nil {
			return nil, err
		}
	}
	return func(record evtoutbox.Record) bool {
		chosen, known := choices[messageOf(queue, record)]
		return known && !chosen.none && chosen.storedID == maphash.String(seed, record.ID)
	}, nil
}

// findAll reads the messages of the IDs, and counts those that the request picks. It begins with
// the outbox, so that a message which is copied meanwhile is not missed.
func findAll(ctx context.Context, parts []*tableRepair) error {
	for _, p := range slices.Backward(parts) {
		p.found, p.picked = nil, nil
		if err := eachRecord(ctx, p.Admin, evtoutbox.Filter{IDs: p.request.Filter.IDs}, func(record evtoutbox.Record) {
			p.found = append(p.found, record)
			if p.request.Filter.Matches(record) && (p.request.Only == nil || p.request.Only(record)) {
				p.picked = append(p.picked, record)
			}
		}); err != nil {
			return inTable(p.Table, err)
		}
		p.counted = inspect.CountedFrom(p.picked...)
	}
	return nil
}

// answersTo reports whether an operator's ID means the record.
func (p *tableRepair) answersTo(id string, record evtoutbox.Record) bool {
	return record.ID == id || inspect.MessageID(p.Name, record.ID) == id
}

// refuseWideDiscard refuses an ID that has several copies, if some could still be delivered. The
// user probably means only the one that is stuck.
func (r *repair) refuseWideDiscard(parts []*tableRepair) error {
	if r.action != evtoutbox.ActionDiscard || r.statusGiven || !hasQueue(r.scope) {
		return nil
	}
	for _, id := range r.filter.IDs {
		var copies, present []string
		for _, part := range parts {
			for _, record := range part.picked {
				if part.answersTo(id, record) {
					copies = append(copies, fmt.Sprint(record.Status, " ", whereText(part.Name)))
					present = append(present, string(record.Status))
				}
			}
		}
		present = slices.Compact(slices.Sorted(slices.Values(present)))
		if len(copies) > 1 && !slices.Equal(present, []string{string(evtoutbox.StatusAbandoned)}) {
			return connect.Misuse("%s is %s, so nothing was deleted; pick among them with --subscription or --status, or add --status %s for them all",
				display.Text(id), strings.Join(copies, " and "), strings.Join(present, ","))
		}
	}
	return nil
}

// whyUnchanged gives the reason for each table that has the ID.
func (r *repair) whyUnchanged(id string, parts []*tableRepair) string {
	var reasons []string
	for _, part := range parts {
		for _, record := range part.found {
			if !part.answersTo(id, record) {
				continue
			}
			reason := r.reasonFor(part, record)
			if hasQueue(r.scope) {
				reason = whereText(part.Name) + ", " + reason
			}
			reasons = append(reasons, reason)
		}
	}
	switch only := r.scope[0].Name; {
	case len(reasons) > 0:
		return strings.Join(slices.Compact(reasons), "; ")
	case only != "":
		return only + " has no copy with this ID; " + r.command.of("show", id) + " says where the message is"
	}
	return "no message has this ID; without retention, one is deleted once it is published"
}

func (r *repair) reasonFor(part *tableRepair, record evtoutbox.Record) string {
	switch status := record.Status; {
	case status == evtoutbox.StatusProcessing:
		return "it is in flight; try again when that attempt has ended"
	case !slices.Contains(r.action.AppliesTo(), status):
		return fmt.Sprintf("it is %s, and %s applies to one that is %s", status, r.action, oneOf(r.action.AppliesTo()))
	case !part.request.Filter.Matches(record):
		return "it does not match the filters"
	case r.action == evtoutbox.ActionReplay && record.Topic == evtoutbox.SeenTopic:
		return "its ID was only marked as seen, and no message was kept"
	case part.request.Only != nil && !part.request.Only(record):
		return "a later copy of the same message takes its place"
	}
	return "it changed after it was counted; look at it, and try again"
}
