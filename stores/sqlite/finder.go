package sqlite

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// mostViews is far more than the kinds of claim that a relay makes at one time.
const mostViews = 64

// finder is what a store remembers between claims, so that none reads a backlog twice.
type finder struct {
	// Whoever has this may use the fields below. It is taken before the turn to write, and
	// for one bounded step at a time.
	busy chan struct{}

	views   map[string]*view
	shelves map[string]*shelf // By topic. Nil until they have been listed.
	paused  []string

	repairs      int64 // The stored count, when it was last acted on.
	repairsNoted time.Time

	// Settles report here, so that they never wait for a search.
	mu    sync.Mutex
	freed freed
}

// freed is what this store's own writes may have made ready behind a bookmark.
type freed struct {
	keys     []string // Their first in line has left.
	seqs     []int64
	anything bool
}

// shelf is a topic that has shelved messages.
type shelf struct {
	topic  string
	front  rank  // Its best message, when last seen.
	newest int64 // The last seq that this store shelved there, or zero.
	empty  bool
}

func newFinder() *finder {
	return &finder{busy: make(chan struct{}, 1), views: map[string]*view{}}
}

func (f *finder) use(ctx context.Context, step func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	select {
	case f.busy <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	defer func() { <-f.busy }()
	return step()
}

// report is called after a write, whether or not that is known to have committed.
func (f *finder) report(more freed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.freed = freed{append(f.freed.keys, more.keys...), append(f.freed.seqs, more.seqs...), f.freed.anything || more.anything}
	// Only a search empties this, and a process that delivers by ID makes none.
	if len(f.freed.keys)+len(f.freed.seqs) > mostLoose {
		f.freed = freed{anything: true}
	}
}

// repairsInterval leaves claims the time to read past a backlog while another process
// repairs page after page.
const repairsInterval = 2 * time.Second

// noteRepairs drops the bookmarks after a repair, which may have freed anything.
func (f *finder) noteRepairs(count int64, now time.Time) {
	if count != f.repairs && now.Sub(f.repairsNoted) >= repairsInterval {
		f.repairs, f.repairsNoted = count, now
		f.report(freed{anything: true})
	}
}

// forget is for when a transaction that the views had counted on has failed.
func (f *finder) forget() {
	clear(f.views)
	f.shelves = nil
}

// newSearch brings the request's view up to date.
func (f *finder) newSearch(db *session, req evtoutbox.ClaimRequest, trial bool) (*search, error) {
	var (
		s         = &search{gone: map[int64]bool{}}
		hasPaused bool
		paused    []string
		repairs   int64
	)
	err := db.query(surveySQL, []any{nil, req.SuspectGap}, []any{&s.hasReady, &s.hasDue, &s.hasIsolated, &hasPaused, &repairs}, nil)
	if err == nil && hasPaused {
		paused, err = values[string](db, listPausedSQL)
	}
	// Any process may have shelved a topic that has been resumed.
	if err == nil && (f.shelves == nil || !slices.Equal(paused, f.paused)) {
		err = f.listAllShelves(db)
	}
	if err == nil {
		f.noteRepairs(repairs, time.Now())
		err = f.loosenFreed(db)
	}
	if err != nil {
		return nil, err
	}
	f.paused = paused
	s.view = f.viewFor(req)
	s.choice = newChoice(db, s.view.rules, trial)
	return s, nil
}

func (f *finder) viewFor(req evtoutbox.ClaimRequest) *view {
	name, asked := viewName(req), newRules(req, f.paused)
	v, known := f.views[name]
	if !known {
		if len(f.views) >= mostViews {
			f.dropProbes()
		}
		v = &view{bookmark: newBookmark()}
		f.views[name] = v
	}
	same := known && maps.Equal(v.skipped, asked.skipped)
	v.rules, v.asked = asked, req
	if same {
		return v
	}
	v.shelves = nil
	for topic, s := range f.shelves {
		if v.allows(topic) {
			v.shelves = append(v.shelves, s)
		}
	}
	if !v.canUse(v) {
		v.bookmark = newBookmark()
		for _, other := range f.views {
			if v.canUse(other) && other.horizon() > v.horizon() {
				v.bookmark = other.clone()
			}
		}
	}
	return v
}

// dropProbes makes room when many topics are probed one by one, and spares the views that
// healthy messages depend on if it can.
func (f *finder) dropProbes() {
	maps.DeleteFunc(f.views, func(_ string, v *view) bool { return !v.sorts() && v.req.Limit == 1 })
	if len(f.views) >= mostViews {
		clear(f.views)
	}
}

const (
	rankSQL     = "SELECT " + rankColumns + " FROM {outbox} WHERE seq = ?1"
	headRankSQL = "SELECT " + rankColumns + ` FROM {outbox} INDEXED BY {line index}
WHERE {is in line} AND ordering_key = ?1 ORDER BY seq LIMIT 1`
)

// loosenFreed reads nothing unless there is a bookmark.
func (f *finder) loosenFreed(db *session) (err error) {
	f.mu.Lock()
	reported := f.freed
	f.freed = freed{}
	f.mu.Unlock()

	hidden := false
	for _, v := range f.views {
		if reported.anything {
			v.bookmark = newBookmark()
		}
		hidden = hidden || len(v.marks) > 0
	}
	if !hidden {
		return nil
	}
	var (
		r     rank
		ranks []rank
	)
	read := func(template string, arg any) {
		if err == nil {
			err = db.query(template, []any{arg}, []any{&r.priority, &r.seq}, func() error {
				ranks = append(ranks, r)
				return nil
			})
		}
	}
	for _, key := range reported.keys {
		read(headRankSQL, key)
	}
	for _, seq := range reported.seqs {
		read(rankSQL, seq)
	}
	if err != nil {
		f.report(reported)
		return err
	}
	for _, v := range f.views {
		v.addLoose(slices.DeleteFunc(slices.Clone(ranks), func(r rank) bool { return !v.hides(r) }))
	}
	return nil
}

// addShelf notes that a topic has a shelved message.
func (f *finder) addShelf(topic string, at rank) *shelf {
	s := f.shelves[topic]
	if s == nil || s.empty {
		s = &shelf{topic: topic, front: at}
		f.shelves[topic] = s
		for _, v := range f.views {
			if v.allows(topic) {
				v.shelves = append(v.shelves, s)
			}
		}
	}
	if at.compare(s.front) < 0 {
		s.front = at
	}
	return s
}

func (f *finder) listAllShelves(db *session) error {
	found, _, err := listShelves(db, "", -1)
	if err == nil {
		f.addShelves(found)
	}
	return err
}

func (f *finder) addShelves(found []shelf) {
	if f.shelves == nil {
		f.shelves = map[string]*shelf{}
	}
	maps.DeleteFunc(f.shelves, func(_ string, s *shelf) bool { return s.empty })
	for _, s := range found {
		f.addShelf(s.topic, s.front)
	}
}

// Blobs sort after all text. A topic that is one is a stray.
const nextShelfSQL = "SELECT topic, " + rankColumns + ` FROM {outbox} INDEXED BY {shelved index}
WHERE state = 'shelved' AND topic >= ?1 AND topic < x''
ORDER BY topic, priority DESC, seq LIMIT 1`

// listShelves takes one step down the index for each topic, and all of them if the limit
// is negative. It returns the topic to go on from, which after the last is "".
func listShelves(db *session, from string, limit int) (found []shelf, next string, err error) {
	for len(found) != limit {
		s := shelf{empty: true}
		err := db.query(nextShelfSQL, []any{from}, []any{&s.topic, &s.front.priority, &s.front.seq}, func() error {
			s.empty = false
			return nil
		})
		if err != nil || s.empty {
			return found, "", err
		}
		found, from = append(found, s), s.topic+"\x00"
	}
	return found, from, nil
}
