package mysql

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const relaysSuffix = "_relays"

// registry has the records of an outbox's or an inbox's relays. A queue uses its outbox's.
type registry struct{ of *table }

var _ = []evtoutbox.RelayRegistry{(*Store)(nil), (*Inbox)(nil)}

// SaveRelay implements [evtoutbox.RelayRegistry]. While a record is locked it gives its
// connection back, since claims may have no other.
func (r registry) SaveRelay(ctx context.Context, id string, record []byte, keep time.Duration) error {
	for {
		if err := r.save(ctx, id, record, keep); errorNumber(err) != errLockWait || !storekit.Sleep(ctx, 2*time.Second) {
			return err
		}
	}
}

// save commits each statement by itself, and locks rows only by their IDs and in order. Saves can
// still deadlock if their own records have just been deleted, since InnoDB turns the lock on a purged
// row into a lock on its gap.
func (r registry) save(ctx context.Context, id string, record []byte, keep time.Duration) error {
	relays, isOld := r.of.quoted(relaysSuffix), fmt.Sprintf("saved_at < %s - INTERVAL %d MICROSECOND", nowSQL, keep.Microseconds())
	return rerunConflicts(ctx, func() error {
		return r.of.use(ctx, "save the relay's record", func(s *session) {
			defer s.waitBriefly()()
			s.exec("INSERT INTO "+relays+" (id, saved_at, record) VALUES ("+literal(id)+", "+nowSQL+", "+encoded+
				") ON DUPLICATE KEY UPDATE saved_at = "+nowSQL+", record = VALUES(record)", encode(string(record)))
			for ids := range slices.Chunk(column[string](s, "SELECT id FROM "+relays+" WHERE "+isOld+" AND id <> "+literal(id)), listSize) {
				s.exec("DELETE FROM " + relays + " WHERE id IN (" + list(ids) + ") AND " + isOld)
			}
			s.nameGrant("SELECT, INSERT, UPDATE, DELETE")
		})
	})
}

// waitBriefly limits waits for a lock to one second, the server's minimum, until restore is called.
func (s *session) waitBriefly() (restore func()) {
	s.exec(`SET @evtoutbox_row_wait = @@innodb_lock_wait_timeout, @evtoutbox_table_wait = @@lock_wait_timeout,
innodb_lock_wait_timeout = 1, lock_wait_timeout = 1`)
	if s.err != nil {
		return func() {}
	}
	return func() {
		// This runs after an error too. If it fails, so will the release, which then drops the connection.
		_, _ = s.conn.ExecContext(s.ctx, "SET innodb_lock_wait_timeout = @evtoutbox_row_wait, lock_wait_timeout = @evtoutbox_table_wait")
	}
}

// Relays implements [evtoutbox.RelayRegistry].
func (r registry) Relays(ctx context.Context) (evtoutbox.StoredRelays, error) {
	return read(ctx, r.of, "list the relays", func(s *session) evtoutbox.StoredRelays {
		relays := collect(s, func(relay *evtoutbox.StoredRelay) []any { return []any{&relay.Record, (*int64)(&relay.Age)} },
			fmt.Sprintf("SELECT record, TIMESTAMPDIFF(MICROSECOND, saved_at, %s) * 1000 FROM %s ORDER BY saved_at DESC LIMIT %d",
				nowSQL, s.quoted(relaysSuffix), evtoutbox.MaxPerRequest))
		s.nameGrant("SELECT")
		return evtoutbox.StoredRelays{Relays: relays, ReadOnly: s.whyReadOnly()}
	})
}

// whyReadOnly reads only the server's settings, since a session's say nothing about a relay's.
func (s *session) whyReadOnly() string {
	const unlessReplica = "; if it is a replica, connect the relays to the primary, and otherwise run "
	var engine, server, transactions bool
	s.scan("SELECT @@innodb_read_only, CONCAT(@@read_only) NOT IN ('0', 'OFF'), /*!80000 @@GLOBAL.transaction_read_only */ /*M! @@GLOBAL.tx_read_only */",
		&engine, &server, &transactions)
	switch {
	case engine:
		return "the server is read-only, since innodb_read_only is on; connect the relays to the primary, or restart the server without that option"
	case server: // super_read_only turns this on, and goes off with it.
		return "the server is read-only, since read_only is on" + unlessReplica + "`SET GLOBAL read_only = OFF`"
	case transactions:
		return "the server makes every transaction read-only" + unlessReplica + "`SET GLOBAL TRANSACTION READ WRITE`"
	}
	return ""
}

var (
	needsNoQuotes = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	needsNoEscape = regexp.MustCompile(`^[^'\\]*$`)
)

// nameGrant adds the GRANT that is needed to an error for a missing privilege.
func (s *session) nameGrant(privileges string) {
	refusal := s.err
	if !s.ignoreError(errTableDenied) {
		return
	}
	var account, database string
	s.scan("SELECT CURRENT_USER(), COALESCE(DATABASE(), '')", &account, &database)
	at := strings.LastIndex(account, "@")
	if s.err != nil || at < 0 {
		s.err = errors.Join(refusal, s.err)
		return
	}
	if s.database != "" {
		database = s.database
	}
	// Backticks mark a remedy, so they are kept for the names that need them.
	table, user := database+"."+s.name+relaysSuffix, "'"+account[:at]+"'@'"+account[at+1:]+"'"
	if needsNoQuotes.MatchString(database) && needsNoQuotes.MatchString(s.name) && needsNoEscape.MatchString(account) {
		s.fail(evtoutbox.BadSetup(refusal, "run `GRANT %s ON %s TO %s`", privileges, table, user))
	}
	s.fail(evtoutbox.BadSetup(refusal, "run this: GRANT %s ON %s.%s TO %s@%s",
		privileges, quote(database), quote(s.name+relaysSuffix), quote(account[:at]), quote(account[at+1:])))
}
