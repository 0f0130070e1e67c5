-- One row for each relay, which it replaces every few seconds. This can be run again.
DO $body$
DECLARE
    model CONSTANT regclass := {outbox text}::regclass;
    owner CONSTANT regrole := (SELECT relowner FROM pg_class WHERE oid = model);
    made regclass := to_regclass({relays text});
    command text;
BEGIN
    IF made IS NULL THEN
        -- Only the ID is indexed, so a replacement stays on its page. No plan needs statistics.
        CREATE TABLE {relays} (
            id       text COLLATE "C" PRIMARY KEY,
            saved_at timestamptz NOT NULL,
            record   bytea NOT NULL
        ) WITH (vacuum_truncate = false, autovacuum_analyze_threshold = 1000000);
        ALTER TABLE {relays} ALTER record SET STATISTICS 0;
        made := {relays text}::regclass;
        EXECUTE format('ALTER TABLE %s OWNER TO %s', made, owner);
        -- Default privileges may be wider than what the outbox has been left with.
        FOR command IN
            SELECT DISTINCT format('REVOKE ALL ON %s FROM %s', made, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
            FROM pg_class, aclexplode(relacl) WHERE oid = made AND grantee <> relowner
        LOOP
            EXECUTE command;
        END LOOP;
    ELSIF (SELECT count(*) FROM pg_attribute WHERE attrelid = made AND attname IN ('id', 'saved_at', 'record')) < 3 THEN
        RAISE duplicate_table USING MESSAGE = made || ' exists but was not made by evtoutbox for its relays; rename it, and migrate again';
    ELSIF NOT (SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = made) THEN
        RETURN;
    END IF;

    -- A record can quote a destination's reply, so a role that policies confine must not read it.
    IF (SELECT relrowsecurity FROM pg_class WHERE oid = model) AND NOT (SELECT relrowsecurity FROM pg_class WHERE oid = made) THEN
        ALTER TABLE {relays} ENABLE ROW LEVEL SECURITY;
    END IF;
    -- Whoever can read all of a message can read the records, and whoever can claim can save one.
    FOR command IN
        SELECT format('GRANT %s ON %s TO %s', privilege, made, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END)
        FROM (
            SELECT grantee, unnest(privileges)
            FROM (VALUES (model, 'SELECT', '{SELECT}'::text[]), ({claims text}::regclass, 'INSERT', '{SELECT,INSERT,UPDATE,DELETE}')) AS rule (source, held, privileges)
            JOIN pg_class ON oid = source, aclexplode(coalesce(relacl, acldefault('r', relowner)))
            WHERE privilege_type = held
            EXCEPT
            SELECT grantee, privilege_type FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner))) WHERE oid = made
        ) AS lacking (grantee, privilege)
    LOOP
        EXECUTE command;
    END LOOP;
END
$body$;
