package mysql

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Check reports whether a relay can use the table: that the login works, the tables exist
// in this release's format and in InnoDB, the user may change them, and a claim could commit.
// It implements [evtoutbox.Checker].
//
// A read-only server and an absent semi-synchronous replica may be temporary, so their errors do
// not wrap [evtoutbox.ErrSetup].
func (t *table) Check(ctx context.Context) error {
	err := t.use(ctx, "check", func(s *session) {
		s.fail(s.format().CheckUsable(s.rows, s.kind, formatVersion))
		for _, suffix := range suffixes {
			for _, engine := range column[string](s, "SELECT engine FROM information_schema.tables WHERE "+s.inCatalog(suffix)+" AND engine <> 'InnoDB'") {
				s.fail(fmt.Errorf("%w: %s is in the engine %s, not in InnoDB, so it is outside transactions; run ALTER TABLE %[2]s ENGINE = InnoDB",
					evtoutbox.ErrSetup, s.quoted(suffix), engine))
			}
		}
		var readOnly bool
		if s.scan("SELECT "+readOnlySQL, &readOnly); readOnly {
			s.fail(readOnlyError())
		}
		s.transact(func() {
			s.exec("UPDATE " + s.rows + " SET claim = 0 WHERE id = x''")
			s.exec("DELETE FROM " + s.rows + " WHERE id = x''")
			if s.kind == storekit.KindQueue {
				s.exec("INSERT INTO " + s.rows + " (topic) SELECT x'' FROM DUAL WHERE FALSE")
			}
		})
	})
	if err != nil {
		return err
	}
	return t.checkCommit(ctx)
}

// MariaDB 12 has words for read_only, in place of numbers.
const readOnlySQL = "CONCAT(@@read_only) NOT IN ('0', 'OFF') OR @@innodb_read_only OR /*!80000 @@transaction_read_only */ /*M! @@tx_read_only */"

func readOnlyError() error {
	return &mysql.MySQLError{Number: errReadOnly, Message: "the server is read-only, as a replica is; connect to the primary, or list every host in the URL"}
}

// checkCommit makes a write that leaves nothing behind, and waits for it as a claim would.
func (t *table) checkCommit(parent context.Context) error {
	ctx, cancel := context.WithTimeout(parent, 3*time.Second)
	defer cancel()
	var semiSynchronous, sent bool
	err := t.use(ctx, "check", func(s *session) {
		semiSynchronous = s.variables("VARIABLES", "rpl_semi_sync_%_enabled").semiSynchronous("enabled") == "ON"
		sent = s.transact(func() {
			slot := fmt.Sprint(randomToken())
			s.exec("INSERT INTO " + s.claims + " (slot, token, taken_at, lease_until, seqs) VALUES (" + slot + ", 0, " + nowSQL + ", " + nowSQL + ", x'')")
			s.exec("UPDATE " + s.claims + " SET freed = 1 WHERE slot = " + slot)
			s.exec("DELETE FROM " + s.claims + " WHERE slot = " + slot)
		})
	})
	if sent && semiSynchronous && errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w: commits are waiting for a semi-synchronous replica; bring it back, or turn semi-synchronous replication off", err)
	}
	return err
}

type variables map[string]string

// variables shows the global VARIABLES or STATUS whose names are like any of the patterns.
func (s *session) variables(kind string, patterns ...string) variables {
	return s.pairs("SHOW GLOBAL " + kind + " WHERE Variable_name LIKE '" + strings.Join(patterns, "' OR Variable_name LIKE '") + "'")
}

// semiSynchronous reads a variable that has two names, of which a server has one at most.
func (v variables) semiSynchronous(name string) string {
	return v["rpl_semi_sync_source_"+name] + v["rpl_semi_sync_master_"+name]
}

// Warnings implements [evtoutbox.Warner]. It names each way in which the server can undo a commit.
func (t *table) Warnings(ctx context.Context) (warnings []string) {
	_ = t.use(ctx, "check", func(s *session) {
		warn := func(applies bool, warning string) {
			if applies && s.err == nil {
				warnings = append(warnings, warning)
			}
		}
		v := s.variables("VARIABLES", "innodb_flush_log_at_trx_commit", "log_bin", "sync_binlog", "wsrep_on", "rpl_semi_sync_%")
		status := s.variables("STATUS", "Rpl_semi_sync_%_status")
		flush, semiSynchronous := v["innodb_flush_log_at_trx_commit"], v.semiSynchronous("enabled") == "ON"
		warn(flush == "0" || flush == "2", "innodb_flush_log_at_trx_commit is "+flush+", so a crash can undo a commit whose message was sent; set it to 1")
		warn(v["log_bin"] == "ON" && v["sync_binlog"] != "1", "sync_binlog is not 1, so a power cut can undo a commit whose message was sent; set it to 1")
		warn(semiSynchronous && v.semiSynchronous("wait_point") == "AFTER_COMMIT",
			"semi-synchronous replication waits AFTER_COMMIT, so a failover can undo a commit whose message was sent; set its wait point to AFTER_SYNC")
		warn(semiSynchronous && status["Rpl_semi_sync_source_status"]+status["Rpl_semi_sync_master_status"] == "OFF",
			"semi-synchronous replication has given up waiting, so a failover can undo a commit whose message was sent; bring the replica back, and raise the timeout")
		warn(v["wsrep_on"] == "ON", "this is a Galera node, whose locks and row numbers hold on one node only, so keys can lose their order; send every producer and relay to the same node")
	})
	return warnings
}
