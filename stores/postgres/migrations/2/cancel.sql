-- Deletes a scheduled message that is not yet due and was never attempted, and returns
-- cancelled, too_late or not_found. It lends its caller just that right. Every function
-- and operator here has an exact match in pg_catalog, so nothing can stand in for one.
CREATE OR REPLACE FUNCTION {cancel}(id text) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path FROM CURRENT SET row_security = off SET enable_seqscan = off AS $body$
#variable_conflict use_variable
DECLARE
    stored_id text := id;
    in_time boolean;
BEGIN
    -- Another role's table could have a trigger, which would run with the lent rights.
    IF (SELECT pg_get_userbyid(relowner) <> current_user FROM pg_class WHERE oid = {bare outbox text}::regclass::oid) THEN
        RAISE insufficient_privilege USING MESSAGE = 'the cancel function and its outbox have different owners; run ALTER FUNCTION with OWNER TO';
    END IF;
    IF getdatabaseencoding() <> 'UTF8' THEN
        stored_id := {bare utf8}(id);
    END IF;
    -- Another transaction may reschedule the message between the two statements.
    FOR round IN 1..100 LOOP
        SELECT {may be cancelled} INTO in_time FROM {bare outbox} AS stored WHERE stored.id = stored_id COLLATE "C";
        IF NOT FOUND THEN
            RETURN 'not_found';
        ELSIF in_time IS NOT TRUE THEN
            RETURN 'too_late';
        END IF;
        BEGIN
            DELETE FROM {bare outbox} AS stored WHERE stored.id = stored_id COLLATE "C" AND {may be cancelled};
            IF FOUND THEN
                RETURN 'cancelled';
            END IF;
            -- A delete that loses to a claim still locks the row, and the ack of that
            -- whole batch would wait for the caller. Only a rollback lets go.
            RAISE no_data_found;
        EXCEPTION WHEN no_data_found THEN NULL;
        END;
    END LOOP;
    RAISE serialization_failure USING MESSAGE = 'the message kept changing while it was being cancelled; try again';
END
$body$;

-- It goes to the roles that can enqueue now, unless row-level security confines them.
-- Default privileges count for nothing, since they are often wider for functions.
DO $body$
DECLARE
    made CONSTANT regprocedure := ({cancel text} || '(text)')::regprocedure;
    command text;
BEGIN
    REVOKE ALL ON FUNCTION {cancel}(text) FROM PUBLIC;
    FOR command IN
        SELECT format('REVOKE ALL ON FUNCTION %s FROM %s', made, grantee::regrole)
        FROM pg_proc, aclexplode(proacl) WHERE oid = made AND grantee <> proowner
    LOOP
        EXECUTE command;
    END LOOP;
    FOR command IN
        SELECT format('GRANT EXECUTE ON FUNCTION %s TO %s', made, grantee::regrole)
        FROM pg_class, LATERAL (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = oid) AS given (acl), aclexplode(acl)
        WHERE oid = {outbox text}::regclass AND privilege_type = 'INSERT' AND grantee NOT IN (0, relowner) AND NOT relrowsecurity
    LOOP
        EXECUTE command;
    END LOOP;
END
$body$;
