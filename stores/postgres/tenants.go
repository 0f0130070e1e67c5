package postgres

import (
	"cmp"
	"context"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/storekit"
)

// Pattern stands for many outboxes of a database. In a name, a * is any text.
type Pattern struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Schema and Table have the defaults of [Config] and [InboxConfig].
	Schema, Table string

	// Inbox asks for inboxes instead.
	Inbox bool
}

// Tenant has the names for a [Config] or an [InboxConfig].
type Tenant struct {
	_ [0]func() // Not comparable, so that it can gain any field.

	// Schema is empty if the pattern's was.
	Schema, Table string

	// Missing says that the table is not there yet, and that Migrate would make it.
	Missing bool
}

// tenantsSQL reads only the catalog. $1 and $2 are the schema and table as LIKE patterns, $3 and
// $4 the same as names, or null if they are patterns, and $5 says whether to find inboxes.
const tenantsSQL = `
WITH space AS MATERIALIZED (
    SELECT oid, nspname FROM pg_namespace
    WHERE CASE WHEN $1::text = '' THEN nspname = ANY (current_schemas(false))
               ELSE nspname LIKE $1::text AND NOT starts_with(nspname, 'pg_') AND nspname <> 'information_schema' END
), named AS MATERIALIZED (
    SELECT relnamespace, relname, CASE WHEN $1::text = '' THEN '' ELSE (SELECT nspname FROM pg_namespace WHERE oid = relnamespace) END AS nspname
    FROM pg_class
    WHERE relname LIKE $2::text AND (relnamespace IN (SELECT unnest(ARRAY(SELECT oid FROM space)))) IS TRUE
      AND ($1::text <> '' OR pg_table_is_visible(oid))
)
SELECT nspname::text COLLATE "C", relname::text COLLATE "C", false FROM named
WHERE (SELECT (SELECT true FROM pg_constraint WHERE conrelid = format.oid AND conname = 'evtoutbox_queue') IS NULL
       FROM pg_class AS format WHERE format.relname = (named.relname || '_format')::name AND format.relnamespace = named.relnamespace)
  AND (SELECT true FROM pg_proc WHERE proname = (relname || '_guard')::name AND pronamespace = relnamespace LIMIT 1)
  AND (SELECT true FROM pg_proc WHERE proname = (relname || '_enqueue')::name AND pronamespace = relnamespace LIMIT 1) IS NULL = $5::boolean
UNION ALL
SELECT name, $4::text, true
FROM (SELECT nspname::text FROM space WHERE $3::text IS NULL UNION ALL SELECT $3::text) AS schema (name)
WHERE name IS NOT NULL AND $4::text IS NOT NULL AND name NOT IN (SELECT unnest(ARRAY(SELECT nspname::text FROM named)))
ORDER BY 1, 2`

// FindTenants returns, by name, the outboxes that match. It passes over queues and other
// tables. It is one query of the catalog, light enough to repeat every few seconds.
func FindTenants(ctx context.Context, pool *pgxpool.Pool, pattern Pattern) (tenants []Tenant, _ error) {
	kind := storekit.KindOutbox
	if pattern.Inbox {
		kind = storekit.KindInbox
	}
	schema, name := pattern.Schema, cmp.Or(pattern.Table, kind)
	access, err := newAccess(pool, Config{})
	if err != nil {
		return nil, err
	}
	if _, err := newNames(kind, Config{Schema: schema, Table: name}); err != nil {
		return nil, err
	}
	exact := func(name string) *string {
		if strings.Contains(name, "*") {
			return nil
		}
		return &name
	}
	names, _ := newNames(kind, Config{}) // The query names no table of ours.
	err = access.open(names).inSession(ctx, tenantPinsSQL, func(tx *session) {
		tx.read(allInto(&tenants, func(row pgx.CollectableRow) (tenant Tenant, err error) {
			err = row.Scan(&tenant.Schema, &tenant.Table, &tenant.Missing)
			return tenant, err
		}), tenantsSQL, asLikePattern.Replace(schema), asLikePattern.Replace(name), exact(schema), exact(name), pattern.Inbox)
	})
	return outcomeOf("find tenants", tenants, err)
}

// The catalog's statistics lag behind a burst of new tenants.
const tenantPinsSQL = questionPinsSQL + ", set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"
