-- One row for each relay, which it replaces every few seconds.
CREATE TABLE IF NOT EXISTS {relays} (
    id       TEXT NOT NULL PRIMARY KEY,
    saved_at INTEGER NOT NULL,
    record   TEXT NOT NULL
) WITHOUT ROWID;
