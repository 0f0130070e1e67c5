package adopt

import (
	"fmt"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
)

const triggerFunctionSQL = `
-- It has its owner's rights, so writers need none on the outbox.
CREATE OR REPLACE FUNCTION {function}() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET row_security = off AS $body$
BEGIN
    {forward}
    RETURN NULL;
END
$body$;
`

// The row is found by its ctid if possible, since under SERIALIZABLE that conflicts with no
// other writer.
const forwardAndMarkSQL = `BEGIN
        IF NOT ({is unsent}) THEN
            RETURN NULL;
        END IF;
    EXCEPTION WHEN syntax_error_or_access_rule_violation THEN NULL; -- The column has changed.
    END;
    PERFORM {function}(NEW);
    BEGIN
        {mark} WHERE source.tableoid = TG_RELID AND source.ctid = NEW.ctid;
        IF NOT FOUND THEN -- The writer has changed it since.
            {mark} WHERE {is same row};
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'evtoutbox forwarded a row, but could not mark it as sent: %', SQLERRM;
    END;`

// Whoever can attach the function to a table of their own can run their code with its rights.
const ownersSQL = `
ALTER FUNCTION {function}(record) OWNER TO {owner};
ALTER FUNCTION {function}() OWNER TO {owner};
REVOKE ALL ON FUNCTION {function}() FROM PUBLIC;
DO $body$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('REVOKE ALL ON FUNCTION %s FROM %s', oid::regprocedure, grantee::regrole)
        FROM pg_proc, aclexplode(proacl) WHERE oid = {function text}::regprocedure AND grantee <> proowner
    LOOP
        EXECUTE command;
    END LOOP;
END
$body$;
`

const notifySQL = `
-- A transaction that has notified cannot be prepared, and these writers never notified before.
CREATE OR REPLACE FUNCTION {notify}() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
    IF current_setting('max_prepared_transactions') <> '0' THEN
        -- The statement may be long, so it is read once in a transaction. An implicit commit may have none.
        IF coalesce(nullif(current_setting('evtoutbox.prepares', true), ''),
                    set_config('evtoutbox.prepares', (right(current_query(), 500) ~* 'prepare[[:space:]]+transaction' IS TRUE)::text, true)) = 'true' THEN
            RETURN NULL;
        END IF;
    END IF;
    IF pg_try_advisory_xact_lock(1702261871, TG_RELID::integer) THEN
        PERFORM pg_notify('evtoutbox_' || TG_RELID, '');
    END IF;
    RETURN NULL;
END
$body$;
`

// The guard stays after an undo, and does nothing once the last of Debezium's rows has left the
// outbox.
const guardFunctionSQL = `
-- Refuses the claims of a release that would send the rows unconverted.
CREATE OR REPLACE FUNCTION {guard}() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    IF EXISTS (SELECT FROM pg_proc JOIN pg_class ON relnamespace = pronamespace AND starts_with(proname, relname || '_from_')
               WHERE pg_class.oid = {outbox text}::regclass AND strpos(prosrc, {header}) > 0)
        OR EXISTS (SELECT FROM {outbox} WHERE id = ANY (NEW.ids) AND headers ? {header})
    THEN
        RAISE SQLSTATE 'OB002' USING MESSAGE = 'this outbox has adopted a table of Debezium, whose rows this relay cannot convert; upgrade it';
    END IF;
    RETURN NEW;
END
$body$;
ALTER FUNCTION {guard}() OWNER TO {owner};
`

const guardTriggerSQL = `
DO $body$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = {claims text}::regclass AND tgname = 'evtoutbox_adopted' AND tgenabled <> 'D') THEN
        {lock}
        CREATE OR REPLACE TRIGGER evtoutbox_adopted BEFORE INSERT ON {claims} FOR EACH ROW
        WHEN (cardinality(NEW.ids) > 0 AND current_setting('evtoutbox.converts', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION {guard}();
    END IF;
END
$body$;
`

// Writers queue behind a statement that is waiting for a table lock, so wait briefly and try
// again.
const lockSQL = `-- The first lock holds no writer up, and ends any autovacuum that is in the way.
        LOCK TABLE {locked} IN SHARE UPDATE EXCLUSIVE MODE;
        DECLARE
            usual CONSTANT text := current_setting('lock_timeout');
        BEGIN
            FOR attempt IN 1..60 LOOP
                BEGIN
                    SET LOCAL lock_timeout = '300ms';
                    LOCK TABLE {locked} IN {mode} MODE;
                    EXIT;
                EXCEPTION WHEN lock_not_available THEN
                    IF attempt = 60 THEN
                        RAISE lock_not_available USING MESSAGE = 'a transaction has been using ' || {locked text} || ' for a minute; let it end, and try again';
                    END IF;
                    PERFORM pg_sleep(0.7);
                END;
            END LOOP;
            PERFORM set_config('lock_timeout', usual, true);
        END;`

func lock(table, mode string) string {
	return strings.NewReplacer("{locked}", table, "{locked text}", literal(table), "{mode}", mode).Replace(lockSQL)
}

const (
	hasTriggerSQL = "SELECT FROM pg_trigger WHERE tgrelid = {source text}::regclass AND tgname = 'evtoutbox_forward'"

	unlessForwardedSQL = `
DO $body$
BEGIN
    IF NOT EXISTS (` + hasTriggerSQL + ` AND tgenabled <> 'D') THEN
        {work}
    END IF;
END
$body$;
`

	// The trigger is deferred so that it runs after the writer has locked its business row.
	createTriggerSQL = `
        IF EXISTS (` + hasTriggerSQL + `) THEN
            ALTER TABLE {source} ENABLE TRIGGER evtoutbox_forward;
        ELSE
            CREATE CONSTRAINT TRIGGER evtoutbox_forward AFTER INSERT ON {source}
            DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION {function}();
        END IF;`

	copySQL = `
        DECLARE
            evtoutbox_row record;
            evtoutbox_copied integer := 0;
        BEGIN
            IF current_setting('transaction_isolation') <> 'read committed' THEN
                RAISE 'run this at READ COMMITTED, or it would miss the rows that were committed while it waited';
            END IF;
            SET LOCAL row_security = off;
            FOR evtoutbox_row IN
                SELECT source.*::{source} AS event, source.tableoid AS home, source.ctid AS address FROM {source} AS source
                WHERE {backlog} ORDER BY {order} LIMIT {limit} FOR UPDATE
            LOOP
                PERFORM {function}(evtoutbox_row.event);
                {mark} WHERE source.tableoid = evtoutbox_row.home AND source.ctid = evtoutbox_row.address;
                IF NOT FOUND THEN
                    RAISE 'a trigger or rule of the table kept a row from being marked as sent';
                END IF;
                evtoutbox_copied := evtoutbox_copied + 1;
            END LOOP;
            PERFORM set_config('evtoutbox.copied', evtoutbox_copied::text, true);
        END;`

	undoSQL = `DO $body$
BEGIN
    IF EXISTS (` + hasTriggerSQL + `) THEN
        {lock}
        DROP TRIGGER evtoutbox_forward ON {source};
    END IF;
END
$body$;
DROP FUNCTION IF EXISTS {function}(), {function}(record);
`
)

func (s tableInfo) undoSQL() string {
	return s.fill(undoSQL, "{lock}", lock(s.source, "ACCESS EXCLUSIVE"))
}

// functionsSQL takes no lock that a writer needs.
func (f forwarding) functionsSQL() string {
	forward := f.fill("PERFORM {function}(NEW);")
	if f.HandMade != nil {
		same := "false"
		if key := f.primaryKey(); len(key) > 0 {
			same = joined(key, " AND ", func(c driverkit.Column) string { return fmt.Sprintf("source.%s = NEW.%[1]s", quote("", c.Name)) })
		}
		forward = f.fill(forwardAndMarkSQL, "{is unsent}", f.isUnsent("NEW"), "{mark}", f.mark(), "{is same row}", same)
	}
	script := f.storeSQL() + f.fill(triggerFunctionSQL+ownersSQL, "{forward}", forward, "{function text}", literal(quote(f.schema, f.function)+"()"))
	if f.partitioned { // Whoever creates a partition must be able to attach the trigger to it.
		script += f.fill("GRANT EXECUTE ON FUNCTION {function}() TO {grantee};\n", "{grantee}", f.sourceOwner)
	}
	if f.notifies {
		script += f.fill(notifySQL, "{notify}", f.sibling("_notify"))
	}
	return script
}

// handOverSQL waits for every transaction that has written a row, and holds back new ones. So each
// row is either copied or forwarded by the trigger, and in that order.
func (f forwarding) handOverSQL() string {
	work := lock(f.source, "SHARE ROW EXCLUSIVE")
	if f.HandMade != nil {
		return f.fill(unlessForwardedSQL, "{work}", work+f.copySQL("ALL")+f.fill(createTriggerSQL))
	}
	claims := f.sibling("_claims")
	guard := f.fill(guardFunctionSQL+guardTriggerSQL, "{guard}", f.sibling("_adopted"), "{header}", literal(f.Raw.SettingsHeader),
		"{outbox text}", literal(f.sibling("")), "{claims}", claims, "{claims text}", literal(claims), "{lock}", lock(claims, "SHARE ROW EXCLUSIVE"))
	return guard + f.fill(unlessForwardedSQL, "{work}", work+f.fill(createTriggerSQL))
}

func (f forwarding) copyBatchSQL() string {
	return f.fill(unlessForwardedSQL, "{work}", f.copySQL(fmt.Sprint(batchRows)))
}

func (f forwarding) copySQL(limit string) string {
	return f.fill(copySQL, "{backlog}", f.backlog(), "{order}", f.order(), "{limit}", limit, "{mark}", f.mark())
}

func (f forwarding) primaryKey() []driverkit.Column {
	return slices.DeleteFunc(slices.Clone(f.Columns), func(c driverkit.Column) bool { return !c.InPrimaryKey })
}

// order breaks ties, as among the rows of one transaction, by where the rows lie.
func (f forwarding) order() string {
	return joined(f.HandMade.Order, ", ", func(c driverkit.Column) string { return "source." + quote("", c.Name) }) + ", source.ctid"
}

func (f forwarding) isUnsent(row string) string {
	if values := f.HandMade.SentValues; len(values) > 0 {
		return f.orNull(row, " NOT IN ("+joined(values, ", ", literal)+")")
	}
	switch sent := f.HandMade.Sent; {
	case sent.Name == "":
		return "true"
	case sent.Kind == driverkit.BooleanColumn:
		return f.orNull(row, " = false")
	case sent.Kind == driverkit.NumberColumn:
		return f.orNull(row, " = 0")
	}
	return row + "." + quote("", f.HandMade.Sent.Name) + " IS NULL"
}

// backlog picks the unsent rows in the way that the old relay's index is most likely to serve.
func (f forwarding) backlog() string {
	if values := f.HandMade.UnsentValues; len(values) > 0 {
		return f.orNull("source", " IN ("+joined(values, ", ", literal)+")")
	}
	return f.isUnsent("source")
}

func (f forwarding) orNull(row, test string) string {
	column := row + "." + quote("", f.HandMade.Sent.Name)
	if f.HandMade.Sent.Nullable {
		return "(" + column + test + " OR " + column + " IS NULL)"
	}
	return column + test
}

// marking is the privilege that mark needs.
func (f forwarding) marking() string {
	switch {
	case f.HandMade == nil:
		return ""
	case f.HandMade.Sent.Name == "":
		return "DELETE"
	}
	return "UPDATE"
}

// mark returns the statement, without its WHERE, that marks a row as the old relay would have.
func (f forwarding) mark() string {
	value := "now()"
	switch sent := f.HandMade.Sent; {
	case sent.Name == "":
		return "DELETE FROM " + f.source + " AS source"
	case len(f.HandMade.SentValues) > 0:
		value = literal(f.HandMade.SentValues[0])
	case sent.Kind != driverkit.TimeColumn:
		value = "'1'"
	}
	return "UPDATE " + f.source + " AS source SET " + quote("", f.HandMade.Sent.Name) + " = " + value
}
