package mysql

import (
	"context"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// changeListed locks the listed messages and gives them to change, in order. It returns what change returns.
func changeListed[T any](ctx context.Context, t *table, call string, records []evtoutbox.Record, mayWait func() bool, change func(*session, []row, map[string]evtoutbox.Record) []T) ([]T, error) {
	id := func(r evtoutbox.Record) string { return r.ID }
	var keys []string
	defer expectCommit(t.db, t.rows, true)
	defer t.startOver()
	return inSteps(ctx, t, call, each(records, id), &keys, mayWait, func(s *session, ids []string) (changed []T, rest []string) {
		got, rest := s.lockInOrder(ids, func(version) bool { return true })
		var rows []row
		found := rowsByID(s.fetch(noPayload, got, ""))
		for _, id := range got {
			if r, once := found[id]; once {
				rows, keys = append(rows, r), append(keys, r.Key)
				delete(found, id)
			}
		}
		return change(s, rows, index(records, id)), rest
	})
}

// Repair implements [evtoutbox.AdminStore]. After a second, it passes over a message that an
// open transaction holds, and those listed behind it on its key.
func (t *table) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	began := time.Now()
	mayWait := func() bool { return time.Since(began) < time.Second }
	return changeListed(ctx, t, "repair", records, mayWait, func(s *session, rows []row, listed map[string]evtoutbox.Record) (repaired []string) {
		var kept []row
		var gone []string
		for _, r := range rows {
			if changed, deleted := r.Repair(action, listed[r.ID], r.now); deleted {
				repaired, gone = append(repaired, r.ID), append(gone, r.ID)
			} else if changed {
				repaired, kept = append(repaired, r.ID), append(kept, r)
			}
		}
		s.save(kept)
		if s.remove(gone); len(kept) > 0 {
			s.removeFloor()
		}
		return repaired
	})
}

// Erase implements [evtoutbox.Eraser].
func (t *table) Erase(ctx context.Context, records ...evtoutbox.Record) ([]evtoutbox.Record, error) {
	return changeListed(ctx, t, "erase", records, always, func(s *session, rows []row, listed map[string]evtoutbox.Record) (erased []evtoutbox.Record) {
		var ids []string
		var wiped []row
		for _, r := range rows {
			if r.IsListed(listed[r.ID]) {
				erased, ids = append(erased, r.record()), append(ids, r.ID)
				r.Wipe(r.now)
				wiped = append(wiped, r)
			}
		}
		if t.kind != storekit.KindInbox {
			s.remove(ids)
			return erased
		}
		s.save(wiped)
		s.update(ids, "topic = '"+evtoutbox.SeenTopic+"', ordering_key = NULL, payload = x'', headers = NULL, priority = 0, deliver_after = NULL")
		return erased
	})
}

// SetPaused implements [evtoutbox.AdminStore].
func (t *table) SetPaused(ctx context.Context, topic string, paused bool) error {
	defer expectCommit(t.db, t.rows, true)
	return rerunConflicts(ctx, func() error {
		return t.use(ctx, "set paused", func(s *session) {
			if paused {
				s.exec("INSERT INTO " + s.settings + " (setting, name) VALUES ('paused', " + literal(topic) + ")")
				s.ignoreError(errDuplicateKey)
			} else {
				s.exec("DELETE FROM " + s.settings + " WHERE setting = 'paused' AND name = " + literal(topic))
			}
		})
	})
}

// PausesPatterns implements [evtoutbox.PatternPauser].
func (t *table) PausesPatterns() bool { return true }

// PausedTopics implements [evtoutbox.AdminStore].
func (t *table) PausedTopics(ctx context.Context) ([]string, error) {
	return read(ctx, t, "read the paused topics", (*session).pausedTopics)
}

func (s *session) pausedTopics() []string {
	return column[string](s, "SELECT name FROM "+s.settings+" WHERE setting = 'paused' ORDER BY name")
}
