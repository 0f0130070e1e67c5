package sqlite

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// maxViews is far more than the kinds of claim that a relay makes at one time.
const maxViews = 64

// searchCache is what a store remembers between claims, so that none reads a backlog twice.
type searchCache struct {
	// busy guards the fields below. It is taken before the turn to write, and for one bounded step at
	// a time.
	busy semaphore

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

func newSearchCache() *searchCache {
	return &searchCache{busy: make(semaphore, 1), views: map[string]*view{}}
}

func (f *searchCache) use(ctx context.Context, step func() error) error {
	if err := f.busy.lock(ctx); err != nil {
		return err
	}
	defer f.busy.unlock()
	return step()
}

// report is called after a write, whether or not that is known to have committed.
func (f *searchCache) report(more freed) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.freed = freed{append(f.freed.keys, more.keys...), append(f.freed.seqs, more.seqs...), f.freed.anything || more.anything}
	// Only a search empties this, and a process that delivers by ID makes none.
	if len(f.freed.keys)+len(f.freed.seqs) > maxExceptions {
		f.freed = freed{anything: true}
	}
}

// repairsInterval leaves claims the time to read past a backlog while another process
// repairs page after page.
const repairsInterval = 2 * time.Second

// noteRepairs drops the bookmarks after a repair, which may have freed anything.
func (f *searchCache) noteRepairs(count int64, now time.Time) {
	if count != f.repairs && now.Sub(f.repairsNoted) >= repairsInterval {
		f.repairs, f.repairsNoted = count, now
		f.report(freed{anything: true})
	}
}

// newSearch brings the request's view up to date. It returns nil after an error.
func (f *searchCache) newSearch(db *session, req evtoutbox.ClaimRequest, trial bool) *search {
	var (
		s         = &search{gone: map[int64]bool{}}
		hasPaused bool
		paused    []string
		repairs   int64
	)
	if db.scan(surveySQL, []any{nil, req.SuspectGap}, &s.hasReady, &s.hasDue, &s.hasIsolated, &hasPaused, &repairs); hasPaused {
		paused = db.pausedTopics()
	}
	// Any process may have shelved a topic that has been resumed.
	if f.shelves == nil || !slices.Equal(paused, f.paused) {
		if all, _ := db.listShelves("", -1); db.err == nil {
			f.addShelves(all)
		}
	}
	if db.err != nil {
		return nil
	}
	f.noteRepairs(repairs, time.Now())
	if f.exceptFreed(db); db.err != nil {
		return nil
	}
	f.paused = paused
	s.view = f.viewFor(req)
	s.choice = newChoice(db, s.view.rules, trial)
	return s
}

func (f *searchCache) viewFor(req evtoutbox.ClaimRequest) *view {
	name, asked := viewName(req), newRules(req, f.paused)
	v, known := f.views[name]
	if !known {
		if len(f.views) >= maxViews {
			f.dropProbes()
		}
		v = &view{bookmark: newBookmark()}
		f.views[name] = v
	}
	same := known && !slices.ContainsFunc(v.req.SkipTopics, asked.allows) && !slices.ContainsFunc(asked.req.SkipTopics, v.allows)
	// The view's name has the request's own patterns, but not the paused ones.
	same = same && slices.EqualFunc(v.req.SkipPatterns, asked.req.SkipPatterns, func(a, b evtoutbox.TopicPattern) bool { return a.Pattern == b.Pattern })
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
func (f *searchCache) dropProbes() {
	maps.DeleteFunc(f.views, func(_ string, v *view) bool { return !v.setsAside() && v.req.Limit == 1 })
	if len(f.views) >= maxViews {
		clear(f.views)
	}
}

const (
	rankSQL     = "SELECT " + rankColumns + " FROM {outbox} WHERE seq = ?1"
	headRankSQL = "SELECT " + rankColumns + ` FROM {outbox} INDEXED BY {line index}
WHERE {is in line} AND ordering_key = ?1 ORDER BY seq LIMIT 1`
)

// exceptFreed adds the messages that were reported as freed to the exceptions of each bookmark
// that hides them. It reads nothing unless there is a bookmark.
func (f *searchCache) exceptFreed(db *session) {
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
		return
	}
	var ranks []rank
	read := func(template string, arg any) {
		if r := (rank{}); db.scan(template, []any{arg}, &r.priority, &r.seq) > 0 {
			ranks = append(ranks, r)
		}
	}
	for _, key := range reported.keys {
		read(headRankSQL, key)
	}
	for _, seq := range reported.seqs {
		read(rankSQL, seq)
	}
	if db.err != nil {
		f.report(reported)
	}
	for _, v := range f.views {
		v.addExceptions(slices.DeleteFunc(slices.Clone(ranks), func(r rank) bool { return !v.hides(r) }))
	}
}
