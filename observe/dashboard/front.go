package dashboard

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// FrontPage is the dashboards of any number of outboxes and inboxes, behind one sign-in. Its
// first page lists them worst first, and each has its own pages under outboxes/NAME/. Mount it
// as you would a [Dashboard]. It is safe for concurrent use.
//
// It reads three stores at a time, and stops ten seconds after the last request. It reads a store
// again after 30 ms for each store that it has, so every 15 seconds with 500. A slow store does not
// delay the others, and a query is cut off after 20 seconds.
type FrontPage struct {
	site *site

	mu      sync.Mutex
	members map[string]*member

	// These belong to the readers.
	lookedAt    time.Time
	quick, slow readerPool
}

// NewFrontPage returns a front page with no outboxes yet. For a bad setting, the error wraps [evtoutbox.ErrSetup].
func NewFrontPage(cfg Config) (*FrontPage, error) {
	cfg.Name = cmp.Or(cfg.Name, "All outboxes")
	s, err := newSite(cfg)
	if err != nil {
		return nil, err
	}
	s.front = &FrontPage{site: s, members: map[string]*member{}, quick: readerPool{size: quickReaders}, slow: readerPool{size: slowReaders}}
	return s.front, nil
}

// Add shows a store, and replaces any store with the same name. Names with the same text before a
// colon, such as "shop:tenant_7", are taken to share a database, so that while some of them hang,
// other databases are read first. The flags go into the commands that its pages print, after
// [Config.CommandFlags], and may be empty. Errors are as for [New].
//
// Use the result for [Dashboard.Hooks] and [Dashboard.KeepHistory]. You do not need to mount it.
func (f *FrontPage) Add(name string, store evtoutbox.Store, commandFlags string) (*Dashboard, error) {
	if err := checkName(name); err != nil {
		return nil, err
	}
	cfg := f.site.cfg
	d, err := f.site.newDashboard(name, store, cfg.CommandFlags+" "+commandFlags, cfg.Logger.With("outbox", name))
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.members[name] = &member{board: d}
	return d, nil
}

// Remove stops showing the store that has the name, if there is one.
func (f *FrontPage) Remove(name string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	delete(f.members, name)
}

// ServeHTTP is as [Dashboard.ServeHTTP].
func (f *FrontPage) ServeHTTP(w http.ResponseWriter, r *http.Request) { f.site.serve(w, r) }

func (f *FrontPage) find(name string) *Dashboard {
	f.mu.Lock()
	defer f.mu.Unlock()
	if m := f.members[name]; m != nil {
		return m.board
	}
	return nil
}

// outboxLink has an address from the top.
type outboxLink struct{ Name, Address string }

func linkTo(name string) outboxLink { return outboxLink{name, place{outbox: name}.address(nil)} }

// neighbours returns the few outboxes whose names come next to this one.
func (f *FrontPage) neighbours(name string) (links []outboxLink) {
	const most = 8
	f.mu.Lock()
	names := slices.Sorted(maps.Keys(f.members))
	f.mu.Unlock()
	at, _ := slices.BinarySearch(names, name)
	names = slices.DeleteFunc(names, func(other string) bool { return other == name })
	from := max(min(at-most/2, len(names)-most), 0)
	for _, other := range names[from:min(from+most, len(names))] {
		links = append(links, linkTo(other))
	}
	return links
}
