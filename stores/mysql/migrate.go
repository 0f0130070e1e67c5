package mysql

import (
	"context"
	"fmt"
	"strconv"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// suffixes make the names of the tables that delivery needs.
var suffixes = []string{"", "_claims", "_settings"}

// Migrate creates the tables, or brings them up to date. It is safe to call from many
// processes at once. On tables that are up to date it only reads.
func (t *table) Migrate(ctx context.Context) error {
	return rerunConflicts(ctx, func() error { return t.use(ctx, "migrate", (*session).migrate) })
}

func (s *session) migrate() {
	missing := false
	// Another program's table of the same name must not be adopted.
	inspect := func(suffix, columns string) {
		name := s.quoted(suffix)
		if s.scan("SELECT " + columns + " FROM " + name + " LIMIT 0"); s.ignoreError(errNoSuchColumn) {
			s.fail(fmt.Errorf("%w: the table %s exists and is not what this %s needs; use another name", evtoutbox.ErrSetup, name, s.kind))
		}
		missing = s.ignoreError(errNoSuchTable) || missing
	}
	for i, columns := range []string{"lane, shelf, revision", "slot, token, seqs", "setting, name, value"} {
		inspect(suffixes[i], columns)
	}
	if s.err == nil && s.kind != storekit.KindQueue {
		inspect(relaysSuffix, "id, saved_at, record")
		s.ignoreError(errTableDenied) // A relay can do without this one.
	}
	if format := s.format(); format.Version == 0 || missing && format.Version == formatVersion && format.Kind == s.kind {
		for _, statement := range s.schema() {
			s.exec(statement)
		}
	}
	s.fail(s.format().CheckMigratable(s.rows, s.kind, formatVersion))
}

// Format implements [storekit.Formatted].
func (t *table) Format(ctx context.Context) (storekit.Format, error) {
	return read(ctx, t, "read the format", (*session).format)
}

// LatestFormat implements [storekit.Formatted].
func (*table) LatestFormat() int { return formatVersion }

func (s *session) format() storekit.Format {
	found := s.pairs("SELECT name, value FROM " + s.settings + " WHERE setting = 'format'")
	s.ignoreError(errNoSuchTable)
	version, _ := strconv.Atoi(found["version"])
	oldest, _ := strconv.Atoi(found["oldest_compatible"])
	return storekit.Format{Kind: found["kind"], Version: version, OldestCompatible: oldest}
}
