-- An ID that is stored with another topic or key raises unique_violation.
-- The search path makes it the table beside this function, whoever calls.
CREATE OR REPLACE FUNCTION {enqueue}(
    topic text, payload {payload type}, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE plpgsql SET search_path FROM CURRENT AS $body$
#variable_conflict use_variable
DECLARE
    body bytea;
    stored_id text := id;
    same boolean;
BEGIN
    priority := coalesce(priority, 0);
    IF priority NOT BETWEEN -32768 AND 32767 THEN
        RAISE check_violation USING COLUMN = 'priority', MESSAGE = 'invalid message: priority must be a whole number from -32768 to 32767';
    END IF;
    IF getdatabaseencoding() <> 'UTF8' THEN
        SELECT {bare utf8}(id), {bare utf8}(topic), {bare utf8}(ordering_key), {recoded payload} INTO stored_id, topic, ordering_key, payload;
    END IF;
    body := {payload bytes};
    duplicate := false;
    IF id IS NULL THEN
        INSERT INTO {bare outbox} AS stored (topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (topic, body, ordering_key, headers, priority, deliver_after)
        RETURNING stored.id INTO id;
        RETURN;
    END IF;
    -- The row that is in the way may be published and deleted before it is read.
    FOR round IN 1..5 LOOP
        INSERT INTO {bare outbox} (id, topic, payload, ordering_key, headers, priority, deliver_after)
        VALUES (stored_id, topic, body, ordering_key, headers, priority, deliver_after)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            RETURN;
        END IF;
        SELECT stored.topic = topic COLLATE "C" AND coalesce(stored.ordering_key, '') = coalesce(ordering_key, '') COLLATE "C" INTO same
        FROM {bare outbox} AS stored WHERE stored.id = stored_id COLLATE "C";
        EXIT WHEN FOUND;
    END LOOP;
    IF same IS NOT TRUE THEN
        RAISE unique_violation USING COLUMN = 'id',
            MESSAGE = format('message ID conflict: id %L already names a message with another topic or key', id);
    END IF;
    duplicate := true;
END
$body$;
