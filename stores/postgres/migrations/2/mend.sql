-- Frees messages whose claim is not there to expire.
UPDATE {outbox} SET claim = NULL, interrupted = true
WHERE claim IS NOT NULL AND claim NOT IN (SELECT token FROM {claims});

UPDATE {outbox} SET state = 'new' WHERE state = 'pending';

-- Shows an operator the other rows that no relay would get to, in a state from which they can be retried.
UPDATE {outbox}
SET state = 'abandoned', reason = 'invalid', last_error = 'invalid message: it was inserted with a bad ' || {faulty column},
    created_at = CASE WHEN created_at {in four-digit years} THEN created_at ELSE now() END,
    started = 0, finished = 0, failed = 0, replays = 0, interrupted = false, frees_key = false,
    retry_at = NULL, published_at = NULL, expires_at = NULL
WHERE claim IS NULL AND {faulty column} IS NOT NULL;
