-- Gives a queue its outbox's owner and grants. Relays insert into it, in place of producers.
DO $body$
DECLARE
    queue_oid CONSTANT regclass := {outbox text}::regclass;
    pair record;
    command text;
BEGIN
    FOR pair IN
        SELECT model, made, theirs.relowner::regrole AS owner, theirs.relowner <> ours.relowner AS owner_differs,
               theirs.relrowsecurity AND NOT ours.relrowsecurity AS lacks_row_security
        FROM (VALUES ({home text}::regclass, queue_oid), ({home claims text}, {claims text}), ({home paused text}, {paused text}),
                     ({home format text}, {format text}), ({home copied text}, {copied text})) AS tables (model, made)
        JOIN pg_class AS theirs ON theirs.oid = model
        JOIN pg_class AS ours ON ours.oid = made
    LOOP
        IF pair.owner_differs THEN
            EXECUTE format('ALTER TABLE %s OWNER TO %s', pair.made, pair.owner);
        END IF;
        -- A role whose grant is confined by a policy must not see every copy.
        IF pair.lacks_row_security THEN
            EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', pair.made);
        END IF;
        FOR command IN
            SELECT format('GRANT %s%s ON %s TO %s%s', privilege_type, of_column, target,
                          CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END, CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
            FROM (
                SELECT relacl, '' FROM pg_class WHERE oid = pair.model
                UNION ALL
                SELECT attacl, format(' (%I)', attname) FROM pg_attribute
                WHERE attrelid = pair.model AND attname IN (SELECT attname FROM pg_attribute WHERE attrelid = pair.made)
            ) AS given (acl, of_column), aclexplode(acl), LATERAL (
                SELECT pair.made WHERE pair.made <> queue_oid OR privilege_type <> 'INSERT'
                UNION ALL
                SELECT queue_oid WHERE pair.made = {claims text}::regclass AND privilege_type = 'INSERT' AND of_column = ''
            ) AS targets (target)
        LOOP
            EXECUTE command;
        END LOOP;
    END LOOP;
    FOR command IN
        SELECT format('ALTER FUNCTION %s OWNER TO %s', pg_proc.oid::regprocedure, relowner::regrole)
        FROM pg_class, unnest('{_admit,_durable,_encode,_guard,_notify,_utf8}'::text[]) AS suffix, pg_proc
        WHERE pg_class.oid = queue_oid AND proname = (relname || suffix)::name AND pronamespace = relnamespace AND proowner <> relowner
    LOOP
        EXECUTE command;
    END LOOP;
END
$body$;
