package mongodb

import (
	"fmt"
	"maps"
	"sync"
	"time"
)

// A bookmark spares claims from reading past the same crowd again and again. It says that
// up to some place a source has only messages on skipped topics and in certain queues,
// whose heads each claim looks at anew. It is kept in memory and soon expires, so it can
// delay a message that another process puts before that place, but cannot lose one.

const (
	// bookmarkLife is the least time for which a bookmark is used. That of claims with Only
	// is longer, since they do not set aside what they pass.
	bookmarkLife     = 4 * time.Second
	onlyBookmarkLife = 30 * time.Second
	// lifePerReading keeps reading a great crowd again to a tenth of the time.
	lifePerReading = 10
	// commitMargin keeps a bookmark clear of the transactions that are likely to be open.
	commitMargin = 2 * time.Second
	maxBookmarks = 256
)

type bookmark struct {
	name   bookmarkName
	topics topicFilter

	passed map[int]sequence // By priority.
	queues map[queue]bool
	// incomplete says that there were too many queues to keep.
	incomplete bool
	expires    time.Time

	// The rest is about one search's copy.

	resumed bool
	opened  time.Time
	horizon sequence
	read    int
}

type bookmarkName struct {
	index, only string
	// listsTopics keeps apart a route's probes that skip topics and those that do not.
	listsTopics bool
}

// pass moves the bookmark over messages that are skipped, or in these queues.
func (b *bookmark) pass(priority int, last sequence, queues []queue) {
	if last = min(last, b.horizon); last <= b.passed[priority] {
		return
	}
	b.passed[priority] = last
	for _, each := range queues {
		if len(b.queues) == wideWindow {
			b.incomplete = true
			break
		}
		b.queues[each] = true
	}
}

// moveBack puts the bookmark before messages that have entered its index.
func (b *bookmark) moveBack(entered []candidate) {
	for _, c := range entered {
		if c.seq <= b.passed[c.priority] && !b.queues[queueOf(c)] && b.topics.allows(c.topic) {
			b.passed[c.priority] = max(c.seq, 1) - 1
		}
	}
}

type bookmarks struct {
	mu     sync.Mutex
	byName map[bookmarkName]*bookmark
	// inUse has the searches' copies, each with what has entered its index since it was opened.
	inUse map[*bookmark][]candidate
}

// open returns a copy of the bookmark that holds for the search, or a new one. The caller closes it.
func (all *bookmarks) open(q *search, src source) *bookmark {
	mark := &bookmark{
		name: bookmarkName{index: src.index}, topics: q.topics, passed: map[int]sequence{}, queues: map[queue]bool{},
		opened: time.Now(), horizon: sequenceAt(q.now.Add(-commitMargin)),
	}
	if only := q.req.Only; only != nil {
		mark.name.only, mark.name.listsTopics = fmt.Sprintf("%q", *only), len(q.req.SkipTopics) > 0
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if kept := all.byName[mark.name]; kept != nil && !src.oneOfMany && mark.opened.Before(kept.expires) && q.topics.skipsAllOf(kept.topics) {
		mark.passed, mark.queues = maps.Clone(kept.passed), maps.Clone(kept.queues)
		mark.resumed, mark.incomplete, mark.expires = true, kept.incomplete, kept.expires
	}
	if all.inUse == nil {
		all.inUse = map[*bookmark][]candidate{}
	}
	all.inUse[mark] = nil
	return mark
}

func (all *bookmarks) close(mark *bookmark) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.inUse, mark)
}

// save keeps a bookmark if it is beyond a great crowd, or the search ran out of time.
func (all *bookmarks) save(mark *bookmark, unfinished bool) {
	if !mark.resumed && !unfinished && mark.read < wideWindow/2 {
		return
	}
	life := bookmarkLife
	if mark.name.only != "" {
		life = onlyBookmarkLife
	}
	if expires := time.Now().Add(max(life, lifePerReading*time.Since(mark.opened))); !mark.resumed || unfinished {
		mark.expires = expires
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	entered, valid := all.inUse[mark]
	if !valid { // All were dropped meanwhile.
		return
	}
	mark.moveBack(entered)
	maps.DeleteFunc(all.byName, func(_ bookmarkName, kept *bookmark) bool { return kept.expires.Before(mark.opened) })
	if all.byName == nil || len(all.byName) == maxBookmarks {
		all.byName = map[bookmarkName]*bookmark{}
	}
	all.byName[mark.name] = mark
}

func (all *bookmarks) drop(mark *bookmark) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byName, mark.name)
}

func (all *bookmarks) dropAll() {
	all.mu.Lock()
	defer all.mu.Unlock()
	all.byName, all.inUse = nil, nil
}

// moveBack puts the bookmarks of an index before messages that have just entered it.
func (all *bookmarks) moveBack(index string, entered []candidate) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for name, mark := range all.byName {
		if name.index == index {
			mark.moveBack(entered)
		}
	}
	for mark, earlier := range all.inUse {
		if mark.name.index == index {
			all.inUse[mark] = append(earlier, entered...)
		}
	}
}
