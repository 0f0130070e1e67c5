-- Enqueues text as its UTF-8 bytes. A cast to bytea would read its backslashes as
-- escapes. An ID that is stored with another topic or key raises unique_violation.
CREATE OR REPLACE FUNCTION {enqueue}(
    topic text, payload text, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
#variable_conflict use_variable
DECLARE
    same boolean;
BEGIN
    duplicate := false;
    IF id IS NULL THEN
        INSERT INTO {outbox} AS stored (topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (topic, convert_to(payload, 'UTF8'), ordering_key, headers, priority, deliver_after)
        RETURNING stored.id INTO id;
        RETURN;
    END IF;
    -- The row that is in the way may be published and deleted before it is read.
    FOR round IN 1..5 LOOP
        INSERT INTO {outbox} (id, topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (id, topic, convert_to(payload, 'UTF8'), ordering_key, headers, priority, deliver_after)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN;
        END IF;
        SELECT stored.topic = topic COLLATE "C" AND coalesce(stored.ordering_key, '') = coalesce(ordering_key, '') COLLATE "C" INTO same
        FROM {outbox} AS stored WHERE stored.id = id COLLATE "C";
        EXIT WHEN FOUND;
    END LOOP;
    IF same IS NOT TRUE THEN
        RAISE unique_violation USING COLUMN = 'id',
            MESSAGE = format('message ID conflict: id %L already names a message with another topic or key', id);
    END IF;
    duplicate := true;
END
$body$;

CREATE OR REPLACE FUNCTION {enqueue}(
    topic text, payload json, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM {enqueue}(topic, payload::text, ordering_key, headers, priority, deliver_after, id)
$body$;

CREATE OR REPLACE FUNCTION {enqueue}(
    topic text, payload jsonb, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM {enqueue}(topic, payload::text, ordering_key, headers, priority, deliver_after, id)
$body$;
