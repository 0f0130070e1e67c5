-- An inbox that only records IDs as seen has no relay to purge it, so some of those
-- inserts do. Tidying up must never fail the consumer's transaction.
CREATE OR REPLACE FUNCTION {purge}() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $body$
BEGIN
    EXECUTE format('DELETE FROM %1$s WHERE id = ANY (ARRAY(
        SELECT id FROM %1$s WHERE expires_at <= now() AND state = ''published'' ORDER BY expires_at LIMIT 64 FOR UPDATE SKIP LOCKED))',
        TG_RELID::regclass);
    RETURN NULL;
EXCEPTION WHEN insufficient_privilege OR serialization_failure THEN
    RETURN NULL;
END
$body$;
