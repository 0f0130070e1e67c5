package sqlite

import (
	"context"
	"database/sql"
	"strings"

	"github.com/evtoutbox/outbox/storekit"
)

// findTablesSQL lists the tables that match the glob ?1 and have their format recorded.
const findTablesSQL = `
SELECT name FROM main.sqlite_master
WHERE type = 'table' AND lower(name) GLOB lower(?1) AND lower(name || '_format') IN (
    SELECT lower(name) FROM main.sqlite_master WHERE type = 'table' AND name LIKE '%format' AND instr(sql, 'oldest_compatible')
)
ORDER BY name`

var escapeGlob = strings.NewReplacer("[", "[[]", "?", "[?]")

// FindTables returns, sorted, the database's outboxes and inboxes whose names match a pattern
// such as "tenant_*", in which a * is any text. It leaves out subscriptions' queues and all other
// tables. It only reads, and can be called every few seconds.
func FindTables(ctx context.Context, db *sql.DB, pattern string) (outboxes, inboxes []string, err error) {
	anyTable, err := newTable(db, storekit.KindOutbox, "", 0)
	if err != nil {
		return nil, nil, err
	}
	byKind, err := ask(ctx, anyTable, "find tables", func(db *session) map[string][]string {
		byKind := map[string][]string{}
		for _, name := range values[string](db, findTablesSQL, escapeGlob.Replace(pattern)) {
			var kind sql.NullString
			if db.err == nil {
				db.err = db.conn.QueryRowContext(ctx, "SELECT max(kind) FROM main."+quoteName(name+"_format")).Scan(&kind)
			}
			byKind[kind.String] = append(byKind[kind.String], name)
		}
		return byKind
	})
	return byKind[storekit.KindOutbox], byKind[storekit.KindInbox], err
}
