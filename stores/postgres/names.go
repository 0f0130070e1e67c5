package postgres

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const (
	// PostgreSQL cuts longer identifiers short without complaint.
	maxIdentifierBytes = 63
	// The rest is room for the suffixes of the names derived from the table's.
	maxTableBytes = 48
)

// names fills in the SQL of one outbox.
type names struct {
	kind, schema, table string
	// values has the text for each placeholder. Statements are built for each use, which takes
	// microseconds; caching them would take 100 KiB for each tenant.
	values map[string]string
	queues sync.Map // subscription → *names
}

func newNames(kind string, cfg Config) (*names, error) {
	n := &names{kind: kind, schema: cfg.Schema, table: cmp.Or(cfg.Table, kind)}
	if err := cmp.Or(checkName("Schema", n.schema, maxIdentifierBytes), checkName("Table", n.table, maxTableBytes)); err != nil {
		return nil, err
	}
	pairs := []string{
		"{outbox}", n.qualified(""),
		"{outbox text}", literal(n.qualified("")),
		"{commit barrier}", n.qualified("_commit_barrier"),
		"{schema}", pgx.Identifier{n.schema}.Sanitize(),
		"{kind}", kind,
		// A function's body names no schema, so that it outlives a rename.
		"{bare outbox}", pgx.Identifier{n.table}.Sanitize(),
		"{bare enqueue}", pgx.Identifier{n.table + "_enqueue"}.Sanitize(),
		"{bare utf8}", pgx.Identifier{n.table + "_utf8"}.Sanitize(),
		"{bare outbox text}", literal(pgx.Identifier{n.table}.Sanitize()),
		"{faulty column}", faultyColumnSQL,
		"{in four-digit years}", inFourDigitYearsSQL,

		// The encoding in which text is stored as its UTF-8 bytes, unconverted. So a
		// database in LATIN1 or the like can hold any message. Only EUC cannot store them.
		"{encoding}", "(CASE WHEN starts_with(getdatabaseencoding(), 'EUC') THEN 'UTF8' ELSE getdatabaseencoding() END)",

		// The key on which a message is in line, or null.
		"{key}", "(CASE WHEN deliver_after IS NULL THEN nullif(ordering_key, '') END)",
		"{size}", "(octet_length(id) + octet_length(topic) + octet_length(payload)" +
			" + coalesce(octet_length(ordering_key), 0) + coalesce(octet_length(headers::text), 0))",
		// Until then, a key that is in a claim counts as moving.
		"{claimed long ago}", "(claimed_at < now() - interval '500 milliseconds')",
		"{may be cancelled}", cancellableSQL,
		"{cleared}", clearedSQL,
		// The gap that counts against a message. The usual case reads no late column.
		"{suspicion}", "(CASE WHEN started = finished THEN 0 ELSE started::bigint - finished - " + clearedSQL + " END)",

		// PostgreSQL uses a partial index only for a query that repeats its
		// condition, so each condition is written once, here.
		"{is ready}", "(state = 'ready' OR state = 'new' AND deliver_after IS NULL)",
		"{is timed}", "(state = 'waiting' OR state = 'new' AND deliver_after IS NOT NULL)",
		"{has come due}", "((state = 'waiting' OR state = 'new' AND deliver_after IS NOT NULL) AND coalesce(retry_at, deliver_after) <= now())",
		"{is in line}", "(ordering_key <> '' AND deliver_after IS NULL AND state <> 'published' AND NOT frees_key)",
		"{has outcome}", "(published_at IS NOT NULL OR reason IS NOT NULL OR retry_at IS NOT NULL)",
		"{outcome}", "(CASE WHEN retry_at IS NOT NULL THEN 'retrying' ELSE state END)",
	}
	for _, index := range []string{"ready", "timed", "line", "parked", "shelved", "interrupted", "outcome", "expiry"} {
		pairs = append(pairs, "{"+index+" index}", pgx.Identifier{n.table + "_" + index}.Sanitize())
	}
	for _, sibling := range []string{
		"claims", "copied", "format", "paused", "relays", "repairs", "subscriptions",
		"admit", "cancel", "durable", "encode", "enqueue", "guard", "notify", "purge", "subscribed", "utf8",
		"as_text", "as_bytea", "as_json", "as_jsonb",
	} {
		pairs = append(pairs, "{"+sibling+"}", n.qualified("_"+sibling), "{"+sibling+" text}", literal(n.qualified("_"+sibling)))
	}
	n.values = make(map[string]string, len(pairs)/2)
	for pair := range slices.Chunk(pairs, 2) {
		n.values[pair[0]] = pair[1]
	}
	n.values["{home text}"] = n.values["{outbox text}"]
	return n, nil
}

// ofQueue returns the names of a subscription's queue, in which {home} is this outbox.
func (n *names) ofQueue(subscription string) (*names, error) {
	if known, ok := n.queues.Load(subscription); ok {
		queue, _ := known.(*names)
		return queue, nil
	}
	table, err := storekit.QueueName(n.table, subscription, maxTableBytes)
	if err != nil {
		return nil, err
	}
	queue, err := newNames(storekit.KindQueue, Config{Schema: n.schema, Table: table})
	if err != nil {
		return nil, err
	}
	queue.values["{home}"], queue.values["{home text}"] = n.values["{outbox}"], n.values["{outbox text}"]
	for _, sibling := range []string{"claims", "claims text", "copied text", "format text", "paused text"} {
		queue.values["{home "+sibling+"}"] = n.values["{"+sibling+"}"]
	}
	n.queues.Store(subscription, queue)
	return queue, nil
}

func checkName(field, name string, maxBytes int) error {
	switch {
	case len(name) > maxBytes:
		return evtoutbox.BadSetting(field, "is %d bytes long; the limit is %d", len(name), maxBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return evtoutbox.BadSetting(field, "%q must be UTF-8 with no control characters", name)
	case strings.Contains(name, "$body"):
		return evtoutbox.BadSetting(field, "%q must not contain $body, which quotes the functions that name it", name)
	}
	return nil
}

// qualified returns the quoted name of the table, or of a sibling with the suffix.
func (n *names) qualified(suffix string) string {
	if n.schema == "" {
		return pgx.Identifier{n.table + suffix}.Sanitize()
	}
	return pgx.Identifier{n.schema, n.table + suffix}.Sanitize()
}

// literal quotes text in the way that no setting changes.
func literal(text string) string {
	return "E'" + strings.NewReplacer(`\`, `\\`, "'", "''").Replace(text) + "'"
}

// sql replaces a template's placeholders, and leaves its other braces alone.
func (n *names) sql(template string) string {
	rest := n.unhide(template)
	var sql strings.Builder
	sql.Grow(len(rest) + len(rest)/2)
	for {
		end := strings.IndexByte(rest, '}') + 1
		if end == 0 {
			sql.WriteString(rest)
			return sql.String()
		}
		start := max(strings.LastIndexByte(rest[:end], '{'), 0)
		sql.WriteString(rest[:start])
		sql.WriteString(cmp.Or(n.values[rest[start:end]], rest[start:end]))
		rest = rest[end:]
	}
}

var (
	withClause = regexp.MustCompile(`(\w+)(?: \([^()]*\))? AS (?:NOT )?(?:MATERIALIZED )?\(`)
	qualifier  = regexp.MustCompile(`(\w+)\.[a-z*]`)
	sqlToken   = regexp.MustCompile(`--.*|'[^']*'|\{[^}]*\}|\w+`)
)

// hasClauseNamed reports whether the template has a WITH clause of that name, which would hide a table.
func hasClauseNamed(template, name string) bool {
	return (strings.Contains(template, name+" AS ") || strings.Contains(template, name+" (")) &&
		slices.ContainsFunc(withClause.FindAllStringSubmatch(template, -1), func(clause []string) bool { return clause[1] == name })
}

// refersToAlias reports whether a query reads a column through an alias of that name. In a
// subquery on a table of the same name, it would read the table's column instead. Migration
// scripts have no such subquery, and their text must not change.
func refersToAlias(template, name string) bool {
	return strings.Contains(template, " AS "+name) && strings.Contains(template, name+".") && !strings.Contains(template, "CREATE ") &&
		slices.ContainsFunc(qualifier.FindAllStringSubmatch(template, -1), func(found []string) bool { return found[1] == name })
}

// unhide renames a WITH clause or an alias that has the table's name.
func (n *names) unhide(template string) string {
	if !hasClauseNamed(template, n.table) && !refersToAlias(template, n.table) {
		return template
	}
	return sqlToken.ReplaceAllStringFunc(template, func(token string) string {
		if token == n.table {
			return token + "_clause"
		}
		return token
	})
}
