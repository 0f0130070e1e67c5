package postgres

import (
	"embed"
	"strings"

	"github.com/evtoutbox/outbox/storekit"
)

//go:embed migrations
var migrationFiles embed.FS

// script joins files under migrations/.
func script(files ...string) string {
	return strings.Join(column(files, func(file string) string {
		content, err := migrationFiles.ReadFile("migrations/" + file + ".sql")
		if err != nil {
			panic(err) // Only a misspelt name can cause it.
		}
		return string(content)
	}), "\n")
}

// migrations returns a template for each version of the format.
func migrations(kind string, createSchema, notify bool) []string {
	first, second := []string{"1/tables", "1/guard"}, []string{"2/functions"}
	trigger, admits, enqueue := "1/notify", "", ""
	switch kind {
	case storekit.KindOutbox:
		first, second = append(first, "1/enqueue"), append(second, "2/cancel", "2/subscriptions", "2/relays")
		enqueue = enqueueFunctions()
	case storekit.KindInbox:
		second = append(second, "2/purge", "2/relays")
	case storekit.KindQueue:
		// A copy has its original's time, and would be taken for a row from another database.
		first, trigger, admits = append(first, "queue/mark"), "queue/notify", " AND "+isNoCopierSQL
	}
	if notify {
		first = append(first, trigger)
	}
	create, upgrade := script(first...), script(second...)+enqueue+"\n"+script("2/grants", "2/mend", "2/upgrade", "2/triggers")
	if kind == storekit.KindQueue {
		create = inOwnSchema(create)
	} else if createSchema {
		create = "CREATE SCHEMA IF NOT EXISTS {schema};\n\n" + create
	}
	return []string{create, inOwnSchema(strings.NewReplacer("{lock the table}", lockSQL, "{and is no copy}", admits).Replace(upgrade))}
}

// enqueueFunctions returns the overloads for each type of payload.
func enqueueFunctions() (functions string) {
	for _, payload := range []struct{ kind, file, recoded, bytes string }{
		// A cast to bytea would read the text's backslashes as escapes.
		{"text", "2/enqueue", "{bare utf8}(payload)", "convert_to(payload, {encoding})"},
		{"bytea", "2/enqueue", "payload", "payload"},
		{kind: "json", file: "2/enqueue_json"},
		{kind: "jsonb", file: "2/enqueue_json"},
	} {
		functions += "\n" + strings.NewReplacer(
			"{payload type}", payload.kind, "{payload domain}", "{as_"+payload.kind+"}", "{recoded payload}", payload.recoded, "{payload bytes}", payload.bytes,
		).Replace(script(payload.file, "2/enqueue_casts"))
	}
	return functions
}

// inOwnSchema makes a script create its objects in the schema of the table, or of a queue's outbox,
// whatever the search path is. It also works outside a transaction, as under psql.
func inOwnSchema(script string) string {
	return `DO $body$
BEGIN
    PERFORM set_config('evtoutbox.search_path', current_setting('search_path'), false);
    PERFORM set_config('search_path', relnamespace::regnamespace || ', pg_temp', false)
    FROM pg_class WHERE oid = {home text}::regclass;
END
$body$;

` + script + `
DO $body$ BEGIN PERFORM set_config('search_path', current_setting('evtoutbox.search_path'), false); END $body$;
`
}

const rebindFunctionsSQL = `
ALTER FUNCTION {cancel}(text) SET search_path FROM CURRENT;
DO $body$
DECLARE
    overload regprocedure;
BEGIN
    FOR overload IN SELECT pg_proc.oid FROM pg_class JOIN pg_proc ON pronamespace = relnamespace AND proname = (relname || '_enqueue')::name
        WHERE pg_class.oid = {outbox text}::regclass AND pronargs = 7
    LOOP
        EXECUTE format('ALTER FUNCTION %s SET search_path FROM CURRENT', overload);
    END LOOP;
END
$body$;`

// lockSQL is PL/pgSQL that locks the table. Producers would queue behind a lock request that waits for
// a long transaction, so it makes many short attempts.
const lockSQL = `-- This lock holds no producer up, and ends any autovacuum that is in the way.
    LOCK TABLE {outbox} IN SHARE UPDATE EXCLUSIVE MODE;
    DECLARE
        usual CONSTANT text := current_setting('lock_timeout');
    BEGIN
        FOR attempt IN 1..60 LOOP
            BEGIN
                SET LOCAL lock_timeout = '300ms';
                LOCK TABLE {outbox} IN ACCESS EXCLUSIVE MODE;
                EXIT;
            EXCEPTION WHEN lock_not_available THEN
                IF attempt = 60 THEN
                    RAISE lock_not_available USING MESSAGE =
                        'a transaction has been using ' || {outbox text} || ' for a minute; let it end, and migrate again';
                END IF;
                PERFORM pg_sleep(0.7);
            END;
        END LOOP;
        PERFORM set_config('lock_timeout', usual, true);
    END;`

// exclusively runs a statement that needs the table to itself.
func exclusively(statement string) string {
	return "DO $body$ BEGIN\n" + lockSQL + "\nEND $body$;\n" + statement
}

const inFourDigitYearsSQL = "BETWEEN '0001-01-01 00:00:00.001+00' AND '9999-12-31 23:59:59.999+00'"

// faultyColumnSQL names the column of an unclaimed row that would keep it from being
// sent, send it out of turn, or hide it from an operator. It is null for a sound row.
const faultyColumnSQL = `(CASE
        WHEN created_at NOT ` + inFourDigitYearsSQL + ` THEN 'created_at'
        WHEN retry_at NOT ` + inFourDigitYearsSQL + ` THEN 'retry_at'
        WHEN least(started, finished, failed, replays) < 0 OR greatest(started, finished, failed, replays) > 1000000000
            OR started > finished AND NOT interrupted AND state NOT IN ('abandoned', 'published') THEN 'counter'
        WHEN frees_key AND state NOT IN ('abandoned', 'published') THEN 'frees_key'
        WHEN (CASE state
            WHEN 'new' THEN true
            WHEN 'ready' THEN deliver_after IS NULL OR deliver_after <= clock_timestamp()
            WHEN 'shelved' THEN deliver_after IS NULL OR deliver_after <= clock_timestamp()
            WHEN 'waiting' THEN coalesce(retry_at, deliver_after) ` + inFourDigitYearsSQL + `
            WHEN 'parked' THEN ordering_key <> '' AND deliver_after IS NULL
            WHEN 'abandoned' THEN reason IS NOT NULL AND retry_at IS NULL
            WHEN 'published' THEN published_at IS NOT NULL AND expires_at IS NOT NULL
        END) IS NOT TRUE THEN 'state'
    END)`
