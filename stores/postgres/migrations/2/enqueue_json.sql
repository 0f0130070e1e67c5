CREATE OR REPLACE FUNCTION {enqueue}(
    topic text, payload {payload type}, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    INOUT id text DEFAULT NULL, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM {bare enqueue}(topic, payload::text, ordering_key, headers, priority, deliver_after, id)
$body$;
