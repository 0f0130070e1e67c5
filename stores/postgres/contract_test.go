package postgres_test

import (
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit/pgtest"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestFaithfulToAPlainInsert(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	exec(t, pool, `INSERT INTO outbox (topic, payload) VALUES ('least', '')`)
	exec(t, pool, `INSERT INTO outbox (id, topic, payload, ordering_key, headers, priority, deliver_after) VALUES
		('all', 'most', '\x00ff', 'k', '{"a": "b"}', 7, '2001-02-03 05:05:06+01'),
		('blank', 'empty', '', '', '{}', -1, NULL)`)

	published := drain(t, store)
	require.Len(t, published, 3)
	id := uuid.MustParse(published[1].ID)
	assert.Equal(t, uuid.Version(7), id.Version())
	assert.Equal(t, uuid.RFC4122, id.Variant())
	assert.WithinDuration(t, time.Now(), time.Unix(id.Time().UnixTime()), patience)
	assert.Equal(t, []message{
		{
			ID: "all", Topic: "most", Key: "k", Payload: []byte{0, 255}, Headers: map[string]string{"a": "b"},
			Priority: 7, DeliverAfter: time.Date(2001, 2, 3, 4, 5, 6, 0, time.UTC),
		},
		{ID: id.String(), Topic: "least", Payload: []byte{}},
		{ID: "blank", Topic: "empty", Payload: []byte{}, Priority: -1},
	}, published)
}

func TestBoundedBadRowIsRefusedOrAbandoned(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	const insert = "INSERT INTO outbox (id, topic, ordering_key, payload, headers, deliver_after) VALUES "
	headers := func(json string) string { return "('i', 't', NULL, '', " + json + ", NULL)" }
	for values, fault := range map[string]string{
		`('', 't', NULL, '', NULL, NULL)`:                                                   "id must be 1 to 255 bytes",
		`('i', repeat('é', 128), NULL, '', NULL, NULL)`:                                     "topic must be 1 to 255 bytes",
		`('i', E't\n', NULL, '', NULL, NULL)`:                                               "topic must have no control characters",
		`('i', NULL, NULL, '', NULL, NULL)`:                                                 `column "topic"`,
		`('i', 't', repeat('k', 3000), '', NULL, NULL)`:                                     "ordering_key must be",
		`('i', 't', 'k ', '', NULL, NULL)`:                                                  "ordering_key must have no control",
		`('i', 't', U&'a\0085b', '', NULL, NULL)`:                                           "ordering_key must have no control",
		`('i', 't', NULL, repeat('x', 8388607)::bytea, NULL, NULL)`:                         "payload must",
		`('i', 't', NULL, '', NULL, '-infinity')`:                                           "deliver_after must",
		headers(`'["a"]'`):                                                                  "headers must be a JSON object",
		headers(`'{"a": null}'`):                                                            "headers must be a JSON object",
		headers(`'{"a b": ""}'`):                                                            "headers must have names that are HTTP tokens",
		headers(`'{"OUTBOX-Id": ""}'`):                                                      "headers must have no name that begins",
		headers(`'{"a": "", "A": ""}'`):                                                     "headers must have names that differ",
		headers(`'{"a": "x\ty"}'`):                                                          "headers must have values with no control",
		headers(`jsonb_build_object('a', repeat('x', 32768))`):                              "headers must hold at most",
		headers(`(SELECT jsonb_object_agg(n, ''::text) FROM generate_series(0, 128) AS n)`): "headers must have at most 128",
	} {
		_, err := pool.Exec(t.Context(), insert+values)
		require.ErrorContains(t, err, fault, values)
	}
	exec(t, pool, insert+`(repeat('i', 255), 'é €', 'a b', '', '{"!#$%&''*+-.^_|~": "é \"x\"", "e": ""}', NULL), ('j', 't', '', '', 'null', NULL)`)
	require.Len(t, drain(t, store), 2)

	// Logical replication and some bulk loaders do not fire triggers.
	exec(t, pool, "ALTER TABLE outbox DISABLE TRIGGER evtoutbox_guard")
	exec(t, pool, insert+`
		('array', 't', NULL, '', '["a"]', NULL),
		('number', 't', NULL, '', '{"a": 1}', NULL),
		('null', 't', NULL, '', '{"a": null}', NULL),
		('reserved', 't', NULL, '', '{"Outbox-Id": "x"}', NULL),
		('newline', E't\n', NULL, '', NULL, NULL),
		('good', 't', NULL, '', NULL, NULL)`)
	assert.Equal(t, []message{{ID: "good", Topic: "t", Payload: []byte{}}}, drain(t, store))
	records, err := store.Lookup(t.Context(), "array", "number", "null", "reserved", "newline")
	require.NoError(t, err)
	require.Len(t, records, 5)
	for _, record := range records {
		assert.Equal(t, evtoutbox.ReasonInvalid, record.Reason, record.ID)
		assert.Regexp(t, "(?i)headers|topic", record.LastError)
	}
}

func TestFaithfulThroughTheEnqueueFunction(t *testing.T) {
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{Schema: "shop"})
	call := func(args string) (id string, duplicate bool, err error) {
		err = pool.QueryRow(t.Context(), "SELECT * FROM shop.outbox_enqueue("+args+")").Scan(&id, &duplicate)
		return id, duplicate, err
	}
	made, _, err := call(`'text', 'C:\new \101 é'`)
	require.NoError(t, err)
	for _, again := range []bool{false, true} {
		id, duplicate, err := call(`'json', '{"b":"\"", "a":1}'::json, 'k', '{"h": "v"}', id => 'one'`)
		require.NoError(t, err)
		assert.Equal(t, "one", id)
		assert.Equal(t, again, duplicate)
	}
	_, _, err = call(`'jsonb', jsonb_build_object('a', 1), priority => -1, id => 'two'`)
	require.NoError(t, err)
	_, _, err = call(`'json', '', id => 'one'`)
	require.ErrorContains(t, err, "message ID conflict")

	assert.Equal(t, []message{
		{ID: made, Topic: "text", Payload: []byte(`C:\new \101 é`)},
		{ID: "one", Topic: "json", Key: "k", Payload: []byte(`{"b":"\"", "a":1}`), Headers: map[string]string{"h": "v"}},
		{ID: "two", Topic: "jsonb", Payload: []byte(`{"a": 1}`), Priority: -1},
	}, drain(t, store))
}

// A null of each type stands for any value, and a bare one for a parameter that has no type.
func TestEveryMixOfTypesFindsOneEnqueueFunction(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	migrated(t, pool, postgres.Config{})
	calls := []string{"SELECT outbox_enqueue("}
	for i, argument := range [][]string{
		{"NULL", "NULL::text", "NULL::varchar"},
		{"NULL", "NULL::text", "NULL::varchar", "NULL::bytea", "NULL::json", "NULL::jsonb"},
		{"", "headers => NULL", "headers => NULL::json", "headers => NULL::jsonb"},
		{"", "priority => NULL", "priority => NULL::smallint", "priority => 1", "priority => NULL::bigint", "priority => NULL::numeric"},
		{"", "id => NULL", "id => NULL::text", "id => NULL::varchar", "id => NULL::uuid"},
	} {
		var longer []string
		for _, call := range calls {
			for _, value := range argument {
				if i > 0 && value != "" {
					value = ", " + value
				}
				longer = append(longer, call+value)
			}
		}
		calls = longer
	}
	for _, call := range calls {
		_, err := pool.Exec(t.Context(), call+") WHERE false")
		require.NoError(t, err, call)
	}
}

func TestFaithfulToArgumentsThatNeedACast(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	const id = "0192f1c0-0000-7000-8000-00000000000a"
	for _, again := range []bool{false, true} {
		var receipt evtoutbox.Receipt
		require.NoError(t, pool.QueryRow(t.Context(),
			"SELECT id, duplicate FROM outbox_enqueue($1, $2::bytea, $3, json_build_object('h', 'v'), $4::bigint, id => $5::uuid)",
			"bytes", []byte{0, 255, '\\'}, "k", 7, id).Scan(&receipt.ID, &receipt.Duplicate))
		assert.Equal(t, evtoutbox.Receipt{ID: id, Duplicate: again}, receipt)
	}
	exec(t, pool, `SELECT outbox_enqueue('json', '{"b":"\\", "a":1}'::json, headers => '{}'::json, priority => 2.0, id => 42)`)
	exec(t, pool, `SELECT outbox_enqueue('null', 'a\\b', priority => NULL, id => 'function')`)
	exec(t, pool, "INSERT INTO outbox (id, topic, payload, priority) VALUES (NULL, 'null', '', NULL)")
	for _, priority := range []string{"1.5", "32768", "-32769", "9000000000", "'NaN'::numeric"} {
		_, err := pool.Exec(t.Context(), "SELECT outbox_enqueue('t', '', priority => "+priority+")")
		require.ErrorContains(t, err, "priority must be a whole number", priority)
	}

	got := drain(t, store)
	require.Len(t, got, 4)
	assert.Regexp(t, "^[0-9a-f]{8}-[0-9a-f]{4}-7", got[3].ID)
	assert.Equal(t, []message{
		{ID: id, Topic: "bytes", Key: "k", Payload: []byte{0, 255, '\\'}, Headers: map[string]string{"h": "v"}, Priority: 7},
		{ID: "42", Topic: "json", Payload: []byte(`{"b":"\\", "a":1}`), Priority: 2},
		{ID: "function", Topic: "null", Payload: []byte(`a\\b`)},
		{ID: got[3].ID, Topic: "null", Payload: []byte{}},
	}, got)
}

// storesOwnColumns are values that a plain insert could give, by the column that is at fault.
var storesOwnColumns = map[string][]string{
	"created_at": {"'infinity'", "'-infinity'", "'10000-01-01'"},
	"state":      {"'pending'", "'waiting'", "'parked'", "'published'", "'abandoned'", "'READY'"},
	"retry_at":   {"'infinity'"},
	"claim":      {"gen_random_uuid()"},
	"frees_key":  {"true"},
	"started":    {"2147483647", "-1", "1"},
	"failed":     {"2147483647"},
}

func insertWith(column, value string) string {
	return fmt.Sprintf("INSERT INTO outbox (id, topic, payload, %s) VALUES ($$%[1]s = %[2]s$$, 't', '', %[2]s)", column, value)
}

func TestBoundedInsertThatSetsTheStoresColumnsIsRefused(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	migrated(t, pool, postgres.Config{})
	for column, values := range storesOwnColumns {
		for _, value := range values {
			_, err := pool.Exec(t.Context(), insertWith(column, value))
			assert.ErrorContains(t, err, "belongs to the store", "%s = %s", column, value)
		}
	}
}

func TestCompleteWhenFormat1LetSuchRowsIn(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	scripts, err := postgres.Migrations(postgres.Config{})
	require.NoError(t, err)
	exec(t, pool, scripts[0])
	inserted := 0
	for column, values := range storesOwnColumns {
		for _, value := range values {
			exec(t, pool, insertWith(column, value))
			inserted++
		}
	}
	store := migrated(t, pool, postgres.Config{})
	assert.ElementsMatch(t, []string{"state = 'pending'", "claim = gen_random_uuid()"}, drainedIDs(t, store))

	admin, err := evtoutbox.NewAdmin(store, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	retried, err := admin.Repair(t.Context(), evtoutbox.RepairRequest{Action: evtoutbox.ActionRetry, All: true})
	require.NoError(t, err)
	assert.Equal(t, inserted-2, retried, "the rest are abandoned, where an operator sees them")
	assert.Len(t, drain(t, store), retried)
}

func TestIndependentOfAValueThatWasUpdatedIn(t *testing.T) {
	t.Parallel()
	pool := connect(t, pgtest.Database(t))
	store := migrated(t, pool, postgres.Config{})
	for _, change := range []string{"created_at = 'infinity'", "deliver_after = '-infinity'", "started = 2147483647, finished = 2147483647"} {
		exec(t, pool, "INSERT INTO outbox (id, topic, payload) VALUES ($1, 't', '')", change)
		exec(t, pool, "UPDATE outbox SET "+change+" WHERE id = $1", change)
	}
	exec(t, pool, "INSERT INTO outbox (id, topic, payload) VALUES ('good', 't', '')")
	page, err := store.List(t.Context(), evtoutbox.ListRequest{Limit: 10})
	require.NoError(t, err)
	assert.Len(t, page.Records, 4)
	assert.Contains(t, drainedIDs(t, store), "good")
}
