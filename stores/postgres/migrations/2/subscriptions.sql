CREATE TABLE IF NOT EXISTS {subscriptions} (
    name  text COLLATE "C" PRIMARY KEY,
    topic text COLLATE "C" NOT NULL
);

-- Refuses a claim that would deliver messages in place of copying them. Its trigger
-- comes with the first subscription.
CREATE OR REPLACE FUNCTION {subscribed}() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    any_stored boolean;
BEGIN
    EXECUTE format('SELECT EXISTS (SELECT FROM %I.%I)', TG_TABLE_SCHEMA, regexp_replace(TG_TABLE_NAME, 'claims$', 'subscriptions')) INTO any_stored;
    IF any_stored THEN
        RAISE SQLSTATE 'OB001' USING MESSAGE = 'this outbox has subscriptions, and this relay has none; upgrade it, and give it those that `evtoutbox status` lists';
    END IF;
    RETURN NEW;
END
$body$;

DO $body$
DECLARE
    owner CONSTANT text := (SELECT relowner::regrole::text FROM pg_class WHERE oid = {outbox text}::regclass);
BEGIN
    EXECUTE format('ALTER TABLE %s OWNER TO %s', {subscriptions text}, owner);
    -- Relays and operators keep working with the grants that they have.
    GRANT SELECT ON {subscriptions} TO PUBLIC;
END
$body$;
