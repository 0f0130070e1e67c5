-- The rest holds producers up, so it comes last and is quick.
DO $body$
BEGIN
    {lock the table}

    -- The part of started - finished that a later attempt has cleared of suspicion.
    ALTER TABLE {outbox} ADD COLUMN cleared integer NOT NULL DEFAULT 0;

    CREATE TRIGGER evtoutbox_admit BEFORE INSERT ON {outbox} FOR EACH ROW
    WHEN ((NEW.state <> 'new' AND (NEW.state <> 'ready' OR NEW.deliver_after IS NOT NULL)
          OR NEW.created_at NOT BETWEEN statement_timestamp() AND clock_timestamp()
          OR num_nonnulls(NEW.claim, NEW.retry_at) > 0 OR NEW.frees_key OR NEW.id IS NULL OR NEW.priority IS NULL
          OR NEW.started | NEW.finished | NEW.failed | NEW.replays <> 0){and is no copy})
    EXECUTE FUNCTION {admit}();
    -- Logical replication fires no other kind.
    ALTER TABLE {outbox} ENABLE ALWAYS TRIGGER evtoutbox_admit;

    CREATE TRIGGER evtoutbox_durable BEFORE INSERT ON {outbox} FOR EACH ROW
    WHEN (pg_current_xact_id_if_assigned() IS NULL) EXECUTE FUNCTION {durable}();

    IF getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII') THEN
        CREATE TRIGGER evtoutbox_encode BEFORE INSERT ON {outbox} FOR EACH ROW EXECUTE FUNCTION {encode}();
    END IF;

    IF '{kind}' = 'inbox' THEN
        -- Under SERIALIZABLE two purges that overlap can fail a commit, so there they are rarer and larger.
        CREATE TRIGGER evtoutbox_purge AFTER INSERT ON {outbox} FOR EACH ROW
        WHEN (NEW.state = 'published' AND NEW.created_at >= statement_timestamp()
              AND random() * CASE current_setting('transaction_isolation') WHEN 'serializable' THEN 256 ELSE 16 END < 1)
        EXECUTE FUNCTION {purge}();
    END IF;

    UPDATE {format} SET version = 2;
END
$body$;
