package postgres_test

import (
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/testkit"
	"github.com/evtoutbox/outbox/stores/postgres"
)

func TestFaithfulToAPlainInsert(t *testing.T) {
	pool := connect(t, testkit.Postgres(t))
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
	pool := connect(t, testkit.Postgres(t))
	store := migrated(t, pool, postgres.Config{})
	const insert = "INSERT INTO outbox (id, topic, ordering_key, payload, headers, deliver_after) VALUES "
	for values, field := range map[string]string{
		`('', 't', NULL, '', NULL, NULL)`:                           "id_",
		`('i', repeat('é', 128), NULL, '', NULL, NULL)`:             "topic_",
		`('i', 't', repeat('k', 3000), '', NULL, NULL)`:             "ordering_key_",
		`('i', 't', NULL, repeat('x', 8388609)::bytea, NULL, NULL)`: "payload_",
		`('i', 't', NULL, '', NULL, '-infinity')`:                   "deliver_after_",
	} {
		_, err := pool.Exec(t.Context(), insert+values)
		require.ErrorContains(t, err, `constraint "`+field)
	}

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
