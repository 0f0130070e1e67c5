-- Text that was converted on its way in, before there was a trigger to undo that.
UPDATE {outbox}
SET id = CASE WHEN claim IS NULL THEN {utf8}(id) ELSE id END, topic = {utf8}(topic),
    ordering_key = {utf8}(ordering_key), headers = {utf8}(headers::text)::jsonb
WHERE getdatabaseencoding() NOT IN ('UTF8', 'SQL_ASCII')
  AND CASE WHEN concat(id, topic, ordering_key, headers) ~ '[^ -~]'
           THEN {utf8}(concat(id, topic, ordering_key, headers)) <> concat(id, topic, ordering_key, headers) END;

-- Messages that were copied in before there was a trigger to notice.
INSERT INTO {copied} (copies)
SELECT 1 FROM {outbox}
HAVING max(seq) > coalesce(pg_sequence_last_value(pg_get_serial_sequence({outbox text}, 'seq')), 0) OR count(DISTINCT seq) < count(*)
ON CONFLICT DO NOTHING;
