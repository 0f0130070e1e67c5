-- Each ID that is marked as seen takes two expired ones away, so that an inbox
-- with no relay does not grow for ever, whatever language its consumer is in.
CREATE TRIGGER {purge} AFTER INSERT ON {outbox} WHEN NEW.state = 'published' BEGIN
    DELETE FROM {outbox} WHERE seq IN (
        SELECT seq FROM {outbox} INDEXED BY {expiry index}
        WHERE state = 'published' AND expires_at < strftime('%s', 'now') * 1000
        ORDER BY expires_at LIMIT 2
    );
END;
