package mysql

import (
	"cmp"
	"encoding/hex"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

const maxTableBytes = 48

// names has a table's name as it was given, and the quoted names of the tables that belong to it.
type names struct {
	kind, database, name   string
	rows, claims, settings string
}

func newNames(kind string, cfg Config) (names, error) {
	n := names{kind: kind, database: cfg.Database, name: cmp.Or(cfg.Table, kind)}
	n.rows, n.claims, n.settings = n.quoted(""), n.quoted("_claims"), n.quoted("_settings")
	return n, cmp.Or(checkName("Table", n.name, maxTableBytes), checkName("Database", n.database, 64))
}

// checkName allows only ASCII, since the meaning of other bytes depends on the connection's
// character set. In some character sets they can swallow the closing quote.
func checkName(field, name string, maxBytes int) error {
	if len(name) > maxBytes || strings.HasSuffix(name, " ") || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' }) {
		return evtoutbox.BadSetting(field, "is %.80q; use up to %d printable ASCII characters, with no space at the end", name, maxBytes)
	}
	return nil
}

func (n names) quoted(suffix string) string {
	if n.database == "" {
		return quote(n.name + suffix)
	}
	return quote(n.database) + "." + quote(n.name+suffix)
}

// inCatalog picks one of the tables from a view of information_schema.
func (n names) inCatalog(suffix string) string {
	database := "DATABASE()"
	if n.database != "" {
		database = "_utf8mb4 " + literal(n.database)
	}
	return "table_schema = " + database + " AND table_name = _utf8mb4 " + literal(n.name+suffix)
}

// by names the table with the index to use. An outbox's statistics are often those of
// an empty table, and a scan in place of a lookup would lock producers' rows.
func (n names) by(index string) string { return n.rows + " FORCE INDEX (" + index + ")" }

func quote(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// literal writes text in hex, which no sql_mode or character set can change. That also
// spares a relay's statements the round trip of being prepared.
func literal(text string) string { return "x'" + hex.EncodeToString([]byte(text)) + "'" }

const (
	// listSize keeps a list of values well within a packet of 1 MiB, and below the 1,000
	// from which MariaDB makes a join of it.
	listSize = 500

	// longestID is the length of a subscription's copy's ID. A longer ID matches no row.
	longestID = 255 + evtoutbox.CopySuffixBytes
)

func list(values []string) string { return strings.Join(each(values, literal), ",") }

func each[T, U any](values []T, convert func(T) U) []U {
	converted := make([]U, len(values))
	for i, value := range values {
		converted[i] = convert(value)
	}
	return converted
}
