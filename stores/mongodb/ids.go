package mongodb

import (
	"encoding/binary"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// documentID is an _id as it is stored, a string or an ObjectId, in a form that
// can key a map.
type documentID struct {
	kind    bson.Type
	encoded string
}

func idOf(value bson.RawValue) documentID {
	return documentID{kind: value.Type, encoded: string(value.Value)}
}

func (id documentID) value() bson.RawValue {
	return bson.RawValue{Type: id.kind, Value: []byte(id.encoded)}
}

// String returns the message's ID.
func (id documentID) String() string {
	switch value := id.value(); id.kind {
	case bson.TypeString:
		return text(value)
	case bson.TypeObjectID:
		return value.ObjectID().Hex()
	default:
		return value.String()
	}
}

func idArray(ids []documentID) bson.RawValue {
	return rawArray(ids, func(id documentID, array []byte) (bson.Type, []byte) { return id.kind, append(array, id.encoded...) })
}

// rawArray encodes an array without the reflection that a slice would cost.
func rawArray[T any](items []T, appendValue func(T, []byte) (bson.Type, []byte)) bson.RawValue {
	array := make([]byte, 4, 8+16*len(items))
	for i, item := range items {
		var kind bson.Type
		start := len(array)
		kind, array = appendValue(item, appendName(array, 0, strconv.Itoa(i)))
		array[start] = byte(kind)
	}
	return bson.RawValue{Type: bson.TypeArray, Value: closeDocument(array, 0)}
}

func appendName(encoded []byte, kind bson.Type, name string) []byte {
	return append(append(append(encoded, byte(kind)), name...), 0)
}

// closeDocument ends the document that began, with room for its length, at start.
func closeDocument(encoded []byte, start int) []byte {
	encoded = append(encoded, 0)
	binary.LittleEndian.PutUint32(encoded[start:], uint32(len(encoded)-start)) //nolint:gosec // The driver refuses far less than 4 GiB.
	return encoded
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

// noID is an _id that no message has.
var noID = documentID{kind: bson.TypeMinKey}
