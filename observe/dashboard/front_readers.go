package dashboard

import (
	"cmp"
	"context"
	"strings"
	"time"
)

// A front page reads a few stores at a time, and only while someone looks. A slow read
// gives up its turn, and its store is next read by a separate reader, so that it delays no other store.
const (
	quickReaders = 3
	slowReaders  = 1
	slowRead     = time.Second

	// readSpacing stretches the pause between readings with the number of stores: 15 seconds for 500.
	readSpacing = 30 * time.Millisecond

	// readAfterRequest is how long the reading goes on after a request.
	readAfterRequest = 10 * time.Second
)

// member is a dashboard on a front page. The front page's mu guards its other fields.
type member struct {
	board *Dashboard

	// began is zero unless it is being read.
	began, due time.Time
	wasSlow    bool
}

// database is shared by the members that are likely to be slow together.
func (m *member) database() string {
	entry, _, _ := strings.Cut(m.board.name, ":")
	return entry
}

type readerPool struct {
	size, running int

	// idle is closed when the last reader ends.
	idle chan struct{}
}

// readDue starts reading the stores that are due, and waits for them for at most maxWait.
func (f *FrontPage) readDue(ctx context.Context, maxWait time.Duration) {
	f.mu.Lock()
	f.lookedAt = time.Now()
	for _, l := range []*readerPool{&f.quick, &f.slow} {
		if l.running == 0 {
			l.idle = make(chan struct{})
		}
		for ; l.running < l.size; l.running++ {
			go f.readInTurn(l)
		}
	}
	idle := f.quick.idle
	f.mu.Unlock()
	select {
	case <-idle:
	case <-time.After(maxWait):
	case <-ctx.Done():
	}
}

func (f *FrontPage) readInTurn(l *readerPool) {
	for m := f.next(l); m != nil; m = f.next(l) {
		done := make(chan struct{})
		go func() {
			defer close(done)
			m.board.refreshInTurn(context.Background()) // Viewers share it, and each of its reads has a time limit.
			f.mu.Lock()
			defer f.mu.Unlock()
			took, interval := time.Since(m.began), max(f.site.cfg.SampleInterval, time.Duration(len(f.members))*readSpacing)
			m.began, m.due, m.wasSlow = time.Time{}, time.Now().Add(pace(interval).After(took)), took > slowRead
		}()
		select {
		case <-done:
		case <-time.After(slowRead):
		}
	}
}

// next takes the member that has waited longest, of the database with the fewest reads under
// way. With nothing to do it returns nil, and the reader must end.
func (f *FrontPage) next(l *readerPool) (next *member) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now, busy := time.Now(), map[string]int{}
	for _, m := range f.members {
		if !m.began.IsZero() {
			busy[m.database()]++
		}
	}
	for _, m := range f.members {
		if !m.began.IsZero() || m.due.After(now) || m.wasSlow != (l == &f.slow) {
			continue
		}
		if next == nil || cmp.Or(busy[m.database()]-busy[next.database()], m.due.Compare(next.due)) < 0 {
			next = m
		}
	}
	if next != nil && now.Sub(f.lookedAt) < readAfterRequest {
		next.began = now
		return next
	}
	if l.running--; l.running == 0 {
		close(l.idle)
	}
	return nil
}
