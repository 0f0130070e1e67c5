-- NOTIFY holds a cluster-wide lock until its commit is on disk, which would make
-- producers commit one at a time. So only one at a time notifies, at the last
-- moment, and a relay that it wakes looks again shortly for the others.
CREATE OR REPLACE FUNCTION {notify}() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock(1702261871, TG_RELID::integer) THEN
        PERFORM pg_notify('evtoutbox_' || TG_RELID, '');
    END IF;
    RETURN NULL;
END
$$;

CREATE CONSTRAINT TRIGGER evtoutbox_notify AFTER INSERT ON {outbox}
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.published_at IS NULL) EXECUTE FUNCTION {notify}();
