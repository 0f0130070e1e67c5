-- The part of started - finished that no longer makes a message a suspect. Adding it
-- rewrites no row.
ALTER TABLE {outbox} ADD COLUMN cleared INTEGER NOT NULL DEFAULT 0;

-- A retry or a replay resets the counters and the reason. A program that knows only
-- version 1 would leave cleared as it was, to hide the next crashes.
CREATE TRIGGER {reset} AFTER UPDATE OF reason ON {outbox} WHEN NEW.started = 0 AND NEW.cleared <> 0 BEGIN
    UPDATE {outbox} SET cleared = 0 WHERE seq = NEW.seq;
END;

{guards}
-- Rises with each repair and each resume, so that relays in other processes notice.
ALTER TABLE {format} ADD COLUMN repairs INTEGER NOT NULL DEFAULT 0;

UPDATE {format} SET version = 2;
