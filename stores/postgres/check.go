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
)

const (
	missingPrivilegesSQL = `
SELECT privilege || ' ON ' || name
FROM (VALUES ($1::text, '{SELECT,UPDATE,DELETE}'::text[]), ($2::text, '{SELECT,INSERT,UPDATE,DELETE}'),
             ($3::text, '{SELECT}'), ($4::text, '{SELECT}')) AS need (name, privileges),
     unnest(privileges) AS privilege
WHERE NOT has_table_privilege(name, privilege)`

	// With row security off, merely naming a table whose rows are hidden is an error. So
	// is a write to no rows, where writing is not allowed.
	tryWritingSQL = "UPDATE {outbox} SET claim = NULL FROM {claims}, {paused}, {copied} WHERE false"

	numbersInOrderSQL = `
SELECT seqcache = 1 AND seqincrement > 0 FROM pg_sequence WHERE seqrelid = pg_get_serial_sequence({outbox text}, 'seq')::regclass`
)

// Check reports whether a relay can use the table: that the login works, the
// tables exist in this release's format, the role may see and change all their
// rows, the rows are numbered in order, and a claim could commit. It implements
// [evtoutbox.Checker].
//
// A standby, a read-only database and an absent synchronous standby can pass, so
// their errors do not wrap [evtoutbox.ErrSetup].
func (s *table) Check(ctx context.Context) error {
	var synchronous bool
	err := s.converse(ctx, relayPinsSQL, func(tx pgx.Tx) error {
		found, err := s.inspect(ctx, tx)
		if err != nil {
			return err
		}
		if err := found.format.CheckUsable(s.names.qualified(""), s.names.kind, formatVersion); err != nil {
			return err
		}
		if err := s.checkAccess(ctx, tx); err != nil {
			return err
		}
		if err := s.checkNumbering(ctx, tx); err != nil {
			return err
		}
		return tx.QueryRow(ctx, "SELECT "+wantsStandbySQL).Scan(&synchronous)
	})
	if err != nil || !synchronous {
		return err
	}
	return s.checkCommit(ctx)
}

const (
	wantsStandbySQL = "current_setting('synchronous_standby_names') <> ''"

	commitTimeout = 3 * time.Second
)

var errNoStandby = errors.New("commits are waiting for a synchronous standby; bring it back, or take it out of synchronous_standby_names")

// checkCommit makes a write that leaves nothing behind, and waits for it as a claim would.
func (s *table) checkCommit(ctx context.Context) error {
	waiting, cancel := context.WithTimeout(ctx, commitTimeout)
	defer cancel()
	var batch pgx.Batch
	token := uuid.NewString()
	s.queueTransaction(&batch, func() {
		batch.Queue(s.names.sql(reserveTokenSQL), token)
		batch.Queue(s.names.sql(endClaimSQL), token)
	})
	return s.use(waiting, func(conn connection) error {
		err := cmp.Or(conn.SendBatch(waiting, &batch).Close(), waiting.Err())
		if err != nil && errors.Is(waiting.Err(), context.DeadlineExceeded) {
			return fmt.Errorf("%w: %w", err, errNoStandby)
		}
		return err
	})
}

func (s *table) checkAccess(ctx context.Context, tx pgx.Tx) error {
	name := s.names.qualified
	rows, _ := tx.Query(ctx, missingPrivilegesSQL, name(""), name("_claims"), name("_paused"), name("_copied"))
	missing, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if len(missing) > 0 {
		return fmt.Errorf("%w: this role cannot relay; grant it %s", evtoutbox.ErrSetup, strings.Join(missing, ", "))
	}
	if err == nil {
		_, err = tx.Exec(ctx, s.names.sql(tryWritingSQL))
	}
	return err
}

func (s *table) checkNumbering(ctx context.Context, tx pgx.Tx) error {
	var inOrder, copied bool
	if err := tx.QueryRow(ctx, s.names.sql("SELECT ("+numbersInOrderSQL+") IS TRUE, "+wasCopiedSQL)).Scan(&inOrder, &copied); err != nil {
		return err
	}
	switch {
	case !inOrder:
		return fmt.Errorf("%w: the column seq of %s would number messages out of order; make it an identity column with CACHE 1 that counts up",
			evtoutbox.ErrSetup, s.names.qualified(""))
	case copied:
		return s.names.copiedIn()
	}
	return nil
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
     'the schema of ' || {outbox text} || ' was renamed, and its enqueue function still writes to the old name; run ` + "`evtoutbox migrate`" + `')
) AS weakness (applies, warning)
WHERE applies`

// Warnings implements [evtoutbox.Warner].
func (s *table) Warnings(ctx context.Context) []string {
	warnings, _ := askAll(ctx, s, warningsSQL, query{}, pgx.RowTo[string])
	return warnings
}
