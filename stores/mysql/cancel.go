package mysql

import (
	"context"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Cancel implements [evtoutbox.Canceller].
func (p *Producer) Cancel(ctx context.Context, tx SQLTx, ids ...string) ([]evtoutbox.Cancellation, error) {
	s := p.target.join(ctx, tx)
	possible := slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(ids))), func(id string) bool {
		return id == "" || len(id) > 255 || !storekit.Storable(id)
	})
	var deleted, stored []string
	for some := range slices.Chunk(possible, listSize) {
		gone, kept := s.cancel(some)
		deleted, stored = append(deleted, gone...), append(stored, kept...)
	}
	if s.err != nil {
		return nil, s.explain("cancel", s.err)
	}
	return storekit.Cancellations(ids, deleted, stored), nil
}

type cancelTarget struct {
	id          string
	revision    int64
	cancellable bool
}

func (s *session) cancelTargets(ids []string, locking string) map[string]cancelTarget {
	if len(ids) == 0 {
		return nil
	}
	where, args := marks(ids)
	return index(collect(s, func(c *cancelTarget) []any { return []any{&c.id, &c.revision, &c.cancellable} },
		"SELECT id, revision, (started = 0 AND deliver_after > "+nowSQL+") IS TRUE FROM "+s.by("PRIMARY")+" WHERE "+where+limitSQL+locking, args...),
		func(c cancelTarget) string { return c.id })
}

// cancel reads first, so that it does not lock a message that is too late, and hold up its key.
//
// An ID that the snapshot lacks may have committed since. To lock a missing row would lock
// the gap, and block producers, so a placeholder first makes sure that there is a row.
func (s *session) cancel(ids []string) (deleted, stored []string) {
	var wanted, placeholders []string
	var args []any
	seen, placeholder := s.cancelTargets(ids, ""), randomToken()
	for _, id := range ids {
		switch target, found := seen[id]; {
		case !found:
			wanted, placeholders, args = append(wanted, id), append(placeholders, "("+encoded+", 'outbox.cancel', x'', ?)"), append(args, encode(id), placeholder)
		case target.cancellable:
			wanted = append(wanted, id)
		default:
			stored = append(stored, id)
		}
	}
	if len(placeholders) > 0 {
		s.exec("INSERT IGNORE INTO "+s.rows+" (id, topic, payload, revision) VALUES "+strings.Join(placeholders, ", "), args...)
	}
	var toDelete []string
	for id, target := range s.cancelTargets(wanted, " FOR UPDATE") {
		switch {
		case target.revision == placeholder:
			toDelete = append(toDelete, id)
		case target.cancellable:
			toDelete, deleted = append(toDelete, id), append(deleted, id)
		default:
			stored = append(stored, id)
		}
	}
	s.removeBound(toDelete)
	return deleted, stored
}
