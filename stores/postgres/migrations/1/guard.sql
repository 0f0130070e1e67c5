-- Refuses a bad message inside its producer's transaction. CHECK constraints
-- would run again on every claim, and could not say what is wrong.
CREATE OR REPLACE FUNCTION {guard}() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    -- Short printable ASCII, the usual case, needs no closer look.
    plain CONSTANT boolean := NEW.id <> '' AND NEW.topic <> ''
        AND octet_length(NEW.id || NEW.topic || coalesce(NEW.ordering_key, '')) <= 255
        AND NEW.id || NEW.topic || coalesce(NEW.ordering_key, '') !~ '[^!-~]';
BEGIN
    IF plain AND NEW.headers IS NULL AND NEW.deliver_after IS NULL AND octet_length(NEW.payload) <= 8388608 - 255 THEN
        RETURN NEW;
    END IF;
    DECLARE
        bad_text CONSTANT text := '[\x01-\x1f\x7f]|^ | $';
        -- These are control characters only where they are not parts of others.
        bad_multibyte_text CONSTANT text := '[\x80-\x9f]';
        size bigint := octet_length(NEW.id) + octet_length(NEW.topic) + coalesce(octet_length(NEW.ordering_key), 0);
        field text;
        fault text;
    BEGIN
        IF NOT plain THEN
            SELECT name, why INTO field, fault
            FROM (VALUES ('id', NEW.id), ('topic', NEW.topic), ('ordering_key', nullif(NEW.ordering_key, ''))) AS given (name, value),
            LATERAL (SELECT CASE
                WHEN octet_length(value) NOT BETWEEN 1 AND 255 THEN 'must be 1 to 255 bytes long'
                WHEN value ~ bad_text OR octet_length(value) > length(value) AND value ~ bad_multibyte_text
                    THEN 'must have no control characters and no space at either end'
            END) AS verdict (why)
            WHERE why IS NOT NULL;
        END IF;

        IF fault IS NULL AND jsonb_typeof(NEW.headers) NOT IN ('object', 'null') THEN
            field := 'headers';
            fault := 'must be a JSON object of strings';
        ELSIF fault IS NULL AND jsonb_typeof(NEW.headers) = 'object' THEN
            SELECT 'headers', size + coalesce(sum(bytes), 0), CASE
                WHEN bool_or(jsonb_typeof(value) <> 'string') THEN 'must be a JSON object of strings'
                WHEN count(*) > 128 THEN 'must have at most 128 entries'
                WHEN sum(bytes) > 32768 THEN 'must hold at most 32768 bytes'
                WHEN bool_or(name !~ '^[A-Za-z0-9!#$%&''*+.^_`|~-]+$') THEN 'must have names that are HTTP tokens'
                WHEN bool_or(name LIKE 'outbox-%') THEN 'must have no name that begins with Outbox-'
                WHEN count(DISTINCT name) < count(*) THEN 'must have names that differ by more than case'
                WHEN bool_or(content ~ bad_text OR octet_length(content) > length(content) AND content ~ bad_multibyte_text)
                    THEN 'must have values with no control characters and no space at either end'
            END INTO field, size, fault
            FROM jsonb_each(NEW.headers),
            LATERAL (SELECT lower(key COLLATE "C"), value #>> '{}', octet_length(key) + octet_length(value #>> '{}')) AS header (name, content, bytes);
        END IF;

        IF fault IS NULL AND size + octet_length(NEW.payload) > 8388608 THEN
            field := 'payload';
            fault := 'must leave the whole message within 8388608 bytes';
        ELSIF fault IS NULL AND NEW.deliver_after NOT BETWEEN '0001-01-01 00:00:00.001Z' AND '9999-12-31 23:59:59.999Z' THEN
            field := 'deliver_after';
            fault := 'must be null or lie in the years 1 to 9999';
        END IF;

        IF fault IS NOT NULL THEN
            RAISE check_violation USING MESSAGE = 'invalid message: ' || field || ' ' || fault,
                SCHEMA = TG_TABLE_SCHEMA, TABLE = TG_TABLE_NAME, COLUMN = field;
        END IF;
        RETURN NEW;
    END;
END
$$;

CREATE TRIGGER evtoutbox_guard BEFORE INSERT ON {outbox}
    FOR EACH ROW WHEN (NEW.state = 'new') EXECUTE FUNCTION {guard}();
