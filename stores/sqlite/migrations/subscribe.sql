CREATE TABLE IF NOT EXISTS {subscriptions} (
    name          TEXT NOT NULL PRIMARY KEY,
    topic_pattern TEXT NOT NULL
) WITHOUT ROWID;

-- A relay that knows nothing of subscriptions would deliver a message and copy it for
-- none. Only a claim that copies has a negative token.
CREATE TRIGGER IF NOT EXISTS {subscribed} BEFORE INSERT ON {claims}
WHEN NEW.token >= 0 AND EXISTS (SELECT 1 FROM {subscriptions}) BEGIN
    SELECT RAISE(ABORT, 'this outbox has subscriptions, and this relay has none; upgrade it, and give it those that `evtoutbox status` lists');
END;
