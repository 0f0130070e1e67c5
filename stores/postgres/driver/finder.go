package driver

import (
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func isPattern(name string) bool { return strings.Contains(name, "*") }

func hasPattern(req driverkit.StoreRequest) bool {
	return isPattern(req.URL.Path + req.Flags["schema"] + req.Table)
}

// finder lists the tenants of one request.
type finder struct {
	req     driverkit.StoreRequest
	pattern postgres.Pattern
	// pool is the request's, or for a pattern of databases that of the one called postgres.
	pool *pgxpool.Pool

	mu        sync.Mutex
	databases map[databaseID]*searched
}

// databaseID tells a database from an earlier one with its name.
type databaseID struct {
	OID  int64
	Name string
}

// searched is the result of the last search of a database.
type searched struct {
	name    string
	tenants []driverkit.Tenant
	// due is when to ask again. It is zero until there has been an answer.
	due time.Time
}

func newFinder(req driverkit.StoreRequest) (*driverkit.Finder, error) {
	if _, err := migrations(req); err != nil {
		return nil, err
	}
	f := &finder{req: req, pattern: postgres.Pattern{Schema: req.Flags["schema"], Table: req.Table, Inbox: req.Inbox}}
	address, find := req.URL.Raw, func(ctx context.Context) ([]driverkit.Tenant, error) { return f.search(ctx, f.pool, "") }
	if isPattern(req.URL.Path) {
		if req.URL.Query.Has("dbname") || req.URL.Query.Has("database") {
			return nil, evtoutbox.BadSetting("URL", "names a database in its query, and a pattern in its path; take one out")
		}
		address, find = inDatabase(address, "postgres"), f.searchDatabases
	}
	pool, release, err := connect(req, "URL", address)
	if err != nil {
		return nil, err
	}
	f.pool = pool
	return &driverkit.Finder{Find: find, Close: release}, nil
}

// inDatabase replaces a URL's path.
func inDatabase(address, name string) string {
	scheme, rest, _ := strings.Cut(address, "://")
	rest, query, hasQuery := strings.Cut(rest, "?")
	authority, _, _ := strings.Cut(rest, "/")
	address = scheme + "://" + authority + "/" + strings.ReplaceAll(url.QueryEscape(name), "+", "%20")
	if hasQuery {
		address += "?" + query
	}
	return address
}

// search lists the tenants of one database, which has a name if a pattern found it.
func (f *finder) search(ctx context.Context, pool *pgxpool.Pool, database string) (tenants []driverkit.Tenant, _ error) {
	found, err := postgres.FindTenants(ctx, pool, f.pattern)
	for _, table := range found {
		if !isPattern(table.Schema + table.Table) {
			tenants = append(tenants, f.tenant(database, table))
		}
	}
	return tenants, err
}

func (f *finder) tenant(database string, table postgres.Tenant) driverkit.Tenant {
	tenant := driverkit.Tenant{Missing: table.Missing, Flags: map[string]string{}}
	var names []string
	if database != "" {
		names, tenant.URL = append(names, database), inDatabase(f.req.URL.Raw, database)
		if wake := f.req.Flags["wake-url"]; wake != "" {
			tenant.Flags["wake-url"] = inDatabase(wake, database)
		}
	}
	if isPattern(f.pattern.Schema) {
		names, tenant.Flags["schema"] = append(names, table.Schema), table.Schema
	}
	if isPattern(f.pattern.Table) {
		names, tenant.Table = append(names, table.Table), table.Table
	}
	tenant.Name = strings.Join(names, ".")
	return tenant
}

const (
	// A database that is being dropped has a limit of -2.
	listDatabasesSQL = `
SELECT oid::bigint, datname::text FROM pg_database
WHERE datname LIKE $1::text AND strpos(datname, '*') = 0 AND datallowconn AND NOT datistemplate AND datconnlimit <> -2
  AND has_database_privilege(oid, 'CONNECT')
ORDER BY datname`

	// Searching a database may take a new connection. So each call searches all new databases, and at
	// most searchesAgain others.
	searchesAgain  = 16
	searchesAtOnce = 4
	// settledFor is the pause between searches of a database whose only expected table exists.
	settledFor = time.Minute
)

var asLikePattern = strings.NewReplacer("*", "%", "%", `\%`, "_", `\_`, `\`, `\\`)

func (f *finder) searchDatabases(ctx context.Context) (tenants []driverkit.Tenant, _ error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	rows, _ := f.pool.Query(ctx, listDatabasesSQL, asLikePattern.Replace(f.req.URL.Path))
	listed, err := pgx.CollectRows(rows, pgx.RowToStructByPos[databaseID])
	if err != nil {
		return nil, err
	}
	databases := make(map[databaseID]*searched, len(listed))
	var fresh, stale []*searched
	for _, id := range listed {
		db := cmp.Or(f.databases[id], &searched{name: id.Name})
		if databases[id] = db; db.due.IsZero() {
			fresh = append(fresh, db)
		} else if !db.due.After(time.Now()) {
			stale = append(stale, db)
		}
	}
	f.databases = databases
	// A database that still lacks its table, or may gain more, goes before the settled ones.
	slices.SortFunc(stale, func(a, b *searched) int { return cmp.Compare(f.urgency(b), f.urgency(a)) })
	f.searchEach(ctx, append(fresh, stale[:min(len(stale), searchesAgain)]...))
	for _, id := range listed {
		tenants = append(tenants, databases[id].tenants...)
	}
	return tenants, ctx.Err()
}

func (f *finder) namesOneTable() bool { return !isPattern(f.pattern.Schema + f.pattern.Table) }

func (f *finder) isSettled(db *searched) bool {
	return f.namesOneTable() && len(db.tenants) == 1 && !db.tenants[0].Missing
}

func (f *finder) urgency(db *searched) time.Duration {
	if f.isSettled(db) {
		return time.Since(db.due) - settledFor
	}
	return time.Since(db.due)
}

func (f *finder) searchEach(ctx context.Context, databases []*searched) {
	var searches sync.WaitGroup
	turns := make(chan struct{}, searchesAtOnce)
	for _, db := range databases {
		turns <- struct{}{}
		searches.Go(func() {
			defer func() { <-turns }()
			f.searchAgain(ctx, db)
		})
	}
	searches.Wait()
}

// searchAgain searches one database. After an error it keeps the last result, so that one database
// does not fail the whole listing.
func (f *finder) searchAgain(ctx context.Context, db *searched) {
	var tenants []driverkit.Tenant
	pool, release, err := connect(f.req, "URL", inDatabase(f.req.URL.Raw, db.name))
	if err == nil {
		defer release()
		tenants, err = f.search(ctx, pool, db.name)
	}
	switch {
	case err == nil:
		db.tenants = tenants
	case ctx.Err() != nil:
		return
	case db.due.IsZero() && f.namesOneTable():
		// Whatever opens it reports the cause.
		db.tenants = []driverkit.Tenant{f.tenant(db.name, postgres.Tenant{})}
	case db.due.IsZero() && f.req.Log != nil:
		f.req.Log.WarnContext(ctx, "cannot look for tenants in a database", "database", db.name, "error", err)
	}
	if db.due = time.Now(); err == nil && f.isSettled(db) {
		db.due = db.due.Add(settledFor)
	}
}
