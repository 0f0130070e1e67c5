-- Copies come in batches from a few relays, so each batch can notify.
CREATE OR REPLACE FUNCTION {notify}() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
    PERFORM pg_notify('evtoutbox_' || TG_RELID, 'copies');
    RETURN NULL;
END
$body$;

CREATE TRIGGER evtoutbox_notify AFTER INSERT ON {outbox} FOR EACH STATEMENT EXECUTE FUNCTION {notify}();
