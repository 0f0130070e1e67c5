package dashboard

import (
	"cmp"
	"context"
	"html/template"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// Config holds a dashboard's settings. The zero value is read-only, for loopback.
type Config struct {
	// Name heads every page. The default is "outbox".
	Name string

	// Actions lets viewers retry, discard and replay messages, and pause and resume
	// topics. Without it, the pages say how to do that from the command line.
	Actions bool

	// Token, if set, must be given on the sign-in page, or by a script in the header
	// "Authorization: Bearer". Use a long random one, over TLS.
	Token string

	// Hosts are the names or addresses, without ports, that the Host header may have
	// besides loopback's. "*" allows any, and needs a Token. With neither Hosts nor a
	// Token, a client on another machine is refused whatever its Host header.
	Hosts []string

	// SampleInterval is the least time between two readings of the store, which all
	// viewers share. It grows by itself while they are slow. The default is two seconds.
	SampleInterval time.Duration

	// Logger gets a line for each repair and failed sign-in. The default is
	// slog.Default().
	Logger *slog.Logger
}

// Validate reports a setting that [New] would refuse, as an [evtoutbox.SettingError].
func (c Config) Validate() error {
	if c.SampleInterval != 0 && c.SampleInterval < time.Millisecond {
		return evtoutbox.BadSetting("SampleInterval", "is %v; use at least 1ms, or zero for the default", c.SampleInterval)
	}
	return checkGuard(c)
}

// Dashboard is the pages of one inbox, or of one outbox and its subscriptions. It is safe
// for concurrent use.
type Dashboard struct {
	cfg         Config
	guard       *guard
	templates   *template.Template
	routes      map[string]route
	largeCounts chan struct{}
	outbox      *table

	mu     sync.Mutex
	queues map[string]*table
}

// handler answers a request, or returns an error that becomes the page.
type handler func(*table, http.ResponseWriter, *http.Request) error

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

// New returns a dashboard. For a store that is not an [evtoutbox.AdminStore] the
// error wraps [errors.ErrUnsupported], and for a bad setting [evtoutbox.ErrSetup].
func New(store evtoutbox.Store, cfg Config) (*Dashboard, error) {
	if err := cfg.Validate(); err != nil {
		return nil, err
	}
	cfg.Name = cmp.Or(cfg.Name, "outbox")
	cfg.SampleInterval = cmp.Or(cfg.SampleInterval, 2*time.Second)
	cfg.Logger = cmp.Or(cfg.Logger, slog.Default())

	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: cfg.Logger})
	if err != nil {
		return nil, err
	}
	d := &Dashboard{cfg: cfg, guard: newGuard(cfg), largeCounts: make(chan struct{}, maxLargeCounts), queues: map[string]*table{}}
	if d.templates, err = parseTemplates(); err != nil {
		return nil, err
	}
	d.outbox = d.newTable("", admin)
	d.routes = map[string]route{
		"":         {http.MethodGet, forViewers, (*table).overviewPage},
		"failures": {http.MethodGet, forViewers, snapshotPage("failures", "Failures")},
		"topics":   {http.MethodGet, forViewers, snapshotPage("topics", "Topics and keys")},
		"messages": {http.MethodGet, forViewers, (*table).messagesPage},
		"message":  {http.MethodGet, forViewers, (*table).messagePage},
		"payload":  {http.MethodGet, forViewers, (*table).downloadPayload},
		"confirm":  {http.MethodGet, forOperators, (*table).confirmPage},
		"repair":   {http.MethodPost, forOperators, (*table).repair},
		"pause":    {http.MethodPost, forOperators, setPaused((*evtoutbox.Admin).Pause)},
		"resume":   {http.MethodPost, forOperators, setPaused((*evtoutbox.Admin).Resume)},
		"sign-in":  {http.MethodPost, forAnyone, (*table).signIn},
		"sign-out": {http.MethodPost, forViewers, (*table).signOut},

		"style.css": {http.MethodGet, forAnyone, serveAsset("style.css", "text/css; charset=utf-8")},
		"live.js":   {http.MethodGet, forAnyone, serveAsset("live.js", "text/javascript; charset=utf-8")},
		"icon.svg":  {http.MethodGet, forAnyone, serveAsset("icon.svg", "image/svg+xml")},
	}
	return d, nil
}

// ServeHTTP serves the page that the last segment of the path names. Every link is
// relative, so what comes before that does not matter, unless it names a subscription.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	setSecurityHeaders(w.Header())
	if refusal := d.guard.refusal(r); refusal != "" {
		http.Error(w, refusal, http.StatusForbidden)
		return
	}
	name := lastSegment(r.URL.Path)
	if asked, _, _ := strings.Cut(r.RequestURI, "?"); r.URL.Path == "" && lastSegment(asked) != "" {
		// The prefix was stripped, and without its slash links would lead out of it.
		redirect(w, lastSegment(asked)+"/")
		return
	}

	route, found := d.routes[name]
	var err error
	switch {
	case !found:
		http.Error(w, "There is no such page. The dashboard's own address ends in a slash.", http.StatusNotFound)
	case r.Method != route.method && (r.Method != http.MethodHead || route.method != http.MethodGet):
		w.Header().Set("Allow", route.method)
		http.Error(w, "Use "+route.method+" here.", http.StatusMethodNotAllowed)
	case route.access != forAnyone && !d.guard.signedIn(r):
		err = d.signInPage(w, r, signInView{Next: returnAddress(r, name)})
	case route.access == forOperators && !d.cfg.Actions:
		err = errReadOnly
	case route.access == forAnyone: // These must not show which subscriptions there are.
		err = route.serve(d.outbox, w, r)
	default:
		var t *table
		if t, err = d.tableAt(r.Context(), r.URL.Path); err == nil {
			err = route.serve(t, w, r)
		}
	}
	if err != nil {
		d.errorPage(w, r, err)
	}
}

// historyInterval is how often KeepHistory reads the store.
const historyInterval = 30 * time.Second

// KeepHistory reads the store every 30 seconds until the context ends, so that the
// charts have a past when someone comes to look. Without it, the store is read only
// while a page is open.
func (d *Dashboard) KeepHistory(ctx context.Context) {
	ticks := time.NewTicker(historyInterval)
	defer ticks.Stop()
	for ctx.Err() == nil {
		_, _ = d.outbox.viewStore(ctx) // A viewer is shown any error.
		select {
		case <-ticks.C:
		case <-ctx.Done():
		}
	}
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
