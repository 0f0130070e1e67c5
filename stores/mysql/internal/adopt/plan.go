package adopt

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// The numbers of the server's errors.
const (
	errSyntax             = 1064
	errLockTimeout        = 1205
	errDeadlock           = 1213
	errNeedsPrivilege     = 1227
	errNeedsSuper         = 1419
	errNoSuchTrigger      = 3011
	errNoSuchTriggerMaria = 4031
)

const batchRows = 2000

// tableInfo describes the table to adopt. The source and outbox are quoted, and the schema is
// not.
type tableInfo struct {
	schema, source, outbox string

	// installed has the name and the body of each of our triggers, the marking ones first.
	installed [][2]string
}

func (a adopter) readTableInfo(s *session, table driverkit.Table) tableInfo {
	found := tableInfo{schema: table.Schema, source: quote(table.Schema, table.Name), outbox: quote(a.home(s), a.table)}
	found.installed = s.pairs("SELECT trigger_name, action_statement FROM information_schema.triggers WHERE " +
		inCatalog("event_object_schema", "event_object_table", table) + " AND trigger_name REGEXP '^(" + forwardPrefix + "|" + markPrefix + ")' ORDER BY 1 DESC")
	for _, t := range found.installed {
		if strings.HasPrefix(t[0], forwardPrefix) && !strings.Contains(t[1], "INSERT INTO "+found.outbox+" (") {
			s.fail(fmt.Errorf("%s is forwarded to another outbox, by the trigger %s; run adopt --undo with that outbox first", found.source, t[0]))
		}
	}
	return found
}

func (a adopter) Plan(ctx context.Context, adoption driverkit.Adoption) (*driverkit.Change, error) {
	f := forwarding{Adoption: adoption}
	err := a.use(ctx, func(s *session) {
		f.tableInfo = a.readTableInfo(s, f.Table)
		inTable := inCatalog("table_schema", "table_name", f.Table)
		for _, engine := range s.texts("SELECT engine FROM information_schema.tables WHERE " + inTable + " AND engine <> 'InnoDB'") {
			s.fail(fmt.Errorf("%s is in the engine %s, so it is outside transactions; run ALTER TABLE %[1]s ENGINE = InnoDB", f.source, engine))
		}
		f.key = s.pairs("SELECT column_name, CONCAT(column_type, COALESCE(CONCAT(' CHARACTER SET ', character_set_name, ' COLLATE ', collation_name), '')) " +
			"FROM information_schema.columns WHERE " + inTable + " AND column_key = 'PRI' ORDER BY ordinal_position")
		if f.HandMade != nil {
			f.checkHandMade(s)
		}
		if !f.OnlyScript && len(f.remaining()) > 0 {
			f.checkPrivileges(s)
		}
	})
	if err != nil {
		return nil, err
	}
	f.copies = f.HandMade != nil // A script may be run on another database.
	steps := slices.Concat([]string{f.lockSQL()}, f.handOver(nil), []string{"UNLOCK TABLES"})
	if f.copies {
		steps = slices.Concat([]string{f.dropProcedure(), f.copySQL()}, steps, []string{f.dropProcedure()})
	}
	return &driverkit.Change{Script: script(steps), InsertOrder: true, Apply: func(ctx context.Context) (applied driverkit.Applied, _ error) {
		err := a.withAdoptionLock(ctx, f.tableInfo, func(s *session) {
			f.tableInfo = a.readTableInfo(s, f.Table)
			applied = f.apply(s)
		})
		return applied, err
	}}, nil
}

func script(steps []string) string {
	return "-- If a lock times out, run this again.\nDELIMITER ;;\n" + sessionSettingsSQL + ";;\n" + shortWaitSQL + ";;\n\n" + strings.Join(steps, ";;\n\n") + ";;\nDELIMITER ;\n"
}

// checkHandMade refuses a table on which marking a row as sent could fail its writer.
func (f *forwarding) checkHandMade(s *session) {
	sent, statuses := f.HandMade.Sent, f.HandMade.SentValues
	if len(f.key) == 0 {
		s.fail(fmt.Errorf("%s has no primary key, by which to mark its unsent rows", f.source))
	}
	if len(statuses) > 0 {
		all := joined(slices.Concat(statuses, f.HandMade.UnsentValues), ", ", literal)
		if others := s.texts(fmt.Sprintf("SELECT DISTINCT %s FROM %s WHERE %[1]s NOT IN (%[3]s) LIMIT 5", quote(sent.Name), f.source, all)); len(others) > 0 {
			s.fail(fmt.Errorf("the column %q also holds %.64q; name each as --sent-value or --unsent-value", sent.Name, others))
		}
		if _, err := strconv.Atoi(statuses[0]); err != nil && sent.Kind != driverkit.OtherColumn || strings.HasPrefix(sent.Type, "enum") && !strings.Contains(sent.Type, literal(statuses[0])) {
			s.fail(fmt.Errorf("the column %q is %s, which cannot hold %q", sent.Name, sent.Type, statuses[0]))
		}
	}
	for _, check := range s.pairs("SELECT constraint_name, check_clause FROM information_schema.check_constraints AS c JOIN information_schema.table_constraints AS t " +
		"USING (constraint_schema, constraint_name /*M! , table_name */) WHERE " + inCatalog("t.table_schema", "t.table_name", f.Table)) {
		namesAnother := slices.ContainsFunc(f.Columns, func(c driverkit.Column) bool { return c.Name != sent.Name && strings.Contains(check[1], quote(c.Name)) })
		if sent.Name != "" && strings.Contains(check[1], quote(sent.Name)) && (namesAnother || len(statuses) > 0 && sent.Kind == driverkit.OtherColumn && !strings.Contains(check[1], statuses[0])) {
			s.fail(fmt.Errorf("the constraint %q could fail a writer whose row is marked as sent in %q; drop it first", check[0], sent.Name))
		}
	}
}

// checkPrivileges tries out each privilege, since the catalog does not show those of roles. A
// trigger runs with its creator's privileges, so a missing one would fail every writer.
func (f *forwarding) checkPrivileges(s *session) {
	if s.err != nil {
		return
	}
	s.exec("/*M! SET ROLE NONE */ /*!80000 DO 0 */") // In MariaDB, a trigger has none of its maker's roles.
	// Holding both tables at once could deadlock with another adoption.
	s.exec("ROLLBACK", "INSERT INTO "+f.outbox+" (id, topic, ordering_key, payload, headers) SELECT 1, 1, 1, 1, 1 FROM DUAL WHERE FALSE", "ROLLBACK")
	s.exec("SELECT * FROM " + f.source + " LIMIT 0")
	if f.HandMade != nil && f.HandMade.Sent.Name != "" {
		s.exec("UPDATE " + f.source + " SET " + f.mark() + " WHERE FALSE")
	} else if f.HandMade != nil {
		s.exec("DELETE FROM " + f.source + " WHERE FALSE")
	}
	s.exec("ROLLBACK")
	f.tryTriggers(s, f.lockSQL())
}

// tryTriggers checks the right to create triggers, with a CREATE TRIGGER that always fails but
// only after the server has checked privileges.
func (t tableInfo) tryTriggers(s *session, lock string) {
	s.execWithShortWait("CREATE TRIGGER "+quote(t.schema, "evtoutbox_try")+" AFTER INSERT ON "+t.source+" FOR EACH ROW FOLLOWS evtoutbox_nothing DO 0", errNoSuchTrigger, errNoSuchTriggerMaria)
	if s.ignoreError(errNeedsSuper) {
		s.fail(errors.New("with a binary log, a trigger needs SUPER, or the server's log_bin_trust_function_creators"))
	}
	s.execWithShortWait(lock)
	if s.exec("UNLOCK TABLES"); s.err != nil {
		s.err = evtoutbox.BadSetup(s.err, "this user cannot adopt %s, and nothing was changed; grant the privilege to the user itself", t.source)
	}
}

// withAdoptionLock keeps other runs of adopt off the table. It uses a named lock, since DDL
// ends any transaction.
func (a adopter) withAdoptionLock(ctx context.Context, t tableInfo, work func(*session)) error {
	return a.use(ctx, func(s *session) {
		for s.err == nil && !slices.Contains(s.texts(fmt.Sprintf("SELECT GET_LOCK('evtoutbox-adopt-%.16x', 1) IS TRUE", sha256.Sum256([]byte(t.source)))), "1") {
			s.fail(ctx.Err())
		}
		work(s)
	})
}

// locked runs the steps while no transaction uses the table, and lets writers go on between its tries.
func (t tableInfo) locked(s *session, lock string, steps []string) {
	for began := time.Now(); s.execWithShortWait(lock); {
		if time.Since(began) > time.Minute || !storekit.Sleep(s.ctx, 2*time.Second) {
			s.fail(fmt.Errorf("a transaction keeps using %s; let it end, and try again", t.source))
		}
	}
	s.exec(steps...)
	s.exec("UNLOCK TABLES")
}

func (f *forwarding) lockSQL() string {
	if f.copies {
		return "LOCK TABLES " + f.source + " WRITE, " + f.outbox + " WRITE"
	}
	return "LOCK TABLES " + f.source + " WRITE"
}

func (f *forwarding) dropProcedure() string { return "DROP PROCEDURE IF EXISTS " + f.procedure() }

func (t tableInfo) drop(trigger string) string {
	return "DROP TRIGGER IF EXISTS " + quote(t.schema, trigger)
}

// handOver returns the statements to run under the table lock. It skips the triggers that are
// already present. If it is interrupted, a row may be forwarded twice until adopt is run again,
// but none is missed.
func (f *forwarding) handOver(present []string) (steps []string) {
	var wanted []string
	for _, t := range f.triggers() {
		if wanted = append(wanted, t.name); !slices.Contains(present, t.name) {
			steps = append(steps, f.drop(t.name), t.create)
		}
	}
	for _, old := range f.installed {
		if !slices.Contains(wanted, old[0]) {
			steps = append(steps, f.drop(old[0]))
		}
	}
	if f.copies {
		steps = slices.Insert(steps, 0, "CALL "+f.procedure()+"(9223372036854775807)", "COMMIT")
	}
	return steps
}

// remaining returns the hand-over statements that the table still needs.
func (f *forwarding) remaining() []string {
	var present []string
	f.copies = f.HandMade != nil
	for _, t := range f.installed {
		present, f.copies = append(present, t[0]), f.copies && !strings.HasPrefix(t[0], forwardPrefix)
	}
	return f.handOver(present)
}

func (f *forwarding) apply(s *session) (applied driverkit.Applied) {
	copied := func() int {
		count, _ := strconv.Atoi(strings.Join(s.texts("SELECT COALESCE(@evtoutbox_copied, 0)"), ""))
		applied.Copied += count
		return count
	}
	if steps := f.remaining(); len(steps) > 0 {
		if f.copies {
			// The right to drop the procedure comes with creating it, so DROP IF EXISTS could
			// fail while there is none.
			if len(s.texts("SELECT routine_name FROM information_schema.routines WHERE CONCAT('`', routine_schema, '`.`', routine_name, '`') = "+literal(f.procedure()))) > 0 {
				s.exec(f.dropProcedure())
			}
			s.exec(f.copySQL())
			// Clean up after a failure too. Roll back first, or the other statements would
			// commit half a step.
			defer (&session{ctx: s.ctx, conn: s.conn}).exec("ROLLBACK", "UNLOCK TABLES", f.dropProcedure())
			// Most of a backlog is copied before writers are held up.
			for count := batchRows; count == batchRows; count = copied() {
				s.exec(fmt.Sprintf("CALL %s(%d)", f.procedure(), batchRows), "COMMIT")
			}
		}
		f.locked(s, f.lockSQL(), steps)
		copied()
	}
	log := s.pairs("SHOW BINARY LOG STATUS")
	if s.ignoreError(errSyntax) { // Before MySQL 8.2, and in MariaDB.
		log = s.pairs("SHOW MASTER STATUS")
	}
	if s.ignoreError(errNeedsPrivilege); len(log) > 0 {
		applied.Position = log[0][0] + ":" + log[0][1]
	}
	return applied
}

func (a adopter) PlanUndo(ctx context.Context, table driverkit.Table) (*driverkit.Change, error) {
	var t tableInfo
	lock := "LOCK TABLES " + quote(table.Schema, table.Name) + " WRITE"
	err := a.use(ctx, func(s *session) {
		// Without the privilege, the catalog hides the triggers.
		if t = a.readTableInfo(s, table); s.err == nil && len(t.installed) == 0 {
			t.tryTriggers(s, lock)
		}
	})
	if err != nil || len(t.installed) == 0 {
		return nil, err
	}
	var steps []string
	deletes := slices.ContainsFunc(t.installed, func(trigger [2]string) bool { return strings.HasPrefix(trigger[1], deletingLabel) })
	if deletes {
		steps = []string{"DELETE FROM " + t.source, "COMMIT"}
	}
	for _, trigger := range t.installed {
		steps = append(steps, t.drop(trigger[0]))
	}
	return &driverkit.Change{Script: script(slices.Concat([]string{lock}, steps, []string{"UNLOCK TABLES"})), Apply: func(ctx context.Context) (none driverkit.Applied, _ error) {
		return none, a.withAdoptionLock(ctx, t, func(s *session) {
			// After another undo, the rows in the table are unsent.
			if len(a.readTableInfo(s, table).installed) == 0 {
				return
			}
			t.tryTriggers(s, lock)
			for more := deletes; more; {
				s.exec(fmt.Sprint("DELETE FROM ", t.source, " LIMIT ", batchRows))
				more = slices.Contains(s.texts("SELECT ROW_COUNT()"), fmt.Sprint(batchRows))
				s.exec("COMMIT")
			}
			t.locked(s, lock, steps)
		})
	}}, nil
}
