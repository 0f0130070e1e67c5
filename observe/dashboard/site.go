package dashboard

import (
	"cmp"
	"errors"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// site is one handler: its guard and routes, over one dashboard or a front page with many.
type site struct {
	cfg         Config
	guard       *guard
	templates   *template.Template
	routes      map[string]route
	largeCounts chan struct{}

	// One of these is set.
	only  *Dashboard
	front *FrontPage
}

// handler answers a request, or returns an error that becomes the page.
type handler func(*site, http.ResponseWriter, *http.Request) error

type route struct {
	method string
	access access
	serve  handler
}

type access int

const (
	forViewers access = iota
	forAnyone
	forOperators
)

func newSite(cfg Config) (*site, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	cfg.SampleInterval = cmp.Or(cfg.SampleInterval, 2*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())
	templates, err := parseTemplates()
	if err != nil {
		return nil, err
	}
	return &site{cfg: cfg, guard: newGuard(cfg), templates: templates, routes: newRoutes(), largeCounts: make(chan struct{}, maxLargeCounts)}, nil
}

func (s *site) serve(w http.ResponseWriter, r *http.Request) {
	setSecurityHeaders(w.Header())
	if refusal := s.guard.refusal(r); refusal != "" {
		http.Error(w, refusal, http.StatusForbidden)
		return
	}
	at := s.placeOf(r.URL.Path)
	route, found := s.routes[at.page]
	asked, _, _ := strings.Cut(r.RequestURI, "?")
	var err error
	switch {
	case r.URL.Path == "" && lastSegment(asked) != "":
		// The prefix was stripped, and without its slash links would lead out of it.
		redirect(w, lastSegment(asked)+"/")
	case !found && s.placeOf(r.URL.Path+"/") != (place{}):
		redirect(w, url.PathEscape(at.page)+"/")
	case !found || route.access == forAnyone && route.method == http.MethodPost && at.top() != "./":
		// A cookie that was set further down would outlast the sign-out.
		http.Error(w, "There is no such page. The dashboard's own address ends in a slash.", http.StatusNotFound)
	case r.Method != route.method && (r.Method != http.MethodHead || route.method != http.MethodGet):
		w.Header().Set("Allow", route.method)
		http.Error(w, "Use "+route.method+" here.", http.StatusMethodNotAllowed)
	case route.access != forAnyone && !s.guard.signedIn(r):
		err = s.signInPage(w, r, signInView{Next: returnAddress(at, r.URL.Query()), Dropped: r.Method == http.MethodPost})
	case route.access == forOperators && !s.cfg.Actions:
		err = errReadOnly
	default:
		err = route.serve(s, w, r)
	}
	if err != nil {
		s.errorPage(w, r, err)
	}
}

func (s *site) firstPage(w http.ResponseWriter, r *http.Request) error {
	if s.front != nil && s.placeOf(r.URL.Path) == (place{}) {
		return s.front.page(w, r)
	}
	return ofTable((*table).overviewPage)(s, w, r)
}

// ofTable serves a page of the table that the path is about.
func ofTable(serve func(*table, http.ResponseWriter, *http.Request) error) handler {
	return func(s *site, w http.ResponseWriter, r *http.Request) error {
		at := s.placeOf(r.URL.Path)
		d, err := s.dashboardAt(at)
		if err != nil {
			return err
		}
		t, err := d.tableNamed(r.Context(), at.subscription)
		if err != nil {
			return err
		}
		return serve(t, w, r)
	}
}

var errNoOutbox = errors.New("this dashboard has no such outbox")

func (s *site) dashboardAt(at place) (*Dashboard, error) {
	if s.front == nil {
		return s.only, nil
	}
	if d := s.front.find(at.outbox); d != nil {
		return d, nil
	}
	return nil, fmt.Errorf("%w: %.200q", errNoOutbox, at.outbox)
}

// An outbox under a front page has a directory of its own, and so has a subscription. Their
// pages' links are relative, and so stay in it.
const (
	outboxesDir = "outboxes"
	queuePrefix = "subscription="
)

// place is what the end of a path names: [outboxes/OUTBOX/][subscription=SUBSCRIPTION/]PAGE.
type place struct{ outbox, subscription, page string }

func (s *site) placeOf(path string) (at place) {
	pop := func() (segment string) {
		segment = lastSegment(path)
		path = strings.TrimSuffix(strings.TrimSuffix(path, segment), "/")
		return segment
	}
	at.page = pop()
	dir := pop()
	if name, found := strings.CutPrefix(dir, queuePrefix); found && name != "" {
		at.subscription, dir = name, pop()
	}
	if s.front != nil && pop() == outboxesDir {
		at.outbox = dir
	}
	return at
}

// root leads to the outbox's own pages.
func (at place) root() string {
	if at.subscription != "" {
		return "../"
	}
	return "./"
}

// top leads to the first page of all.
func (at place) top() string {
	if at.outbox != "" {
		return strings.TrimPrefix(at.root(), "./") + "../../"
	}
	return at.root()
}

// address leads here from the top. It keeps only the parts of the query that pick what a page
// shows, so it repeats neither a notice nor a token that someone has put there.
func (at place) address(query url.Values) string {
	path := at.page
	if at.subscription != "" {
		path = queuePrefix + url.PathEscape(at.subscription) + "/" + path
	}
	if at.outbox != "" {
		path = outboxesDir + "/" + url.PathEscape(at.outbox) + "/" + path
	}
	kept := selectionOf(query).values()
	for _, name := range []string{"action", "from", "after", "view", "find", "cause", "page"} {
		if query.Has(name) {
			kept.Set(name, query.Get(name))
		}
	}
	return address(path, kept)
}

// checkName refuses what cannot be one directory of a path.
func checkName(name string) error {
	if strings.Trim(name, ".") == "" || strings.ContainsAny(name, `/\`) || strings.HasPrefix(name, queuePrefix) || visible(name) != name {
		return evtoutbox.BadSetting("Name", "is %.200q; an outbox's name must fit in a path, with no slash or control character", name)
	}
	return nil
}

func lastSegment(path string) string {
	return path[strings.LastIndexByte(path, '/')+1:]
}

// redirect leaves the address relative. http.Redirect would resolve it against a path
// that may have lost its prefix.
func redirect(w http.ResponseWriter, page string) {
	w.Header().Set("Location", "./"+page)
	w.WriteHeader(http.StatusSeeOther)
}
