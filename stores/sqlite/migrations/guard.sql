-- Refuses a bad message inside its producer's transaction. CHECK constraints could
-- not look inside headers, and INSERT OR IGNORE would drop a row that failed one
-- without a word.
CREATE TRIGGER {guard} BEFORE INSERT ON {outbox} BEGIN
    SELECT CASE
        WHEN typeof(NEW.id) <> 'text' OR length(CAST(NEW.id AS BLOB)) NOT BETWEEN 1 AND 255
            THEN RAISE(ABORT, 'invalid message: id must be 1 to 255 bytes of text')
        WHEN typeof(NEW.topic) <> 'text' OR length(CAST(NEW.topic AS BLOB)) NOT BETWEEN 1 AND 255
            THEN RAISE(ABORT, 'invalid message: topic must be 1 to 255 bytes of text')
        WHEN typeof(NEW.ordering_key) = 'blob' OR length(CAST(NEW.ordering_key AS BLOB)) > 255
            THEN RAISE(ABORT, 'invalid message: ordering_key must be null or at most 255 bytes of text')

        -- GLOB stops at a NUL, so that is looked for apart.
        WHEN instr(NEW.id, char(0)) OR NEW.id GLOB {has control} OR NEW.id <> trim(NEW.id)
            THEN RAISE(ABORT, 'invalid message: id must have no control characters and no space at either end')
        WHEN instr(NEW.topic, char(0)) OR NEW.topic GLOB {has control} OR NEW.topic <> trim(NEW.topic)
            THEN RAISE(ABORT, 'invalid message: topic must have no control characters and no space at either end')
        WHEN instr(NEW.ordering_key, char(0)) OR NEW.ordering_key GLOB {has control} OR NEW.ordering_key <> trim(NEW.ordering_key)
            THEN RAISE(ABORT, 'invalid message: ordering_key must have no control characters and no space at either end')

        WHEN typeof(NEW.priority) <> 'integer' OR NEW.priority NOT BETWEEN -32768 AND 32767
            THEN RAISE(ABORT, 'invalid message: priority must be a whole number from -32768 to 32767')
        WHEN typeof(NEW.deliver_after) NOT IN ('null', 'integer') OR NEW.deliver_after NOT BETWEEN -62135596799999 AND 253402300799999
            THEN RAISE(ABORT, 'invalid message: deliver_after must be null or whole Unix milliseconds in the years 1 to 9999')
        WHEN typeof(NEW.payload) NOT IN ('blob', 'text')
            THEN RAISE(ABORT, 'invalid message: payload must be a blob or text')

        WHEN length(CAST(NEW.id || NEW.topic || coalesce(NEW.ordering_key, '') AS BLOB)) + length(CAST(NEW.payload AS BLOB)) + CASE
            WHEN NEW.headers IS NULL OR NEW.headers = 'null' THEN 0
            WHEN length(CAST(NEW.headers AS BLOB)) > 262144
                THEN RAISE(ABORT, 'invalid message: headers must hold at most 32768 bytes, in at most 262144 bytes of JSON')
            WHEN typeof(NEW.headers) <> 'text' OR instr(NEW.headers, char(0)) OR NOT json_valid(NEW.headers) OR json_type(NEW.headers) <> 'object'
                THEN RAISE(ABORT, 'invalid message: headers must be a JSON object of strings, as text')
            ELSE (
                SELECT CASE
                    WHEN max(type <> 'text')
                        THEN RAISE(ABORT, 'invalid message: headers must be a JSON object of strings')
                    WHEN count(*) > 128
                        THEN RAISE(ABORT, 'invalid message: headers must have at most 128 entries')
                    WHEN total(length(CAST(key || value AS BLOB))) > 32768
                        THEN RAISE(ABORT, 'invalid message: headers must hold at most 32768 bytes')
                    WHEN max(key = '' OR key GLOB '*[^A-Za-z0-9!#$%&''*+.^_`|~-]*')
                        THEN RAISE(ABORT, 'invalid message: headers must have names that are HTTP tokens')
                    WHEN max(lower(key) GLOB 'outbox-*')
                        THEN RAISE(ABORT, 'invalid message: headers must have no name that begins with Outbox-')
                    WHEN count(DISTINCT lower(key)) < count(*)
                        THEN RAISE(ABORT, 'invalid message: headers must have names that differ by more than case')
                    WHEN max(value GLOB {has control} OR value <> trim(value)) OR instr(replace(NEW.headers, '\\', ''), '\u0000')
                        THEN RAISE(ABORT, 'invalid message: headers must have values with no control characters and no space at either end')
                    ELSE total(length(CAST(key || value AS BLOB)))
                END
                FROM json_each(NEW.headers)
            )
        END > 8388608
            THEN RAISE(ABORT, 'invalid message: payload must leave the whole message within 8388608 bytes')
    END;
END;
