-- Stores one row as a message, or else as abandoned.
CREATE OR REPLACE FUNCTION "public"."evtoutbox_from_bb941f4d"(event record) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres'
SET extra_float_digits = 1 SET bytea_output = 'hex' AS $body$
#variable_conflict use_variable
DECLARE
    -- The outbox keeps text as its UTF-8 bytes, whatever the database's encoding.
    stored CONSTANT name := CASE WHEN starts_with(getdatabaseencoding(), 'EUC') THEN 'UTF8' ELSE getdatabaseencoding() END;
    utf8 CONSTANT name := CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END;
    usual CONSTANT bytea := '0123456789abcdefghijklmnopqrstuvwxyz-._:/@#|+=ABCDEFGHIJKLMNOPQRSTUVWXYZ';
    fits CONSTANT text := E'^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)\x24';
    id bytea; topic bytea; key bytea; payload bytea; value_1 bytea;
    turned_binary boolean;
    headers jsonb;
    fault text;
BEGIN
    BEGIN
        BEGIN
            SELECT convert_to(event."id"::text, utf8),
                convert_to(event."type"::text, utf8),
                convert_to(event."aggregate_id"::text, utf8),
                CASE WHEN num_nulls(event."body") = 0 THEN convert_to(concat(event."body"), utf8) END,
                NULL::bytea,
                pg_typeof(event."id") = 'bytea'::regtype OR pg_typeof(event."type") = 'bytea'::regtype OR pg_typeof(event."aggregate_id") = 'bytea'::regtype OR pg_typeof(event."body") = 'bytea'::regtype
            INTO id, topic, key, payload, value_1, turned_binary;
        EXCEPTION WHEN datatype_mismatch THEN
            -- A column has changed its type since this session made its plan.
            EXECUTE E'SELECT convert_to(event."id"::text, \x242),
                convert_to(event."type"::text, \x242),
                convert_to(event."aggregate_id"::text, \x242),
                CASE WHEN num_nulls(event."body") = 0 THEN convert_to(concat(event."body"), \x242) END,
                NULL::bytea,
                pg_typeof(event."id") = ''bytea''::regtype OR pg_typeof(event."type") = ''bytea''::regtype OR pg_typeof(event."aggregate_id") = ''bytea''::regtype OR pg_typeof(event."body") = ''bytea''::regtype FROM (SELECT (\x241).*) AS event'
            INTO id, topic, key, payload, value_1, turned_binary USING event, utf8;
        END;
        id := convert_to('events-', utf8) || id;
        topic := topic;
        fault := CASE
            WHEN id IS NOT NULL AND NOT (CASE WHEN octet_length(id) BETWEEN 1 AND 255 THEN btrim(id, usual) = '' OR encode(id, 'hex') ~ fits ELSE false END) THEN 'its ID ' || 'must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'
            WHEN topic IS NULL THEN 'its topic is NULL'
            WHEN NOT (CASE WHEN octet_length(topic) BETWEEN 1 AND 255 THEN btrim(topic, usual) = '' OR encode(topic, 'hex') ~ fits ELSE false END) THEN 'its topic ' || 'must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'
            WHEN key <> '' AND NOT (CASE WHEN octet_length(key) BETWEEN 1 AND 255 THEN btrim(key, usual) = '' OR encode(key, 'hex') ~ fits ELSE false END) THEN 'its key ' || 'must be 1 to 255 bytes of UTF-8, with no control characters and no space at either end'
            WHEN payload IS NULL THEN 'its payload is NULL'
        END;
        headers := convert_from(nullif(value_1, ''), stored)::jsonb;
        IF turned_binary THEN
            fault := 'a column has become bytea; run evtoutbox adopt again';
        END IF;
        IF fault IS NULL AND id IS NOT NULL THEN
            BEGIN
                INSERT INTO "public"."evtoutbox" (id, topic, ordering_key, payload, headers, state)
                VALUES (convert_from(id, stored), convert_from(topic, stored), convert_from(key, stored), payload, headers, 'new');
                RETURN;
            EXCEPTION WHEN unique_violation THEN
                fault := 'its ID is that of another message in the outbox';
            END;
        END IF;
        IF fault IS NULL THEN
            INSERT INTO "public"."evtoutbox" (topic, ordering_key, payload, headers, state)
            VALUES (convert_from(topic, stored), convert_from(key, stored), payload, headers, 'new');
            RETURN;
        END IF;
    -- Any other error is not the row's fault, and its writer must try again.
    EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded OR syntax_error_or_access_rule_violation THEN
        fault := left(SQLERRM, 500);
    END;
    fault := 'a row of ' || '"public"."events"' || ' could not be forwarded, and is the payload as JSON: ' || fault;
    INSERT INTO "public"."evtoutbox" (topic, ordering_key, payload, headers, state, reason, last_error)
    VALUES (CASE WHEN (CASE WHEN octet_length(topic) BETWEEN 1 AND 255 THEN btrim(topic, usual) = '' OR encode(topic, 'hex') ~ fits ELSE false END) THEN convert_from(topic, stored) ELSE 'adopt.refused' END,
            CASE WHEN (CASE WHEN octet_length(key) BETWEEN 1 AND 255 THEN btrim(key, usual) = '' OR encode(key, 'hex') ~ fits ELSE false END) THEN convert_from(key, stored) END,
            convert_to(row_to_json(event)::text, stored), jsonb_build_object('Outbox-Refused', fault), 'abandoned', 'invalid', fault);
END
$body$;

-- It has its owner's rights, so writers need none on the outbox.
CREATE OR REPLACE FUNCTION "public"."evtoutbox_from_bb941f4d"() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET row_security = off AS $body$
BEGIN
    BEGIN
        IF NOT (NEW."sent_at" IS NULL) THEN
            RETURN NULL;
        END IF;
    EXCEPTION WHEN syntax_error_or_access_rule_violation THEN NULL; -- The column has changed.
    END;
    PERFORM "public"."evtoutbox_from_bb941f4d"(NEW);
    BEGIN
        UPDATE "public"."events" AS source SET "sent_at" = now() WHERE source.tableoid = TG_RELID AND source.ctid = NEW.ctid;
        IF NOT FOUND THEN -- The writer has changed it since.
            UPDATE "public"."events" AS source SET "sent_at" = now() WHERE source."id" = NEW."id";
        END IF;
    EXCEPTION WHEN OTHERS THEN
        RAISE WARNING 'evtoutbox forwarded a row, but could not mark it as sent: %', SQLERRM;
    END;
    RETURN NULL;
END
$body$;

ALTER FUNCTION "public"."evtoutbox_from_bb941f4d"(record) OWNER TO postgres;
ALTER FUNCTION "public"."evtoutbox_from_bb941f4d"() OWNER TO postgres;
REVOKE ALL ON FUNCTION "public"."evtoutbox_from_bb941f4d"() FROM PUBLIC;
DO $body$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('REVOKE ALL ON FUNCTION %s FROM %s', oid::regprocedure, grantee::regrole)
        FROM pg_proc, aclexplode(proacl) WHERE oid = '"public"."evtoutbox_from_bb941f4d"()'::regprocedure AND grantee <> proowner
    LOOP
        EXECUTE command;
    END LOOP;
END
$body$;

-- A transaction that has notified cannot be prepared, and these writers never notified before.
CREATE OR REPLACE FUNCTION "public"."evtoutbox_notify"() RETURNS trigger LANGUAGE plpgsql AS $body$
BEGIN
    IF current_setting('max_prepared_transactions') <> '0' THEN
        -- The statement may be long, so it is read once in a transaction. An implicit commit may have none.
        IF coalesce(nullif(current_setting('evtoutbox.prepares', true), ''),
                    set_config('evtoutbox.prepares', (right(current_query(), 500) ~* 'prepare[[:space:]]+transaction' IS TRUE)::text, true)) = 'true' THEN
            RETURN NULL;
        END IF;
    END IF;
    IF pg_try_advisory_xact_lock(1702261871, TG_RELID::integer) THEN
        PERFORM pg_notify('evtoutbox_' || TG_RELID, '');
    END IF;
    RETURN NULL;
END
$body$;

DO $body$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '"public"."events"'::regclass AND tgname = 'evtoutbox_forward' AND tgenabled <> 'D') THEN
        -- The first lock holds no writer up, and ends any autovacuum that is in the way.
        LOCK TABLE "public"."events" IN SHARE UPDATE EXCLUSIVE MODE;
        DECLARE
            usual CONSTANT text := current_setting('lock_timeout');
        BEGIN
            FOR attempt IN 1..60 LOOP
                BEGIN
                    SET LOCAL lock_timeout = '300ms';
                    LOCK TABLE "public"."events" IN SHARE ROW EXCLUSIVE MODE;
                    EXIT;
                EXCEPTION WHEN lock_not_available THEN
                    IF attempt = 60 THEN
                        RAISE lock_not_available USING MESSAGE = 'a transaction has been using ' || '"public"."events"' || ' for a minute; let it end, and try again';
                    END IF;
                    PERFORM pg_sleep(0.7);
                END;
            END LOOP;
            PERFORM set_config('lock_timeout', usual, true);
        END;
        DECLARE
            evtoutbox_row record;
            evtoutbox_copied integer := 0;
        BEGIN
            IF current_setting('transaction_isolation') <> 'read committed' THEN
                RAISE 'run this at READ COMMITTED, or it would miss the rows that were committed while it waited';
            END IF;
            SET LOCAL row_security = off;
            FOR evtoutbox_row IN
                SELECT source.*::"public"."events" AS event, source.tableoid AS home, source.ctid AS address FROM "public"."events" AS source
                WHERE source."sent_at" IS NULL ORDER BY source."id", source.ctid LIMIT ALL FOR UPDATE
            LOOP
                PERFORM "public"."evtoutbox_from_bb941f4d"(evtoutbox_row.event);
                UPDATE "public"."events" AS source SET "sent_at" = now() WHERE source.tableoid = evtoutbox_row.home AND source.ctid = evtoutbox_row.address;
                IF NOT FOUND THEN
                    RAISE 'a trigger or rule of the table kept a row from being marked as sent';
                END IF;
                evtoutbox_copied := evtoutbox_copied + 1;
            END LOOP;
            PERFORM set_config('evtoutbox.copied', evtoutbox_copied::text, true);
        END;
        IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '"public"."events"'::regclass AND tgname = 'evtoutbox_forward') THEN
            ALTER TABLE "public"."events" ENABLE TRIGGER evtoutbox_forward;
        ELSE
            CREATE CONSTRAINT TRIGGER evtoutbox_forward AFTER INSERT ON "public"."events"
            DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION "public"."evtoutbox_from_bb941f4d"();
        END IF;
    END IF;
END
$body$;
