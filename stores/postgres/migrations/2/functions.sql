-- Has a row from when messages are copied in with their own numbers until
-- `evtoutbox migrate` has put them in order. Nothing is claimed meanwhile.
CREATE TABLE IF NOT EXISTS {copied} (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    copies   bigint NOT NULL DEFAULT 1
);

-- Its value means nothing. Setting it is the cheapest write that takes no lock.
CREATE SEQUENCE IF NOT EXISTS {commit barrier} OWNED BY {copied}.copies;

-- Each retry or replay draws a number, by which relays know that old messages may be back in line.
CREATE SEQUENCE IF NOT EXISTS {repairs} OWNED BY {copied}.copies;

-- A commit waits for the disk and the standby only if its transaction wrote something.
-- An insert that meets a duplicate writes nothing, and would vouch for a first copy
-- that a failover can still undo.
CREATE OR REPLACE FUNCTION {durable}() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    PERFORM setval(to_regclass(format('%I.%I', TG_TABLE_SCHEMA, TG_TABLE_NAME || '_commit_barrier')), 1);
    RETURN NEW;
END
$body$;

-- Gives a null ID or priority its default. Notes a row that was copied in, as by COPY or
-- logical replication, and refuses any other that sets the store's columns so that it would
-- be lost or stuck. It has only its caller's rights, since anyone can attach it to a table
-- whose types run their code.
CREATE OR REPLACE FUNCTION {admit}() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
DECLARE
    noted CONSTANT text := 'evtoutbox.copying_' || TG_RELID;
    numbered_here boolean := true;
    fault text;
BEGIN
    NEW.priority := coalesce(NEW.priority, 0);
    NEW.id := coalesce(NEW.id, (lpad(to_hex((extract(epoch FROM clock_timestamp()) * 1000)::bigint), 12, '0')
                                || '7' || right(replace(gen_random_uuid()::text, '-', ''), 19))::uuid::text);
    IF current_setting(noted, true) = 'on' THEN
        RETURN NEW;
    END IF;
    IF NEW.created_at NOT BETWEEN statement_timestamp() AND clock_timestamp() THEN
        BEGIN
            numbered_here := NEW.seq = currval(pg_get_serial_sequence(TG_RELID::regclass::text, 'seq'));
        EXCEPTION
            WHEN object_not_in_prerequisite_state THEN numbered_here := false;
            -- A restore without privileges must not fail a producer that gives its own time.
            WHEN insufficient_privilege THEN NULL;
        END;
    END IF;
    IF NOT numbered_here THEN
        EXECUTE format('INSERT INTO %I.%I AS note DEFAULT VALUES ON CONFLICT (only_row) DO UPDATE SET copies = note.copies + 1',
                       TG_TABLE_SCHEMA, TG_TABLE_NAME || '_copied');
        PERFORM set_config(noted, 'on', true);
        RETURN NEW;
    END IF;

    SELECT CASE WHEN claim IS NOT NULL THEN 'claim' ELSE {faulty column} END INTO fault FROM (SELECT NEW.*) AS message;
    IF fault IS NOT NULL THEN
        RAISE check_violation USING MESSAGE = 'invalid message: ' || fault || ' belongs to the store; leave it out of the insert',
            SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME, COLUMN = fault;
    END IF;
    RETURN NEW;
END
$body$;

-- In a database that is not UTF-8, text is stored as its UTF-8 bytes all the same,
-- which is how drivers that name no encoding send it. This undoes the conversion
-- that other drivers get.
CREATE OR REPLACE FUNCTION {utf8}(value text) RETURNS text
LANGUAGE plpgsql STABLE STRICT SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    PERFORM convert(convert_to(value, {encoding}), 'UTF8', 'UTF8');
    RETURN value;
EXCEPTION WHEN character_not_in_repertoire THEN
    RETURN convert_from(convert_to(value, 'UTF8'), {encoding});
END
$body$;

CREATE OR REPLACE FUNCTION {encode}() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
    IF concat(NEW.id, NEW.topic, NEW.ordering_key, NEW.headers) ~ '[^ -~]' THEN
        EXECUTE format('SELECT %1$I.%2$I($1), %1$I.%2$I($2), %1$I.%2$I($3), %1$I.%2$I($4::text)::jsonb', TG_TABLE_SCHEMA, TG_TABLE_NAME || '_utf8')
        INTO NEW.id, NEW.topic, NEW.ordering_key, NEW.headers USING NEW.id, NEW.topic, NEW.ordering_key, NEW.headers;
    END IF;
    RETURN NEW;
END
$body$;

-- Its patterns have backslashes.
ALTER FUNCTION {guard}() SET standard_conforming_strings = on;
