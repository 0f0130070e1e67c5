package postgres

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"
	"github.com/jackc/pgx/v5"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

const (
	missingPrivilegesSQL = `
SELECT privilege || ' ON ' || name
FROM (VALUES ({outbox text}, '{SELECT,UPDATE,DELETE}'::text[]), ({claims text}, '{SELECT,INSERT,UPDATE,DELETE}'),
             ({paused text}, '{SELECT}'), ({copied text}, '{SELECT}')) AS need (name, privileges),
     unnest(privileges) AS privilege
WHERE NOT has_table_privilege(name, privilege)`

	// This statement changes nothing, but fails if row-level security would hide rows, or if the
	// database is read-only.
	tryWritingSQL = "UPDATE {outbox} SET claim = NULL FROM {claims}, {paused}, {copied} WHERE false"

	numbersInOrderSQL = `
SELECT seqcache = 1 AND seqincrement > 0 FROM pg_sequence WHERE seqrelid = pg_get_serial_sequence({outbox text}, 'seq')::regclass`

	wantsStandbySQL = "current_setting('synchronous_standby_names') <> ''"

	commitTimeout = 3 * time.Second
)

// Check reports whether a relay can use the table: that the login works, the
// tables exist in this release's format, the role may see and change all their
// rows, the rows are numbered in order, and a claim could commit. It implements
// [evtoutbox.Checker].
//
// A standby, a read-only database and an absent synchronous standby may be temporary, so their errors
// do not wrap [evtoutbox.ErrSetup].
func (s *table) Check(ctx context.Context) error {
	var inOrder, copied, synchronous bool
	name := s.names.qualified("")
	err := s.inSession(ctx, relayPinsSQL, func(tx *session) {
		tx.fail(s.inspect(tx).format.CheckUsable(name, s.names.kind, formatVersion))
		var missing []string
		if tx.read(allInto(&missing, pgx.RowTo[string]), missingPrivilegesSQL); len(missing) > 0 {
			tx.fail(fmt.Errorf("%w: this role cannot relay; grant it %s", evtoutbox.ErrSetup, strings.Join(missing, ", ")))
		}
		if tx.exec(tryWritingSQL); s.names.kind == storekit.KindOutbox {
			s.checkCopying(tx)
		}
		tx.read(into(&inOrder, &copied, &synchronous), "SELECT ("+numbersInOrderSQL+") IS TRUE, "+wasCopiedSQL+", "+wantsStandbySQL)
	})
	switch {
	case err != nil:
		return err
	case !inOrder:
		return fmt.Errorf("%w: the column seq of %s would number messages out of order; make it an identity column with CACHE 1 that counts up",
			evtoutbox.ErrSetup, name)
	case copied:
		return s.names.copiedIn()
	case synchronous:
		return s.checkCommit(ctx)
	}
	return nil
}

var errNoStandby = errors.New("commits are waiting for a synchronous standby; bring it back, or take it out of synchronous_standby_names")

// checkCommit makes a write that leaves nothing behind, and waits for it as a claim would.
func (s *table) checkCommit(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	token, sent := uuid.NewString(), false
	err := s.transact(ctx, func(t *trip) {
		t.queue(reserveTokenSQL, token)
		t.queue(endClaimSQL, token)
		sent = true
	})
	if err = cmp.Or(err, ctx.Err()); err != nil && sent && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("%w: %w", err, errNoStandby)
	}
	return err
}

const warningsSQL = `
SELECT warning FROM (VALUES
    (current_setting('fsync') = 'off',
     'PostgreSQL runs with fsync off, so a power cut can undo a commit whose message was sent; turn it on'),
    (EXISTS (SELECT FROM pg_class WHERE oid = to_regclass({outbox text}) AND relpersistence <> 'p'),
     {outbox text} || ' is unlogged, so a crash or a failover empties it; run ALTER TABLE with SET LOGGED'),
    (EXISTS (SELECT FROM pg_trigger WHERE tgrelid = to_regclass({outbox text}) AND starts_with(tgname, 'evtoutbox_')
                                      AND tgname <> 'evtoutbox_notify' AND tgenabled = 'D'),
     {outbox text} || ' has a disabled trigger, so bad rows and copied rows can get in unnoticed; enable those whose names begin with evtoutbox_'),
    (` + schemaRenamedSQL + `,
     'the schema of ' || {outbox text} || ' was renamed, and its functions still write to the old name; run ` + "`evtoutbox migrate`" + `')
) AS weakness (applies, warning)
WHERE applies`

// Warnings implements [evtoutbox.Warner].
func (s *table) Warnings(ctx context.Context) (warnings []string) {
	_ = s.ask(ctx, allInto(&warnings, pgx.RowTo[string]), warningsSQL)
	return warnings
}
