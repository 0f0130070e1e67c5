-- Stores one row as a message, or else as abandoned.
CREATE OR REPLACE FUNCTION "public"."evtoutbox_from_7c8d4f2f"(event record) RETURNS void LANGUAGE plpgsql
SET search_path = pg_catalog, pg_temp SET TimeZone = 'UTC' SET DateStyle = 'ISO' SET IntervalStyle = 'postgres'
SET extra_float_digits = 1 SET bytea_output = 'hex' AS $body$
#variable_conflict use_variable
DECLARE
    -- The outbox keeps text as its UTF-8 bytes, whatever the database's encoding.
    stored CONSTANT name := CASE WHEN starts_with(getdatabaseencoding(), 'EUC') THEN 'UTF8' ELSE getdatabaseencoding() END;
    utf8 CONSTANT name := CASE getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' ELSE 'UTF8' END;
    usual CONSTANT bytea := '0123456789abcdefghijklmnopqrstuvwxyz-._:/@#|+=ABCDEFGHIJKLMNOPQRSTUVWXYZ';
    fits CONSTANT text := E'^(?!20)([2-6].|7[^f]|c2[ab].|(c[3-9a-f]|d.|e0[ab].|e[1-9abcef][89ab].|ed[89].|(f0[9ab]|f[1-3][89ab]|f48).[89ab].)[89ab].)+(?<!20)\x24';
    id bytea; topic bytea; key bytea; payload bytea; value_1 bytea; value_2 bytea; value_3 bytea;
    turned_binary boolean;
    headers jsonb;
    fault text;
BEGIN
    BEGIN
        BEGIN
            SELECT CASE WHEN num_nulls(event."id") = 0 THEN convert_to(concat(event."id"), utf8) END,
                CASE WHEN num_nulls(event."aggregatetype") = 0 THEN convert_to(concat(event."aggregatetype"), utf8) END,
                CASE WHEN num_nulls(event."aggregateid") = 0 THEN convert_to(concat(event."aggregateid"), utf8) END,
                CASE WHEN num_nulls(event."payload") = 0 THEN convert_to(concat(event."payload"), utf8) END,
                CASE WHEN num_nulls(event."id") = 0 THEN convert_to(concat(event."id"), utf8) END,
                CASE WHEN num_nulls(event."aggregateid") = 0 THEN convert_to(concat(event."aggregateid"), utf8) END,
                CASE WHEN num_nulls(event."aggregatetype") = 0 THEN convert_to(concat(event."aggregatetype"), utf8) END,
                pg_typeof(event."id") = 'bytea'::regtype OR pg_typeof(event."aggregatetype") = 'bytea'::regtype OR pg_typeof(event."aggregateid") = 'bytea'::regtype OR pg_typeof(event."payload") = 'bytea'::regtype OR pg_typeof(event."id") = 'bytea'::regtype OR pg_typeof(event."aggregateid") = 'bytea'::regtype OR pg_typeof(event."aggregatetype") = 'bytea'::regtype
            INTO id, topic, key, payload, value_1, value_2, value_3, turned_binary;
        EXCEPTION WHEN datatype_mismatch THEN
            -- A column has changed its type since this session made its plan.
            EXECUTE E'SELECT CASE WHEN num_nulls(event."id") = 0 THEN convert_to(concat(event."id"), \x242) END,
                CASE WHEN num_nulls(event."aggregatetype") = 0 THEN convert_to(concat(event."aggregatetype"), \x242) END,
                CASE WHEN num_nulls(event."aggregateid") = 0 THEN convert_to(concat(event."aggregateid"), \x242) END,
                CASE WHEN num_nulls(event."payload") = 0 THEN convert_to(concat(event."payload"), \x242) END,
                CASE WHEN num_nulls(event."id") = 0 THEN convert_to(concat(event."id"), \x242) END,
                CASE WHEN num_nulls(event."aggregateid") = 0 THEN convert_to(concat(event."aggregateid"), \x242) END,
                CASE WHEN num_nulls(event."aggregatetype") = 0 THEN convert_to(concat(event."aggregatetype"), \x242) END,
                pg_typeof(event."id") = ''bytea''::regtype OR pg_typeof(event."aggregatetype") = ''bytea''::regtype OR pg_typeof(event."aggregateid") = ''bytea''::regtype OR pg_typeof(event."payload") = ''bytea''::regtype OR pg_typeof(event."id") = ''bytea''::regtype OR pg_typeof(event."aggregateid") = ''bytea''::regtype OR pg_typeof(event."aggregatetype") = ''bytea''::regtype FROM (SELECT (\x241).*) AS event'
            INTO id, topic, key, payload, value_1, value_2, value_3, turned_binary USING event, utf8;
        END;
        id := id;
        topic := convert_to('outbox.event.', utf8) || topic;
        id := CASE WHEN (CASE WHEN octet_length(id) BETWEEN 1 AND 255 THEN btrim(id, usual) = '' OR encode(id, 'hex') ~ fits ELSE false END) THEN id END;
        topic := CASE WHEN (CASE WHEN octet_length(topic) BETWEEN 1 AND 255 THEN btrim(topic, usual) = '' OR encode(topic, 'hex') ~ fits ELSE false END) THEN topic ELSE convert_to('debezium.unroutable', utf8) END;
        key := CASE WHEN (CASE WHEN octet_length(key) BETWEEN 1 AND 255 THEN btrim(key, usual) = '' OR encode(key, 'hex') ~ fits ELSE false END) THEN key ELSE convert_to('sha256-' || encode(sha256(key), 'hex'), utf8) END;
        headers := jsonb_build_object('Debezium-Settings', '1.eyJjIjpbeyJvIjp0cnVlfSx7Im8iOnRydWV9LHsibyI6dHJ1ZX0seyJvIjp0cnVlfV0sImkiOjEsImsiOjIsInIiOjMsInQiOiJvdXRib3guZXZlbnQuJHsxfSIsImxuIjoic2hvcCIsInBsIjoicG9zdGdyZXNxbCJ9', 'Debezium-Columns', CASE WHEN payload IS NULL THEN '-' ELSE '+' END
            || ',' || coalesce(replace(encode(value_1, 'base64'), chr(10), ''), '-')
            || ',' || coalesce(replace(encode(value_2, 'base64'), chr(10), ''), '-')
            || ',' || coalesce(replace(encode(value_3, 'base64'), chr(10), ''), '-'));
        payload := coalesce(payload, '');
        fault := CASE
            WHEN octet_length(headers ->> 'Debezium-Columns') > 32768 - 199 THEN 'its headers are over 32768 bytes'
            WHEN octet_length(payload) + octet_length(headers ->> 'Debezium-Columns') + 199
                + octet_length(topic) + coalesce(octet_length(id), 36) + coalesce(octet_length(key), 0) > 8388608 THEN 'it is over 8388608 bytes'
        END;
        IF turned_binary THEN
            fault := 'a column has become bytea; run evtoutbox adopt again';
        END IF;
        IF fault IS NULL AND id IS NOT NULL THEN
            BEGIN
                INSERT INTO "public"."evtoutbox" (id, topic, ordering_key, payload, headers, state)
                VALUES (convert_from(id, stored), convert_from(topic, stored), convert_from(key, stored), payload, headers, 'ready');
                RETURN;
            EXCEPTION WHEN unique_violation THEN
                NULL;
            END;
        END IF;
        IF fault IS NULL THEN
            INSERT INTO "public"."evtoutbox" (topic, ordering_key, payload, headers, state)
            VALUES (convert_from(topic, stored), convert_from(key, stored), payload, headers, 'ready');
            RETURN;
        END IF;
    -- Any other error is not the row's fault, and its writer must try again.
    EXCEPTION WHEN data_exception OR integrity_constraint_violation OR program_limit_exceeded OR syntax_error_or_access_rule_violation THEN
        fault := left(SQLERRM, 500);
    END;
    fault := 'a row of ' || '"public"."outbox"' || ' could not be forwarded, and is the payload as JSON: ' || fault;
    INSERT INTO "public"."evtoutbox" (topic, ordering_key, payload, headers, state, reason, last_error)
    VALUES (CASE WHEN (CASE WHEN octet_length(topic) BETWEEN 1 AND 255 THEN btrim(topic, usual) = '' OR encode(topic, 'hex') ~ fits ELSE false END) THEN convert_from(topic, stored) ELSE 'adopt.refused' END,
            CASE WHEN (CASE WHEN octet_length(key) BETWEEN 1 AND 255 THEN btrim(key, usual) = '' OR encode(key, 'hex') ~ fits ELSE false END) THEN convert_from(key, stored) END,
            convert_to(row_to_json(event)::text, stored), jsonb_build_object('Outbox-Refused', fault), 'abandoned', 'invalid', fault);
END
$body$;

-- It has its owner's rights, so writers need none on the outbox.
CREATE OR REPLACE FUNCTION "public"."evtoutbox_from_7c8d4f2f"() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET row_security = off AS $body$
BEGIN
    PERFORM "public"."evtoutbox_from_7c8d4f2f"(NEW);
    RETURN NULL;
END
$body$;

ALTER FUNCTION "public"."evtoutbox_from_7c8d4f2f"(record) OWNER TO postgres;
ALTER FUNCTION "public"."evtoutbox_from_7c8d4f2f"() OWNER TO postgres;
REVOKE ALL ON FUNCTION "public"."evtoutbox_from_7c8d4f2f"() FROM PUBLIC;
DO $body$
DECLARE
    command text;
BEGIN
    FOR command IN
        SELECT format('REVOKE ALL ON FUNCTION %s FROM %s', oid::regprocedure, grantee::regrole)
        FROM pg_proc, aclexplode(proacl) WHERE oid = '"public"."evtoutbox_from_7c8d4f2f"()'::regprocedure AND grantee <> proowner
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

-- Refuses the claims of a release that would send the rows unconverted.
CREATE OR REPLACE FUNCTION "public"."evtoutbox_adopted"() RETURNS trigger LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $body$
BEGIN
    IF EXISTS (SELECT FROM pg_proc JOIN pg_class ON relnamespace = pronamespace AND starts_with(proname, relname || '_from_')
               WHERE pg_class.oid = '"public"."evtoutbox"'::regclass AND strpos(prosrc, 'Debezium-Settings') > 0)
        OR EXISTS (SELECT FROM "public"."evtoutbox" WHERE id = ANY (NEW.ids) AND headers ? 'Debezium-Settings')
    THEN
        RAISE SQLSTATE 'OB002' USING MESSAGE = 'this outbox has adopted a table of Debezium, whose rows this relay cannot convert; upgrade it';
    END IF;
    RETURN NEW;
END
$body$;
ALTER FUNCTION "public"."evtoutbox_adopted"() OWNER TO postgres;

DO $body$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '"public"."evtoutbox_claims"'::regclass AND tgname = 'evtoutbox_adopted' AND tgenabled <> 'D') THEN
        -- The first lock holds no writer up, and ends any autovacuum that is in the way.
        LOCK TABLE "public"."evtoutbox_claims" IN SHARE UPDATE EXCLUSIVE MODE;
        DECLARE
            usual CONSTANT text := current_setting('lock_timeout');
        BEGIN
            FOR attempt IN 1..60 LOOP
                BEGIN
                    SET LOCAL lock_timeout = '300ms';
                    LOCK TABLE "public"."evtoutbox_claims" IN SHARE ROW EXCLUSIVE MODE;
                    EXIT;
                EXCEPTION WHEN lock_not_available THEN
                    IF attempt = 60 THEN
                        RAISE lock_not_available USING MESSAGE = 'a transaction has been using ' || '"public"."evtoutbox_claims"' || ' for a minute; let it end, and try again';
                    END IF;
                    PERFORM pg_sleep(0.7);
                END;
            END LOOP;
            PERFORM set_config('lock_timeout', usual, true);
        END;
        CREATE OR REPLACE TRIGGER evtoutbox_adopted BEFORE INSERT ON "public"."evtoutbox_claims" FOR EACH ROW
        WHEN (cardinality(NEW.ids) > 0 AND current_setting('evtoutbox.converts', true) IS DISTINCT FROM 'on') EXECUTE FUNCTION "public"."evtoutbox_adopted"();
    END IF;
END
$body$;

DO $body$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '"public"."outbox"'::regclass AND tgname = 'evtoutbox_forward' AND tgenabled <> 'D') THEN
        -- The first lock holds no writer up, and ends any autovacuum that is in the way.
        LOCK TABLE "public"."outbox" IN SHARE UPDATE EXCLUSIVE MODE;
        DECLARE
            usual CONSTANT text := current_setting('lock_timeout');
        BEGIN
            FOR attempt IN 1..60 LOOP
                BEGIN
                    SET LOCAL lock_timeout = '300ms';
                    LOCK TABLE "public"."outbox" IN SHARE ROW EXCLUSIVE MODE;
                    EXIT;
                EXCEPTION WHEN lock_not_available THEN
                    IF attempt = 60 THEN
                        RAISE lock_not_available USING MESSAGE = 'a transaction has been using ' || '"public"."outbox"' || ' for a minute; let it end, and try again';
                    END IF;
                    PERFORM pg_sleep(0.7);
                END;
            END LOOP;
            PERFORM set_config('lock_timeout', usual, true);
        END;
        IF EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '"public"."outbox"'::regclass AND tgname = 'evtoutbox_forward') THEN
            ALTER TABLE "public"."outbox" ENABLE TRIGGER evtoutbox_forward;
        ELSE
            CREATE CONSTRAINT TRIGGER evtoutbox_forward AFTER INSERT ON "public"."outbox"
            DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION "public"."evtoutbox_from_7c8d4f2f"();
        END IF;
    END IF;
END
$body$;
