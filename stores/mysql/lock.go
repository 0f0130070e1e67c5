package mysql

import (
	"context"
	"slices"
	"time"

	"github.com/evtoutbox/outbox/storekit"
)

// version says which message has an ID, and whether it has changed since it was read.
type version struct {
	id, key              string
	seq, revision, claim int64
}

const versionColumns = "id, ordering_key, seq, revision, claim"

func (v *version) fields() []any { return []any{&v.id, text{&v.key}, &v.seq, &v.revision, &v.claim} }

func (s *session) versions(ids []string, locking string) map[string]version {
	return index(forIDs(ids, func(where string) []version {
		return collect(s, (*version).fields, "SELECT "+versionColumns+" FROM "+s.by("PRIMARY")+" WHERE "+where+locking)
	}), func(v version) string { return v.id })
}

// lock takes those of the rows that nobody holds. It never waits, since the holder may be
// a producer, who could go on to want a row that this transaction has.
func (s *session) lock(ids []string) map[string]version {
	return s.versions(ids, skipLocked)
}

const skipLocked = " FOR UPDATE SKIP LOCKED"

// ifUnchanged gives work, in a transaction, those of the entries that are free and still as they were read.
func (s *session) ifUnchanged(entries []entry, work func(ids []string)) (count int) {
	if len(entries) == 0 {
		return 0
	}
	s.transact(func() {
		var ids []string
		locked := s.lock(each(entries, entryID))
		for _, e := range entries {
			if locked[e.id] == e.version {
				ids = append(ids, e.id)
			}
		}
		work(ids)
		count = len(ids)
	})
	if s.err != nil {
		return 0
	}
	return count
}

// lockInOrder locks the wanted rows, and returns their IDs as got. The rest are the rows that another
// transaction has locked, and the rows behind those on their keys.
func (s *session) lockInOrder(ids []string, wanted func(version) bool) (got, rest []string) {
	locked := s.lock(ids)
	held := s.versions(slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return locked[id].id != "" }), "")
	heldKeys := map[string]bool{}
	for _, id := range ids {
		if v, is := held[id]; is && wanted(v) {
			rest, heldKeys[v.key] = append(rest, id), v.key != ""
		} else if v, is = locked[id]; is && wanted(v) && heldKeys[v.key] {
			rest = append(rest, id)
		} else if is && wanted(v) {
			got = append(got, id)
		}
	}
	return got, rest
}

// A step is one transaction of a change to many rows.
type step[T any] func(s *session, ids []string) (changed []T, rest []string)

// inSteps repeats the step on the remaining rows until none is left or mayWait returns false. It holds
// no lock between steps. After each commit it unparks the keys, to which the step may add. It returns
// what the committed steps changed.
func inSteps[T any](ctx context.Context, t *table, call string, ids []string, keys *[]string, mayWait func() bool, step step[T]) (all []T, err error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		committed := false
		err := t.use(ctx, call, func(s *session) {
			var changed []T
			s.transact(func() { changed, ids = step(s, ids) })
			if committed = s.err == nil; committed {
				all = append(all, changed...)
				t.unpark(s, *keys) // If this fails, unparkStranded does it later.
			}
		})
		switch {
		case !committed:
			return all, err
		case len(ids) == 0 || !mayWait():
			return all, nil
		case !storekit.Sleep(ctx, pause):
			return all, t.explain(call+", which waited for a row that an open transaction holds", ctx.Err())
		}
	}
}

func always() bool { return true }
