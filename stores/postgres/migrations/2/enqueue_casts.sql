DO $body$ BEGIN CREATE DOMAIN {payload domain} AS {payload type}; EXCEPTION WHEN duplicate_object THEN NULL; END $body$;

-- These take the types that PostgreSQL will not cast by itself. It ranks a domain below its
-- base type, so of the functions that fit a call, the one with the fewest domains gets it.
CREATE OR REPLACE FUNCTION {enqueue}(
    topic {as_text}, payload {payload type}, ordering_key text DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM {bare enqueue}(topic::text, payload::{payload type}, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;

CREATE OR REPLACE FUNCTION {enqueue}(
    topic {as_text}, payload {payload domain}, ordering_key text DEFAULT NULL, headers json DEFAULT NULL,
    priority numeric DEFAULT 0, deliver_after timestamptz DEFAULT NULL,
    id anycompatible DEFAULT NULL::text, OUT id text, OUT duplicate boolean
) LANGUAGE sql SET search_path FROM CURRENT AS $body$
    SELECT * FROM {bare enqueue}(topic::text, payload::{payload type}, ordering_key, headers::jsonb,
        (CASE WHEN priority % 1 <> 0 OR abs(priority) > 32768 THEN 32768 ELSE priority END)::integer, deliver_after, id::text)
$body$;
