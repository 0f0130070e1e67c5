package driver

import (
	"cmp"
	"context"
	"database/sql"
	"regexp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

func isPattern(name string) bool { return strings.Contains(name, "*") }

func hasPattern(req driverkit.StoreRequest) bool {
	return isPattern(req.URL.Path + req.Flags["schema"] + req.Table)
}

// finder lists the tenants of one request. They all share its pool, since one connection reaches every database.
type finder struct {
	pool                 *sql.DB
	url, database, table string
	comment              string
}

var urlPath = regexp.MustCompile(`^(\w+://[^/?]*)/[^?]*`)

func newFinder(req driverkit.StoreRequest) (*driverkit.Finder, error) {
	if _, err := migrations(req); err != nil {
		return nil, err
	}
	f := finder{url: req.URL.Raw, database: cmp.Or(req.Flags["schema"], req.URL.Path), table: req.Table, comment: "evtoutbox " + storekit.KindOutbox}
	if req.Inbox {
		f.comment = "evtoutbox " + storekit.KindInbox
	}
	if isPattern(req.URL.Path) {
		f.url = urlPath.ReplaceAllString(f.url, "$1/")
	}
	if f.database == "" || isPattern(req.URL.Path) && req.Flags["schema"] != "" {
		return nil, evtoutbox.BadSetting("URL", "must name the database, or else leave that to the schema")
	}
	pool, release, err := connect(req, f.url)
	f.pool = pool
	return &driverkit.Finder{Find: f.find, Close: release}, err
}

// A table's comment says what kind it is, so no table has to be read. The migration creates the settings table last.
const listSQL = `
SELECT schema_name, '', '' FROM information_schema.schemata
WHERE schema_name LIKE ? ESCAPE '!' AND schema_name NOT IN ('mysql', 'information_schema', 'performance_schema', 'sys')
UNION ALL
SELECT table_schema, table_name, COALESCE(table_comment, '') FROM information_schema.tables
WHERE table_schema LIKE ? ESCAPE '!' AND (table_name LIKE ? ESCAPE '!' OR table_name LIKE ? ESCAPE '!')
LIMIT 100000000`

var asLike = strings.NewReplacer("*", "%", "%", "!%", "_", "!_", "!", "!!").Replace

func (f finder) find(ctx context.Context) (tenants []driverkit.Tenant, _ error) {
	found, err := texts(ctx, f.pool, 3, listSQL, asLike(f.database), asLike(f.database), asLike(f.table), asLike(f.table+"_settings"))
	comments := map[[2]string]string{}
	for _, row := range found {
		comments[[2]string{row[0], row[1]}] = row[2]
	}
	for _, row := range found {
		database, table := row[0], cmp.Or(row[1], f.table)
		comment, exists := comments[[2]string{database, table}]
		_, finished := comments[[2]string{database, table + "_settings"}]
		// The row of a database stands for a table that has a fixed name, and that of a table for itself.
		if (row[1] == "") == isPattern(f.table) || isPattern(database+table) || exists && comment != f.comment ||
			!(evtoutbox.TopicPattern{Pattern: f.database}).Matches(database) || !(evtoutbox.TopicPattern{Pattern: f.table}).Matches(table) {
			continue
		}
		tenant := driverkit.Tenant{URL: f.url, Missing: !exists || !finished}
		var names []string
		if isPattern(f.database) {
			names, tenant.Flags = append(names, database), map[string]string{"schema": database}
		}
		if isPattern(f.table) {
			names, tenant.Table = append(names, table), table
		}
		tenant.Name = strings.Join(names, ".")
		tenants = append(tenants, tenant)
	}
	slices.SortFunc(tenants, func(a, b driverkit.Tenant) int { return cmp.Compare(a.Name, b.Name) })
	return tenants, err
}

// texts runs a query in a transaction, so that none is left open where autocommit is off.
func texts(ctx context.Context, pool *sql.DB, columns int, query string, args ...any) (found [][]string, _ error) {
	tx, err := pool.BeginTx(ctx, nil)
	if err != nil {
		return nil, err
	}
	defer tx.Rollback()
	rows, err := tx.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		row, into := make([]string, columns), make([]any, columns)
		for i := range row {
			into[i] = &row[i]
		}
		if err := rows.Scan(into...); err != nil {
			return nil, err
		}
		found = append(found, row)
	}
	return found, rows.Err()
}
