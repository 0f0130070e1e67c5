-- The same deposit as the TypeScript service makes, from psql:
--
--   psql "$DATABASE_URL" -v account=ada -v amount=5 -v note='by hand' -f deposit.sql
\set ON_ERROR_STOP on

CREATE TABLE IF NOT EXISTS accounts (id text PRIMARY KEY, balance bigint NOT NULL, version integer NOT NULL);

BEGIN;

-- This locks the account, so its messages are written in the order of their commits.
INSERT INTO accounts VALUES (:'account', :'amount', 1)
ON CONFLICT (id) DO UPDATE SET balance = accounts.balance + excluded.balance, version = accounts.version + 1
RETURNING version \gset

-- The function takes text, JSON or bytes. A cast to bytea would damage backslashes.
SELECT id FROM outbox_enqueue(
    'accounts.deposited',
    json_build_object('account', :'account', 'amount', :'amount'::bigint, 'note', :'note', 'version', :version),
    ordering_key => 'account-' || :'account',
    headers => '{"Producer": "psql"}'
);

COMMIT;
