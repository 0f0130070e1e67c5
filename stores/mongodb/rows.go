package mongodb

import (
	"fmt"
	"iter"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// document is a message in full, which relays of every format can find.
type document struct {
	ID     string `bson:"_id"`
	Status string `bson:"status"`

	// These three are for a message that an inbox sets aside as it arrives.
	Outcome   evtoutbox.Status `bson:"outcome,omitempty"`
	Reason    evtoutbox.Reason `bson:"reason,omitempty"`
	LastError string           `bson:"last_error,omitempty"`

	// These two are for a copy, which has its original's.
	CreatedAt time.Time `bson:"created_at,omitempty"`
	Replays   int       `bson:"replays,omitempty"`

	Priority     int            `bson:"priority"`
	Seq          bson.Timestamp `bson:"seq"` // The server fills it in.
	Topic        string         `bson:"topic"`
	Key          string         `bson:"ordering_key,omitempty"`
	DeliverAfter time.Time      `bson:"deliver_after,omitempty"`
	Headers      []header       `bson:"headers,omitempty"`
	Payload      []byte         `bson:"payload"`
}

type header struct {
	Name  string `bson:"name"`
	Value string `bson:"value"`
}

func encode(msg evtoutbox.Message) document {
	return document{
		ID: msg.ID, Status: statePending, Priority: msg.Priority, Topic: msg.Topic, Key: msg.Key, DeliverAfter: msg.DeliverAfter, Payload: msg.Payload,
		Headers: column(slices.Sorted(maps.Keys(msg.Headers)), func(name string) header { return header{name, msg.Headers[name]} }),
	}
}

// decode reads a document that any language may have written. Unlike Unmarshal, it
// converts no type and reads what it can of a bad one, for which it sets Invalid.
func (n *names) decode(stored bson.Raw) (msg evtoutbox.ClaimedMessage) {
	want := func(ok bool, field, expected string) {
		if !ok && msg.Invalid == nil {
			msg.Invalid = fmt.Errorf("%w: %s is not %s", evtoutbox.ErrInvalidMessage, field, expected)
		}
	}
	var (
		current                    ticket
		ok, hasStatus, hasPriority bool
		interrupted                int
	)
	for name, value := range fieldsOf(stored) {
		switch string(name) {
		case "topic":
			msg.Topic = text(value)
		case "ordering_key":
			msg.Key, ok = value.StringValueOK()
			want(ok || isNull(value), "ordering_key", "a string")
		case "payload":
			msg.Payload = decodePayload(value)
		case "headers":
			msg.Headers, ok = decodeHeaders(value)
			want(ok, "headers", "an array of {name, value}, both strings, with each name once")
		case "priority":
			msg.Priority, ok = wholeNumber(value)
			hasPriority = !isNull(value)
			want(ok || !hasPriority, "priority", "a whole number")
		case "status":
			hasStatus = !isNull(value)
		case "deliver_after":
			msg.DeliverAfter = date(value)
			want(!msg.DeliverAfter.IsZero() || isNull(value), "deliver_after", "a date in the years 1 to 9999")
		case "started":
			msg.Attempts.Started = count(value)
		case "finished":
			msg.Attempts.Finished = count(value)
		case "failed":
			msg.Attempts.Failed = count(value)
		case "interrupted":
			interrupted = count(value)
		case "cleared":
			msg.Cleared = count(value)
		case "replays":
			msg.Replays = count(value)
		default:
			current.read(name, value)
		}
	}
	// A repair by a release that does not know the field leaves it behind.
	msg.Cleared = max(0, min(msg.Cleared, msg.Attempts.Gap()-interrupted))
	msg.ID, msg.CreatedAt, msg.Handle = current.id.String(), n.createdAt(stored, current.seq), handle{current, n}
	want(current.id.kind == bson.TypeString || current.id.kind == bson.TypeObjectID, "_id", "a string or an ObjectId")
	want(msg.Topic != "", "topic", "a string of at least one character")
	want(msg.Payload != nil, "payload", "binary data or a string")
	want(hasPriority || !hasStatus, "priority", "a whole number")
	want(current.seq != 0, "seq", "a timestamp that the server filled in")
	return msg
}

// createdAt is when a message was written, or in a queue, when its original was.
func (n *names) createdAt(stored bson.Raw, seq sequence) time.Time {
	if n.kind == storekit.KindQueue {
		return date(stored.Lookup("created_at"))
	}
	return seq.time()
}

// fieldsOf yields a document's names and values in one pass. A Lookup of each field would
// slow a drain, since most are missing.
func fieldsOf(stored bson.Raw) iter.Seq2[[]byte, bson.RawValue] {
	return func(yield func([]byte, bson.RawValue) bool) {
		_, rest, _ := bsoncore.ReadLength(stored)
		for element, rest, ok := bsoncore.ReadElement(rest); ok; element, rest, ok = bsoncore.ReadElement(rest) {
			if value := element.Value(); !yield(element.KeyBytes(), bson.RawValue{Type: bson.Type(value.Type), Value: value.Data}) {
				return
			}
		}
	}
}

// decodePayload returns nil only for a value of the wrong type.
func decodePayload(value bson.RawValue) []byte {
	if _, data, ok := value.BinaryOK(); ok {
		return slices.Clip(data)
	}
	if data, ok := value.StringValueOK(); ok {
		return []byte(data)
	}
	return nil
}

func decodeHeaders(value bson.RawValue) (headers map[string]string, ok bool) {
	for _, pair := range documents(value) {
		name, hasName := pair.Lookup("name").StringValueOK()
		value, hasValue := pair.Lookup("value").StringValueOK()
		if _, repeated := headers[name]; repeated || !hasName || !hasValue {
			return nil, false
		}
		if headers == nil {
			headers = map[string]string{}
		}
		headers[name] = value
	}
	return headers, value.Type == bson.TypeArray || isNull(value)
}

// documentID is an _id of any type, in a form that can key a map.
type documentID struct {
	kind    bson.Type
	encoded string
}

// noID is an _id that no message has.
var noID = documentID{kind: bson.TypeMinKey}

func idOf(value bson.RawValue) documentID { return documentID{value.Type, string(value.Value)} }
func idIn(stored bson.Raw) documentID     { return idOf(stored.Lookup("_id")) }

// MarshalBSONValue implements [bson.ValueMarshaler].
func (id documentID) MarshalBSONValue() (byte, []byte, error) {
	return byte(id.kind), []byte(id.encoded), nil
}

// String returns the message's ID.
func (id documentID) String() string {
	switch value := (bson.RawValue{Type: id.kind, Value: []byte(id.encoded)}); id.kind {
	case bson.TypeString:
		return text(value)
	case bson.TypeObjectID:
		return value.ObjectID().Hex()
	default:
		return value.String()
	}
}

// storedIDs returns each _id that would be read as one of these IDs.
func storedIDs(ids []string) bson.A {
	values := make(bson.A, 0, len(ids))
	for _, id := range ids {
		values = append(values, id)
		if objectID, err := bson.ObjectIDFromHex(id); err == nil && objectID.Hex() == id {
			values = append(values, objectID)
		}
	}
	return values
}

// sequence is a seq as a number that sorts the same way.
type sequence uint64

const (
	// second is the difference between seqs that are a second apart.
	second  sequence = 1 << 32
	lastSeq sequence = math.MaxUint64
)

func seqIn(stored bson.Raw) sequence { return sequenceOf(stored.Lookup("seq")) }

func sequenceOf(value bson.RawValue) sequence {
	seconds, tick, _ := value.TimestampOK()
	return sequence(seconds)*second + sequence(tick)
}

// firstFrom is the lowest seq whose CreatedAt, in whole seconds, is not before t.
func firstFrom(t time.Time) sequence {
	return sequence(min(max(t.Add(time.Second-1).Unix(), 0), math.MaxUint32)) * second
}

func (s sequence) timestamp() bson.Timestamp {
	return bson.Timestamp{T: uint32(s / second), I: uint32(s)}
}
func (s sequence) time() time.Time { return time.Unix(int64(s/second), 0).UTC() }

func isNull(value bson.RawValue) bool { return value.IsZero() || value.Type == bson.TypeNull }

// wholeNumber reads any of BSON's four numeric types.
func wholeNumber(value bson.RawValue) (int, bool) {
	number, ok := value.AsFloat64OK()
	if decimal, isDecimal := value.Decimal128OK(); isDecimal {
		var err error
		number, err = strconv.ParseFloat(decimal.String(), 64)
		ok = err == nil
	}
	if !ok || number != math.Trunc(number) {
		return 0, false
	}
	return int(max(math.MinInt32, min(number, math.MaxInt32))), true
}

// These read a value that is missing or of another type as zero.

func count(value bson.RawValue) int {
	number, _ := wholeNumber(value)
	return number
}

func text(value bson.RawValue) string {
	s, _ := value.StringValueOK()
	return s
}

// date also reads one as zero that JSON and RFC 3339 cannot write.
func date(value bson.RawValue) time.Time {
	if t, _ := value.TimeOK(); t.UTC().Year() >= 1 && t.UTC().Year() <= 9999 {
		return t.UTC()
	}
	return time.Time{}
}

func documents(value bson.RawValue) []bson.Raw {
	array, _ := value.ArrayOK()
	entries, _ := array.Values()
	return column(entries, func(entry bson.RawValue) bson.Raw {
		found, _ := entry.DocumentOK()
		return found
	})
}
