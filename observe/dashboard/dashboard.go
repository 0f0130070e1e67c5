package dashboard

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/observe/internal/sample"
)

// Config holds a dashboard's settings. The zero value is read-only, for loopback.
type Config struct {
	// Name heads every page. The default is "outbox", and on a front page "All outboxes".
	Name string

	// Actions lets viewers retry, discard and replay messages, and pause and resume
	// topics. Without it, the pages say how to do that from the command line.
	Actions bool

	// CommandFlags go into each command that a page prints, so that it works when it is
	// pasted. They are text for a POSIX shell, and every viewer sees them, so name a
	// secret by its variable: `--store "$DATABASE_URL" --table events`.
	CommandFlags string

	// Token, if set, must be given on the sign-in page, or by a script in the header
	// "Authorization: Bearer". Use a long random one, over TLS.
	Token string

	// Hosts are the names or addresses, without ports, that the Host header may have
	// besides loopback's. "*" allows any, and needs a Token. With neither Hosts nor a
	// Token, a client on another machine is refused whatever its Host header.
	Hosts []string

	// SampleInterval is the least time between two readings of the store, which all
	// viewers share. While readings are slow, it grows to ten seconds, or to the length
	// of a reading. The default is two seconds.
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
	*site

	name, flags string
	log         *slog.Logger
	isInbox     bool
	outbox      *table
	diagnoses   *sample.Cache[inspect.Diagnosis]

	mu     sync.Mutex
	queues map[string]*table
}

// New returns a dashboard. For a store that is not an [evtoutbox.AdminStore] the
// error wraps [errors.ErrUnsupported], and for a bad setting [evtoutbox.ErrSetup].
func New(store evtoutbox.Store, cfg Config) (*Dashboard, error) {
	cfg.Name = cmp.Or(cfg.Name, "outbox")
	s, err := newSite(cfg)
	if err != nil {
		return nil, err
	}
	s.only, err = s.newDashboard(cfg.Name, store, cfg.CommandFlags, s.cfg.Logger)
	return s.only, err
}

func (s *site) newDashboard(name string, store evtoutbox.Store, flags string, log *slog.Logger) (*Dashboard, error) {
	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: log})
	if err != nil {
		return nil, err
	}
	d := &Dashboard{site: s, name: name, flags: strings.TrimSpace(flags), log: log, queues: map[string]*table{}}
	_, d.isInbox = evtoutbox.As[evtoutbox.Inbox](store)
	d.outbox = d.newTable("", admin)
	// The diagnosis expires sooner than the counts, so that it is never one reading behind them.
	d.diagnoses = sample.NewCache(pace(s.cfg.SampleInterval/2), d.diagnose)
	return d, nil
}

// pace keeps the pause short even after a slow reading, since someone is waiting to see a cause.
func pace(interval time.Duration) sample.Pace {
	return sample.Pace{Shortest: interval, Longest: 10 * time.Second}
}

// ServeHTTP serves the page that the end of the path names. Every link is relative, so
// what comes before that does not matter.
func (d *Dashboard) ServeHTTP(w http.ResponseWriter, r *http.Request) { d.serve(w, r) }

func newRoutes() map[string]route {
	return map[string]route{
		"":         {http.MethodGet, forViewers, (*site).firstPage},
		"failures": {http.MethodGet, forViewers, ofTable((*table).failuresPage)},
		"topics":   {http.MethodGet, forViewers, ofTable((*table).topicsPage)},
		"messages": {http.MethodGet, forViewers, ofTable((*table).messagesPage)},
		"message":  {http.MethodGet, forViewers, ofTable((*table).messagePage)},
		"payload":  {http.MethodGet, forViewers, ofTable((*table).downloadPayload)},
		"confirm":  {http.MethodGet, forOperators, ofTable((*table).confirmPage)},
		"repair":   {http.MethodPost, forOperators, ofTable((*table).repair)},
		"pause":    {http.MethodPost, forOperators, ofTable((*table).pause)},
		"resume":   {http.MethodPost, forOperators, ofTable((*table).resume)},
		"sign-in":  {http.MethodPost, forAnyone, (*site).signIn},
		"sign-out": {http.MethodPost, forAnyone, (*site).signOut},

		"style.css": {http.MethodGet, forAnyone, serveAsset("style.css", "text/css; charset=utf-8")},
		"live.js":   {http.MethodGet, forAnyone, serveAsset("live.js", "text/javascript; charset=utf-8")},
		"icon.svg":  {http.MethodGet, forAnyone, serveAsset("icon.svg", "image/svg+xml")},
	}
}

// historyInterval is how often KeepHistory reads the store.
const historyInterval = 30 * time.Second

// KeepHistory reads the store every 30 seconds until the context ends, or up to a minute apart
// if reading is slow, so that the charts have a history when someone opens them. Without it,
// the store is read only while a page is open. The history covers 15 minutes, in memory.
func (d *Dashboard) KeepHistory(ctx context.Context) {
	unwatched := sample.Pace{Shortest: historyInterval, Longest: time.Minute}
	for again := ctx.Err() == nil; again; {
		began := time.Now()
		d.refreshInTurn(ctx)
		again = sleep.For(ctx, unwatched.After(time.Since(began)))
	}
}
