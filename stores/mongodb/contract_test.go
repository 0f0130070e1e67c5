package mongodb_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

func TestFaithfulToAPlainInsert(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	decimal, err := bson.ParseDecimal128("3.0")
	require.NoError(t, err)
	past := time.Date(2020, 1, 2, 3, 4, 5, 0, time.UTC)
	o.insert(
		plain("int", bson.M{"priority": int32(1), "ordering_key": nil, "headers": nil, "deliver_after": nil, "payload": ""}),
		plain("long", bson.M{"priority": int64(2), "ordering_key": "", "payload": []byte{0, 255}}),
		plain("decimal", bson.M{"priority": decimal, "deliver_after": past, "payload": "é\x00"}),
		plain("double", bson.M{"priority": 4.0, "ordering_key": "k", "headers": bson.A{bson.M{"name": "A", "value": "b"}}}),
		plain("later", bson.M{"priority": 9, "deliver_after": time.Now().Add(time.Hour)}),
	)
	var claimed []evtoutbox.Message
	for _, msg := range o.claim(evtoutbox.ClaimRequest{}).Messages() {
		require.NoError(t, msg.Invalid)
		assert.WithinDuration(t, time.Now(), msg.CreatedAt, patience)
		claimed = append(claimed, msg.Message)
	}
	assert.Equal(t, []evtoutbox.Message{
		{ID: "double", Topic: "orders", Priority: 4, Key: "k", Payload: []byte("{}"), Headers: map[string]string{"A": "b"}},
		{ID: "decimal", Topic: "orders", Priority: 3, Payload: []byte("é\x00"), DeliverAfter: past},
		{ID: "long", Topic: "orders", Priority: 2, Payload: []byte{0, 255}},
		{ID: "int", Topic: "orders", Priority: 1, Payload: []byte{}},
	}, claimed)
	assert.Equal(t, evtoutbox.StatusScheduled, o.record("later").Status)
}

// Relays of two releases exclude each other only if their tickets are equal field by field.
func TestStoredDocumentsKeepTheirFormat(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	_, err := o.enqueue(evtoutbox.Message{ID: "a", Topic: "orders"},
		evtoutbox.Message{ID: "b", Topic: "orders", Key: "k", Priority: -1, DeliverAfter: time.UnixMilli(5), Headers: map[string]string{"y": "2", "x": "1"}, Payload: []byte{1}})
	require.NoError(t, err)
	read := func(from *mongo.Collection, filter bson.M) bson.Raw {
		stored, err := from.FindOne(t.Context(), filter).Raw()
		require.NoError(t, err)
		return stored
	}
	a, b := read(o.messages, bson.M{"_id": "a"}), read(o.messages, bson.M{"_id": "b"})
	require.Len(t, o.claim(evtoutbox.ClaimRequest{IDs: []string{"a"}}).Messages(), 1)

	assert.Equal(t, `{"_id": "a","status": "pending","priority": {"$numberInt":"0"},"seq": `+a.Lookup("seq").String()+
		`,"topic": "orders","payload": {"$binary":{"base64":"","subType":"00"}}}`, a.String())
	assert.Equal(t, `{"_id": "b","status": "pending","priority": {"$numberInt":"-1"},"seq": `+b.Lookup("seq").String()+
		`,"topic": "orders","ordering_key": "k","deliver_after": {"$date":{"$numberLong":"5"}},`+
		`"headers": [{"name": "x","value": "1"},{"name": "y","value": "2"}],"payload": {"$binary":{"base64":"AQ==","subType":"00"}}}`, b.String())
	assert.Equal(t, `[{"_id": "a","seq": `+a.Lookup("seq").String()+`,"epoch": {"$numberInt":"0"}}]`, read(o.claims, bson.M{}).Lookup("tickets").String())
}

func TestASpoiltCounterKeepsNoOtherMessageFromAClaimByID(t *testing.T) {
	t.Parallel()
	o := newOutbox(t, mongodb.Config{})
	o.insert(plain("spoilt", bson.M{"started": -1, "ordering_key": "k"}), plain("behind it", onKey("k")), plain("sound", nil))
	req := evtoutbox.ClaimRequest{IDs: []string{"spoilt", "behind it", "sound"}}

	assert.Equal(t, []string{"sound"}, idsIn(o.claim(req)))
	assert.Equal(t, []string{"spoilt", "behind it"}, idsIn(o.claim(req)))
}

func TestIdempotentWithAnObjectID(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	id := bson.NewObjectID()
	o.insert(plain(id, nil))

	receipts, err := o.enqueue(evtoutbox.Message{ID: id.Hex(), Topic: "orders"})
	require.NoError(t, err)
	assert.Equal(t, []evtoutbox.Receipt{{ID: id.Hex(), Duplicate: true}}, receipts)
	_, err = o.enqueue(evtoutbox.Message{ID: id.Hex(), Topic: "other"})
	require.ErrorIs(t, err, evtoutbox.ErrIDConflict)

	assert.Empty(t, o.claim(evtoutbox.ClaimRequest{IDs: []string{strings.ToUpper(id.Hex())}}).Messages())
	batch := o.claim(evtoutbox.ClaimRequest{IDs: []string{id.Hex()}})
	require.Equal(t, []string{id.Hex()}, idsIn(batch))
	assert.Equal(t, evtoutbox.StatusProcessing, o.record(id.Hex()).Status)
	require.NoError(t, batch.Ack(t.Context(), batch.Messages()...))
	assert.Zero(t, o.number(o.messages, bson.M{}))
}

func headers(namesAndValues ...any) (pairs bson.A) {
	for pair := range slices.Chunk(namesAndValues, 2) {
		pairs = append(pairs, bson.M{"name": pair[0], "value": pair[1]})
	}
	return pairs
}

func manyHeaders(count int) (pairs bson.A) {
	for i := range count {
		pairs = append(pairs, headers(fmt.Sprint("h", i), "")...)
	}
	return pairs
}

func TestBoundedByTheValidator(t *testing.T) {
	const documentValidationFailure = 121
	o := newOutbox(t, mongodb.Config{})
	wantRefused := func(err error, field string, value any) {
		var refusal mongo.ServerError
		require.ErrorAs(t, err, &refusal, "%s: %.100v", field, value)
		assert.True(t, refusal.HasErrorCode(documentValidationFailure), "%s: %.100v", field, value)
		assert.Contains(t, err.Error(), field)
		// The details leave out the rules that hold.
		if field != "topic" {
			assert.NotContains(t, err.Error(), "topic must", field)
		}
	}
	const room = 8<<20 - len("bad") - len("orders")
	badText := []any{7, bson.A{"a"}, strings.Repeat("x", 256), strings.Repeat("é", 128), " a", "a ", "a\n", "a\x00b", "a\x7f", "é\u0085"}
	for field, values := range map[string][]any{
		"_id":          append([]any{"", 7}, badText[2:]...),
		"topic":        append([]any{omit, ""}, badText...),
		"ordering_key": badText,
		"payload":      {omit, nil, bson.M{"a": 1}, make([]byte, room+1), strings.Repeat("x", room+1)},
		"headers": {
			"a", bson.M{"a": "b"}, bson.A{"a"}, bson.A{nil}, bson.A{bson.M{"name": "a"}}, headers("a", 1), headers(1, "a"),
			headers("", "a"), headers("a b", "a"), headers("é", "a"), headers("a\n", "a"), headers("OutBox-Id", "a"),
			headers("a", "1", "A", "2"), headers("a", "b\n"), headers("a", " b"), headers("a", "\u009f"),
			headers("a", strings.Repeat("é", 16<<10)), manyHeaders(129),
		},
		"priority":      {omit, nil, "1", 32768, -32769, 1.5, math.NaN()},
		"deliver_after": {"2020-01-01", 0, bson.Timestamp{T: 1}, time.Time{}, time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)},
		"status":        {"PENDING", "processing", "waiting", "parked", "published", "abandoned", bson.A{"pending"}},
		"seq":           {omit, 0, time.Now()},
		"expires_at":    {time.Now()},
		"frees_key":     {true},
		"outcome":       {"published"},
		"started":       {"1"},
		"epoch":         {"1", 0},
	} {
		for _, value := range values {
			wantRefused(o.transact(t.Context(), func(ctx context.Context, _ *mongo.Session) error {
				_, err := o.messages.InsertOne(ctx, plain("bad", bson.M{field: value}))
				return err
			}), field, value)
		}
	}
	_, err := o.messages.UpdateOne(t.Context(), bson.M{"_id": "bad"}, bson.M{"$setOnInsert": plain("bad", nil)}, options.UpdateOne().SetUpsert(true))
	wantRefused(err, "seq", "an upsert, whose seq is not filled in")

	longest := strings.Repeat("é", 127) + "x"
	o.insert(
		plain("big", bson.M{"payload": make([]byte, room)}),
		plain(longest, bson.M{"topic": longest, "ordering_key": "a b\u00a0…", "priority": -32768, "headers": manyHeaders(128)}),
		plain("a", bson.M{"headers": headers("Outbox", "", "!#$%&'*+-.^_`|~", "a b"), "deliver_after": time.Time{}.Add(time.Millisecond)}),
		plain("b", bson.M{"headers": headers("a", strings.Repeat("x", 32<<10-1))}),
		plain("c", bson.M{"headers": bson.A{}}),
	)
	atTheLimits := o.claim(evtoutbox.ClaimRequest{}).Messages()
	require.Len(t, atTheLimits, 5)
	for _, msg := range atTheLimits {
		assert.NoError(t, errors.Join(msg.Invalid, msg.Validate()), msg.ID)
	}
}

func TestBoundedWhenADocumentCannotBeRead(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	pair := bson.M{"name": "a", "value": "b"}
	_, err := o.messages.InsertMany(t.Context(), []bson.M{
		plain("headers 1", bson.M{"headers": bson.M{"a": "b"}}),
		plain("headers 2", bson.M{"headers": bson.A{bson.M{"name": "a", "value": 1}}}),
		plain("headers 3", bson.M{"headers": bson.A{pair, pair}}),
		plain("headers 4", bson.M{"headers": bson.A{"a"}}),
		plain("priority 1", bson.M{"priority": 1.5}),
		plain(7, nil),
		plain("topic 1", bson.M{"topic": omit}),
		plain("payload 1", bson.M{"payload": 7}),
		plain("priority 2", bson.M{"priority": omit}),
		plain("ordering_key 1", bson.M{"ordering_key": 7}),
		plain("seq 1", bson.M{"seq": omit, "ordering_key": "k"}),
	}, options.InsertMany().SetBypassDocumentValidation(true))
	require.NoError(t, err)

	batch := o.claim(evtoutbox.ClaimRequest{})
	require.Len(t, batch.Messages(), 11)
	for _, msg := range batch.Messages() {
		field, _, named := strings.Cut(msg.ID, " ")
		if !named {
			field = "_id"
		}
		require.ErrorIs(t, msg.Invalid, evtoutbox.ErrInvalidMessage, msg.ID)
		require.ErrorContains(t, msg.Invalid, field+" is not")
		require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: msg, Abandon: evtoutbox.ReasonInvalid}))
	}
	counts, err := o.Count(t.Context())
	require.NoError(t, err)
	assert.Equal(t, map[evtoutbox.Status]int{evtoutbox.StatusAbandoned: 11}, counts.ByStatus)
	assert.Len(t, o.listAll(evtoutbox.Filter{}, 1), 11)
}

func TestFaithfulToTextThatLooksLikeAFieldPath(t *testing.T) {
	o := newOutbox(t, mongodb.Config{})
	msg := evtoutbox.Message{ID: "$$NOW", Topic: "$topic", Key: "$seq", Payload: []byte("$_id"), Headers: map[string]string{"$a.b": "$$REMOVE"}}
	_, err := o.enqueue(msg)
	require.NoError(t, err)
	assert.Empty(t, o.claim(evtoutbox.ClaimRequest{SkipTopics: []string{"$topic"}}).Messages())
	batch := o.claim(evtoutbox.ClaimRequest{IDs: []string{"$$NOW"}, SkipTopics: []string{"$other"}})
	require.Len(t, batch.Messages(), 1)
	require.NoError(t, batch.Fail(t.Context(), evtoutbox.Failure{Message: batch.Messages()[0], Error: "$payload", Abandon: "$status"}))

	record := o.record("$$NOW")
	assert.Equal(t, msg, record.Message)
	assert.Equal(t, "$payload", record.LastError)
	assert.EqualValues(t, "$status", record.Reason)
}
