package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/stores/memory"
	webhooks "github.com/evtoutbox/outbox/transports/webhook/driver"
)

// rig is a daemon on tables in memory, with a webhook. In its files, $hook is the
// webhook's URL and $dir a directory.
type rig struct {
	*daemon

	t         *testing.T
	dir, hook string
	hangUp    chan os.Signal

	// opened and closed count the stores, and clients the pools beneath them.
	opened, closed, clients atomic.Int32

	mu       sync.Mutex
	tables   map[string]*table
	statuses map[string]int      // Of the webhook's replies, by path.
	accepted map[string][]string // The IDs or alarms, by path.
	logged   strings.Builder
}

// table is an outbox whose calls can be made to fail.
type table struct {
	*memory.Store

	missing                atomic.Bool
	claimError, checkError atomic.Pointer[error]
}

func (t *table) Migrate(context.Context) error {
	t.missing.Store(false)
	return nil
}

func (t *table) Claim(ctx context.Context, req evtoutbox.ClaimRequest) (evtoutbox.Batch, error) {
	if err := t.claimError.Load(); err != nil {
		return nil, *err
	}
	return t.Store.Claim(ctx, req)
}

func (t *table) Check(context.Context) error {
	if err := t.checkError.Load(); err != nil {
		return *err
	}
	if t.missing.Load() {
		return fmt.Errorf("%w: %w", evtoutbox.ErrSetup, connect.ErrNotMigrated)
	}
	return nil
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	r := &rig{t: t, dir: t.TempDir(), hangUp: make(chan os.Signal), tables: map[string]*table{}, statuses: map[string]int{}, accepted: map[string][]string{}}
	webhook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		r.mu.Lock()
		defer r.mu.Unlock()
		switch at := request.URL.Path; {
		case r.statuses[at] != 0:
			w.WriteHeader(r.statuses[at])
		case at == "/alarms":
			r.accepted[at] = append(r.accepted[at], string(body))
		default:
			r.accepted[at] = append(r.accepted[at], request.Header.Get("Outbox-Id"))
		}
	}))
	t.Cleanup(webhook.Close)
	r.hook = webhook.URL
	return r
}

func (r *rig) table(name string) *table {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.tables[name] == nil {
		store, _ := memory.New(memory.Config{})
		r.tables[name] = &table{Store: store}
	}
	return r.tables[name]
}

func (r *rig) drop(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.tables[name].claimError.Store(new(errors.New("no such table")))
	delete(r.tables, name)
}

// driver takes a * in a table's name, and refuses the password "wrong".
func (r *rig) driver() driverkit.Driver {
	share := func(req driverkit.StoreRequest) (func(), error) {
		if password, _ := req.URL.User.Password(); password == "wrong" {
			return nil, fmt.Errorf("%w: the login was refused", evtoutbox.ErrSetup)
		}
		_, release, err := driverkit.Share(req.Clients, req.URL.Raw, func() (int32, func(), error) { return r.clients.Add(1), func() { r.clients.Add(-1) }, nil })
		return release, err
	}
	return driverkit.Driver{
		Name: "memory", Schemes: []string{"memory"}, Form: "memory://NAME",
		HasPattern: func(req driverkit.StoreRequest) bool { return strings.Contains(req.Table, "*") },
		OpenStore: func(req driverkit.StoreRequest) (*driverkit.Store, error) {
			release, err := share(req)
			if err != nil {
				return nil, err
			}
			r.opened.Add(1)
			return &driverkit.Store{Store: r.table(req.Table), Close: func() { release(); r.closed.Add(1) }}, nil
		},
		NewFinder: func(req driverkit.StoreRequest) (*driverkit.Finder, error) {
			release, err := share(req)
			return &driverkit.Finder{Close: release, Find: func(context.Context) (found []driverkit.Tenant, _ error) {
				r.mu.Lock()
				defer r.mu.Unlock()
				for name, table := range r.tables {
					if matches, _ := path.Match(req.Table, name); matches {
						found = append(found, driverkit.Tenant{Name: name, Table: name, Missing: table.missing.Load()})
					}
				}
				return found, nil
			}}, err
		},
	}
}

// refusing is a broker that takes no login.
type refusing struct{ evtoutbox.Transport }

func (refusing) Check(context.Context) error {
	return fmt.Errorf("%w: the login was refused", evtoutbox.ErrSetup)
}

var refusingDriver = driverkit.Driver{
	Name: "refusing", Schemes: []string{"refusing"}, Form: "refusing://HOST",
	OpenTransport: func(driverkit.TransportRequest) (*driverkit.Transport, error) {
		return &driverkit.Transport{Transport: refusing{}}, nil
	},
}

func (r *rig) Write(line []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logged.Write(line)
}

func (r *rig) logText() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.logged.String()
}

func (r *rig) write(name, content string) {
	content = strings.NewReplacer("$hook", r.hook, "$dir", r.dir).Replace(content)
	require.NoError(r.t, os.WriteFile(filepath.Join(r.dir, name), []byte(content), 0o600))
}

// replace changes the file by a rename.
func (r *rig) replace(content string) {
	r.write("next.yaml", content)
	require.NoError(r.t, os.Rename(filepath.Join(r.dir, "next.yaml"), filepath.Join(r.dir, "relay.yaml")))
}

// reload replaces the file, and waits until it is in use.
func (r *rig) reload(content string) {
	r.t.Helper()
	before := strings.Count(r.logText(), adoptedText)
	r.replace(content)
	r.until(func() bool { return strings.Count(r.logText(), adoptedText) > before })
}

func (r *rig) config(file string) Config {
	r.write("relay.yaml", file)
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	drivers := connect.NewDrivers(io.Discard, r.driver(), webhooks.Driver(), refusingDriver)
	config.AddRelayFlags(flags, drivers)
	require.NoError(r.t, flags.Parse([]string{"--config", filepath.Join(r.dir, "relay.yaml"), "--poll=10ms"}))
	loader, err := config.NewLoader(flags, drivers, nil)
	require.NoError(r.t, err)
	settings, err := loader.Daemon()
	require.NoError(r.t, err)
	return Config{
		Settings: settings, Loader: loader, Reload: r.hangUp, SetLog: func(*config.Daemon) {}, Getenv: func(string) string { return "" },
		Connector: connect.Connector{Drivers: drivers, Secrets: new(redact.Filter), Pools: new(connect.Pools), Log: slog.New(slog.NewTextHandler(r, nil))},
	}
}

// listening is the first line of a file whose daemon serves its pages.
const listening = "listen: 127.0.0.1:0\n"

func (r *rig) start(file string) {
	r.daemon = newDaemon(r.config(file))
	ended := make(chan error, 1)
	go func() { ended <- r.run(r.t.Context()) }()
	r.t.Cleanup(func() {
		assert.NoError(r.t, <-ended)
		assert.Equal(r.t, r.opened.Load(), r.closed.Load(), "every store is closed")
		if assert.Zero(r.t, r.clients.Load()); r.t.Failed() {
			r.t.Log(r.logText())
		}
	})
	r.until(func() bool { return r.web.Load() != nil })
}

func (r *rig) until(condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, condition, 30*time.Second, 10*time.Millisecond)
}

func (r *rig) logs(text string) {
	r.t.Helper()
	r.until(func() bool { return strings.Contains(r.logText(), text) })
}

// enqueue adds messages whose topics are their IDs.
func (r *rig) enqueue(table string, ids ...string) {
	store := r.table(table)
	tx := store.Begin()
	for _, id := range ids {
		_, err := store.Enqueue(r.t.Context(), tx, evtoutbox.Message{ID: id, Topic: id, Payload: []byte("{}")})
		require.NoError(r.t, err)
	}
	require.NoError(r.t, tx.Commit())
}

func (r *rig) answer(path string, status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.statuses[path] = status
}

func (r *rig) received(path string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.accepted[path])
}

// gets waits until a path has had as many messages as there are IDs, which they must have.
func (r *rig) gets(path string, ids ...string) {
	r.t.Helper()
	r.until(func() bool { return len(r.received(path)) >= len(ids) })
	require.ElementsMatch(r.t, ids, r.received(path))
}

func (r *rig) page(path string) string {
	request, reply := httptest.NewRequest(http.MethodGet, "http://127.0.0.1"+path, nil), httptest.NewRecorder()
	request.RemoteAddr = "127.0.0.1:1"
	r.handler(r.web.Load().listen, r.observers.metrics).ServeHTTP(reply, request)
	return reply.Body.String()
}

func (r *rig) shows(path, text string) {
	r.t.Helper()
	r.until(func() bool { return strings.Contains(r.page(path), text) })
}

func (r *rig) isReady() {
	r.t.Helper()
	r.until(func() bool { return r.page("/readyz") == "ready\n" })
}

// relays waits until so many run, and returns them by outbox and subscription.
func (r *rig) relays(count int) map[string]*evtoutbox.Relay {
	r.t.Helper()
	all := map[string]*evtoutbox.Relay{}
	r.until(func() bool {
		clear(all)
		for _, o := range r.served(nil) {
			for name, l := range *o.lanes.Load() {
				all[o.name+"/"+name] = l.running.Load()
			}
		}
		return len(all) == count && !slices.Contains(slices.Collect(maps.Values(all)), nil)
	})
	return all
}

// restarted names the relays that are not among those from before.
func (r *rig) restarted(before map[string]*evtoutbox.Relay, count int) (names []string) {
	r.t.Helper()
	for name, relay := range r.relays(count) {
		if relay != before[name] {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
