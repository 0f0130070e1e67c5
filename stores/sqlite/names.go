package sqlite

import (
	"cmp"
	"context"
	"math"
	"regexp"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// reservedName matches what SQLite keeps for itself, and the tables that would hide,
// or be hidden by, something that our queries name.
var reservedName = regexp.MustCompile(`^(?i)(sqlite$|sqlite_|pragma_|json_each$|evtoutbox_parked$)`)

// names fills in the SQL of one outbox or inbox.
type names struct {
	kind     string
	table    string
	replacer *strings.Replacer
	scripts  *strings.Replacer // For migrations, where a table's name takes no schema.
	expanded sync.Map          // template → SQL
	queues   sync.Map          // An outbox's: subscription → *names
}

// newNames takes any further placeholders, each followed by its SQL.
func newNames(kind, table string, more ...string) (*names, error) {
	n := &names{kind: kind, table: cmp.Or(table, kind)}
	switch {
	case !utf8.ValidString(n.table) || strings.ContainsFunc(n.table, unicode.IsControl):
		return nil, evtoutbox.BadSetting("Table", "%q must be UTF-8 with no control characters", n.table)
	case reservedName.MatchString(n.table):
		return nil, evtoutbox.BadSetting("Table", "%q is reserved by SQLite or by the store's queries; choose another name", n.table)
	}
	pairs := []string{
		"{guard}", n.quoted("_guard"),
		"{columns guard}", n.quoted("_guard_columns"),
		"{seq guard}", n.quoted("_guard_seq"),
		"{reset}", n.quoted("_reset"),
		"{purge}", n.quoted("_purge"),
		"{subscribed}", n.quoted("_" + refusalTrigger),
		"{kind}", kind,

		// The plus drops the cast's type affinity, with which a comparison could
		// not use the index on an expression.
		"{now}", "+CAST(round(unixepoch('subsec') * 1000) AS INTEGER)",

		// The pattern *[\x01-\x1f\x7f-\x9f]*, which a script could not show.
		"{has control}", "char(42, 91, 1, 45, 31, 127, 45, 159, 93, 42)",

		// SQLite uses a partial index only for a query that repeats its
		// condition, so each condition is written once, here.
		"{is ready}", "(state = 'ready' OR state = 'new' AND deliver_after IS NULL)",
		"{is timed}", "(state = 'waiting' OR state = 'new' AND deliver_after IS NOT NULL)",
		"{is in line}", "(ordering_key <> '' AND deliver_after IS NULL AND state <> 'published' AND frees_key = 0)",
		"{is interrupted}", "(started > finished AND state <> 'claimed' AND state <> 'abandoned' AND state <> 'published')",
	}
	pairs = append(pairs, more...)
	for _, index := range indexes {
		pairs = append(pairs, "{"+index+" index}", n.quoted("_"+index))
	}
	tables := func(schema string) []string {
		return []string{
			"{outbox}", schema + n.quoted(""),
			"{claims}", schema + n.quoted("_claims"),
			"{format}", schema + n.quoted("_format"),
			"{paused}", schema + n.quoted("_paused"),
			"{relays}", schema + n.quoted("_relays"),
			"{subscriptions}", schema + n.quoted("_subscriptions"),
		}
	}
	// A bare name would find a temporary table first, and an attached one last.
	n.replacer = strings.NewReplacer(append(tables("main."), pairs...)...)
	n.scripts = strings.NewReplacer(append(tables(""), pairs...)...)
	return n, nil
}

// These are the suffixes of the names.
var indexes = []string{"id", "ready", "timed", "line", "parked", "shelved", "isolated", "interrupted", "claimed", "abandoned", "expiry"}

const refusalTrigger = "subscribed"

var triggers = map[string][]string{
	storekit.KindOutbox: {"guard", "guard_columns", "guard_seq", "reset"},
	storekit.KindInbox:  {"guard", "guard_columns", "guard_seq", "reset", "purge"},
	storekit.KindQueue:  {"reset"},
}

// queue returns the names of a subscription's queue, in whose SQL {originals} is the outbox.
func (n *names) queue(subscription string) (*names, error) {
	known, _ := n.queues.Load(subscription)
	if queue, ok := known.(*names); ok {
		return queue, nil
	}
	table, err := storekit.QueueName(foldCase(n.table), subscription, math.MaxInt)
	if err != nil {
		return nil, err
	}
	queue, err := newNames(storekit.KindQueue, table, "{originals}", "main."+n.quoted(""))
	if err == nil {
		n.queues.Store(subscription, queue)
	}
	return queue, err
}

// foldCase gives the same text for names that SQLite takes to be the same.
func foldCase(name string) string {
	return strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf {
			return unicode.ToLower(r)
		}
		return r
	}, name)
}

// quoted returns the quoted name of the table, or of a sibling with the suffix.
func (n *names) quoted(suffix string) string { return quoteName(n.table + suffix) }

func quoteName(name string) string { return `"` + strings.ReplaceAll(name, `"`, `""`) + `"` }

func (n *names) sql(template string) string {
	sql, ok := n.expanded.Load(template)
	if !ok {
		sql, _ = n.expanded.LoadOrStore(template, n.replacer.Replace(template))
	}
	text, _ := sql.(string)
	return text
}

// join returns a session in somebody else's transaction.
func (n *names) join(ctx context.Context, tx executor) *session {
	return &session{ctx: ctx, on: tx, names: n}
}
