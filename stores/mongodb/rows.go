package mongodb

import (
	"bytes"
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
)

// encode returns the document that the producer contract asks for.
func encode(msg evtoutbox.Message, state bson.D) bson.D {
	fields := join(
		doc("_id", msg.ID),
		state,
		doc("priority", msg.Priority),
		doc("seq", bson.Timestamp{}),
		doc("topic", msg.Topic),
	)
	if msg.Key != "" {
		fields = append(fields, bson.E{Key: "ordering_key", Value: msg.Key})
	}
	if !msg.DeliverAfter.IsZero() {
		fields = append(fields, bson.E{Key: "deliver_after", Value: msg.DeliverAfter})
	}
	if len(msg.Headers) > 0 {
		fields = append(fields, bson.E{Key: "headers", Value: column(slices.Sorted(maps.Keys(msg.Headers)), func(name string) bson.D {
			return join(doc("name", name), doc("value", msg.Headers[name]))
		})})
	}
	return append(fields, bson.E{Key: "payload", Value: msg.Payload})
}

// decode reads a document that any language may have written. It reads what it
// can of a bad one, and sets Invalid.
func (n *names) decode(stored bson.Raw) (msg evtoutbox.ClaimedMessage) {
	want := func(ok bool, field, expected string) {
		if !ok && msg.Invalid == nil {
			msg.Invalid = fmt.Errorf("%w: %s is not %s", evtoutbox.ErrInvalidMessage, field, expected)
		}
	}
	var (
		current         ticket
		hasPriority, ok bool
		interrupted     int
	)
	for name, value := range fieldsOf(stored) {
		switch string(name) {
		case "topic":
			msg.Topic = text(value)
		case "ordering_key":
			msg.Key, ok = value.StringValueOK()
			want(ok || value.Type == bson.TypeNull, "ordering_key", "a string")
		case "payload":
			msg.Payload = decodePayload(value)
		case "headers":
			msg.Headers, ok = decodeHeaders(value)
			want(ok, "headers", "an array of {name, value}, both strings, with each name once")
		case "priority":
			msg.Priority, hasPriority = wholeNumber(value)
		case "deliver_after":
			msg.DeliverAfter = date(value)
			want(!msg.DeliverAfter.IsZero() || value.Type == bson.TypeNull, "deliver_after", "a date in the years 1 to 9999")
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
	msg.ID, msg.CreatedAt, msg.Handle = current.id.String(), current.seq.time(), handle{current, n}
	want(current.id.kind == bson.TypeString || current.id.kind == bson.TypeObjectID, "_id", "a string or an ObjectId")
	want(msg.Topic != "", "topic", "a string of at least one character")
	want(msg.Payload != nil, "payload", "binary data or a string")
	want(hasPriority, "priority", "a whole number")
	want(current.seq != 0, "seq", "a timestamp that the server filled in")
	return msg
}

// decodePayload returns nil only for a value of the wrong type.
func decodePayload(value bson.RawValue) []byte {
	if _, data, ok := value.BinaryOK(); ok {
		return bytes.Clone(data)
	}
	if data, ok := value.StringValueOK(); ok {
		return []byte(data)
	}
	return nil
}

func decodeHeaders(value bson.RawValue) (headers map[string]string, ok bool) {
	pairs, ok := value.ArrayOK()
	if !ok {
		return nil, value.Type == bson.TypeNull
	}
	for _, element := range fieldsOf(bson.Raw(pairs)) {
		pair, _ := element.DocumentOK()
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
	return headers, true
}

// fieldsOf yields names and values, which point into the document.
func fieldsOf(document bson.Raw) iter.Seq2[[]byte, bson.RawValue] {
	return func(yield func([]byte, bson.RawValue) bool) {
		const lengthBytes = 4
		for rest := []byte(document[min(lengthBytes, len(document)):]); len(rest) > 1; {
			element, after, ok := bsoncore.ReadElement(rest)
			if rest = after; !ok { // The server stores only well-formed BSON.
				return
			}
			// An element is its type, its name, a zero, and its value.
			name, value, _ := bytes.Cut(element[1:], []byte{0})
			if !yield(name, bson.RawValue{Type: bson.Type(element[0]), Value: value}) {
				return
			}
		}
	}
}

// sequence is a seq as a number that sorts the same way.
type sequence uint64

func sequenceOf(value bson.RawValue) sequence {
	seconds, tick, _ := value.TimestampOK()
	return sequence(seconds)<<32 | sequence(tick)
}

// sequenceAt is the lowest seq of the second that t is in.
func sequenceAt(t time.Time) sequence { return sequence(firstFrom(t.Truncate(time.Second)).T) << 32 }

func (s sequence) timestamp() bson.Timestamp {
	return bson.Timestamp{T: uint32(s >> 32), I: uint32(s)} //nolint:gosec // These are its two halves.
}

func (s sequence) time() time.Time { return time.Unix(int64(s.timestamp().T), 0).UTC() }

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
