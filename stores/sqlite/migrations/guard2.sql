-- Refuses an insert that sets the store's own columns, after which the row might
-- never be sent. A row that comes with its seq is a copy from another outbox or inbox,
-- and keeps its state. Before an insert, a seq that is yet to be chosen reads as -1.
CREATE TRIGGER {columns guard} BEFORE INSERT ON {outbox} BEGIN
    SELECT CASE
        WHEN typeof(NEW.created_at) <> 'integer' OR NEW.created_at NOT BETWEEN 0 AND 253402300799999
            THEN RAISE(ABORT, 'invalid message: created_at belongs to the store; leave it out, or give whole Unix milliseconds')
        WHEN NEW.seq <> -1 THEN CASE
            WHEN NEW.seq > 9007199254740991 OR NEW.seq <= (SELECT max(seq) FROM {outbox})
                THEN RAISE(ABORT, 'invalid message: seq belongs to the store; leave it out, or copy rows in order of seq into an empty table')
            WHEN coalesce(NEW.state, '') NOT IN ('new', 'ready', 'waiting', 'parked', 'shelved', 'isolated', 'claimed', 'abandoned', 'published')
                THEN RAISE(ABORT, 'invalid message: state belongs to the store; leave it out')
        END
        -- This is how an ID is marked as seen.
        WHEN '{kind}' = 'inbox' AND NEW.state = 'published' AND typeof(NEW.published_at) = 'integer' AND typeof(NEW.expires_at) = 'integer'
            THEN NULL
        -- As seconds, these are the years 2001 to 2286. As milliseconds they are early in 1970, and due at once.
        WHEN '{kind}' = 'outbox' AND NEW.deliver_after BETWEEN 1000000000 AND 9999999999
            THEN RAISE(ABORT, 'invalid message: deliver_after looks like Unix seconds; give milliseconds')
        WHEN NEW.state IS NOT 'new'
            THEN RAISE(ABORT, 'invalid message: state belongs to the store; leave it out')
        WHEN NEW.started IS NOT 0 OR NEW.finished IS NOT 0 OR NEW.failed IS NOT 0 OR NEW.cleared IS NOT 0 OR NEW.replays IS NOT 0 OR NEW.frees_key IS NOT 0
            THEN RAISE(ABORT, 'invalid message: started, finished, failed, cleared, replays and frees_key belong to the store; leave them out')
        WHEN coalesce(NEW.claim, NEW.retry_at, NEW.reason, NEW.last_error, NEW.published_at, NEW.expires_at) IS NOT NULL
            THEN RAISE(ABORT, 'invalid message: claim, retry_at, reason, last_error, published_at and expires_at belong to the store; leave them out')
    END;
END;

CREATE TRIGGER {seq guard} AFTER INSERT ON {outbox} WHEN NEW.seq < 1 BEGIN
    SELECT RAISE(ABORT, 'invalid message: seq belongs to the store; leave it out');
END;
