-- An inbox that only records IDs as seen has no relay to purge it, so some of those
-- inserts do. A purge that fails is left to a later one.
CREATE OR REPLACE FUNCTION {purge}() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $body$
BEGIN
    EXECUTE format('DELETE FROM %1$s WHERE id = ANY (ARRAY(
        SELECT id FROM %1$s WHERE expires_at <= now() AND state = ''published'' ORDER BY expires_at LIMIT %2$s FOR UPDATE SKIP LOCKED))',
        TG_RELID::regclass, CASE current_setting('transaction_isolation') WHEN 'serializable' THEN 1024 ELSE 64 END);
    RETURN NULL;
EXCEPTION WHEN insufficient_privilege OR serialization_failure THEN
    RETURN NULL;
END
$body$;
