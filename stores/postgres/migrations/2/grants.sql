DO $body$
DECLARE
    owner CONSTANT text := (SELECT relowner::regrole::text FROM pg_class WHERE oid = {outbox text}::regclass);
    made regprocedure;
    domain regtype;
BEGIN
    -- Whoever runs this, what it made belongs with the table.
    EXECUTE format('ALTER TABLE %s OWNER TO %s', {copied text}, owner);
    FOR made IN SELECT oid FROM pg_proc WHERE pronamespace = (SELECT relnamespace FROM pg_class WHERE oid = {outbox text}::regclass)
        AND proname IN (SELECT relname || suffix FROM pg_class, unnest('{_admit,_cancel,_durable,_encode,_enqueue,_purge,_subscribed,_utf8}'::text[]) AS suffix
                        WHERE pg_class.oid = {outbox text}::regclass)
    LOOP
        EXECUTE format('ALTER FUNCTION %s OWNER TO %s', made, owner);
    END LOOP;
    FOR domain IN SELECT pg_type.oid FROM pg_type, pg_class, unnest('{_as_text,_as_bytea,_as_json,_as_jsonb}'::text[]) AS suffix
        WHERE pg_class.oid = {outbox text}::regclass AND typnamespace = relnamespace AND typname = relname || suffix AND typtype = 'd'
    LOOP
        EXECUTE format('ALTER DOMAIN %s OWNER TO %s', domain, owner);
    END LOOP;
    -- Relays keep working with the grants that they have. These show only how many messages and repairs there have been.
    GRANT SELECT ON {copied} TO PUBLIC;
    EXECUTE format('GRANT SELECT ON SEQUENCE %s TO PUBLIC', pg_get_serial_sequence({outbox text}, 'seq'));
    GRANT USAGE ON SEQUENCE {repairs} TO PUBLIC;
    -- Inserts keep working if the tables are given to another owner, and the functions are not.
    GRANT UPDATE ON SEQUENCE {commit barrier} TO PUBLIC;
END
$body$;
