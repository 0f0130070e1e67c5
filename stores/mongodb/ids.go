package mongodb

import (
	"encoding/binary"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// documentID is an _id as it is stored, a string or an ObjectId, in a form that
// can key a map. It is a claimed message's Handle.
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

// idArray encodes IDs without the reflection that a slice would cost.
func idArray(ids []documentID) bson.RawValue {
	const lengthBytes = 4
	array := make([]byte, lengthBytes, 8+48*len(ids))
	for i, id := range ids {
		array = append(array, byte(id.kind))
		array = append(strconv.AppendInt(array, int64(i), 10), 0)
		array = append(array, id.encoded...)
	}
	array = append(array, 0)
	binary.LittleEndian.PutUint32(array, uint32(len(array))) //nolint:gosec // The driver refuses far less than 4 GiB.
	return bson.RawValue{Type: bson.TypeArray, Value: array}
}

// hasID matches the documents whose messages have these IDs.
func hasID(ids []string) bson.D {
	values := make(bson.A, 0, len(ids))
	for _, id := range ids {
		values = append(values, id)
		if objectID, err := bson.ObjectIDFromHex(id); err == nil && objectID.Hex() == id {
			values = append(values, objectID)
		}
	}
	return in("_id", values)
}

// noID is an _id that no message has.
var noID = documentID{kind: bson.TypeMinKey}
