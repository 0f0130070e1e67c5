package mongodb

import (
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// maxDocumentBytes leaves room, under MongoDB's 16 MiB, for the store's fields.
const maxDocumentBytes = 9 << 20

// validator runs on every insert and update. Only a message as its producer wrote it
// is checked against the limits, so that settling stays cheap.
func validator() bson.D {
	return join(wellFormed(), op("$and", op("$or", doc("status", doc("$ne", statePending)), doc("epoch", doc("$exists", true)), doc("$and", limits()))))
}

// wellFormed matches what a claim can find and a settle can write to.
func wellFormed() bson.D {
	typed := func(field string, types ...string) bson.D { return doc(field, doc("bsonType", types)) }
	having := func(field, kind string) bson.D { return doc(field, doc("$type", kind)) }
	return join(
		doc("$jsonSchema", join(
			doc("required", []string{"topic", "payload", "priority", "status", "seq"}),
			doc("properties", join(
				typed("_id", "string", "objectId"),
				typed("topic", "string"),
				typed("payload", "binData", "string"),
				typed("ordering_key", "string", "null"),
				typed("priority", "number"),
				typed("deliver_after", "date", "null"),
				typed("status", "string"),
				typed("seq", "timestamp"),
				doc("epoch", join(doc("bsonType", "int"), doc("minimum", 1))),
				typed("started", "number"),
				typed("finished", "number"),
				typed("failed", "number"),
				typed("interrupted", "number"),
				typed("replays", "number"),
				typed("last_error", "string"),
			)),
		)),
		// An insert has its seq filled in by now. An upsert with operators has not.
		doc("seq", doc("$gt", bson.Timestamp{})),
		op("$or",
			join(isPending, doc("retry_at", nil), doc("expires_at", nil), doc("frees_key", nil), doc("outcome", nil)),
			in("status", []string{stateReady, stateShelved}),
			join(isParked, isInLine),
			join(nowRetrying, having("retry_at", "date"), doc("expires_at", nil)),
			join(nowAbandoned, having("reason", "string")),
			join(nowPublished, having("expires_at", "date")),
		),
	)
}

// limits are those of [evtoutbox.Message.Validate]. The server repeats a rule that
// fails in the error's details, so each carries its own explanation.
func limits() []bson.D {
	const (
		maxTextBytes    = 255
		maxHeaders      = 128
		maxHeaderBytes  = 32 << 10
		maxMessageBytes = 8 << 20

		cleanText  = `\A(?! )[^\x00-\x1f\x7f-\x9f]*+(?<! )\z`
		cleanRule  = "no control characters and no space at either end"
		headerName = `\A(?!(?i:outbox-))[A-Za-z0-9!#$%&'*+.^_\x60|~-]+\z`
	)
	field := func(name, rule string, schema ...bson.D) bson.D {
		return doc(name, join(doc("description", name+" "+rule), join(schema...)))
	}
	holds := func(rule string, condition bson.D) bson.D {
		return doc("$expr", doc("$let", join(doc("vars", doc("rule", rule)), doc("in", condition))))
	}
	bytesOf := func(value any) bson.D { return op("$ifNull", doc("$binarySize", value), 0) }
	sized := func(name string, value any) bson.D {
		return holds(name+" must be at most 255 bytes long", op("$lte", bytesOf(value), maxTextBytes))
	}
	eachHeader := func(value bson.D) bson.D {
		return doc("$map", join(doc("input", op("$ifNull", "$headers", bson.A{})), doc("in", value)))
	}
	var (
		id           = doc("$toString", "$_id")
		isString     = doc("bsonType", "string")
		isClean      = doc("pattern", cleanText)
		headerNames  = eachHeader(doc("$toLower", "$$this.name"))
		headerBytes  = doc("$sum", eachHeader(op("$add", bytesOf("$$this.name"), bytesOf("$$this.value"))))
		messageBytes = op("$add", bytesOf(id), bytesOf("$topic"), bytesOf("$ordering_key"), bytesOf("$payload"), headerBytes)
		storedBytes  = doc("$bsonSize", "$$ROOT")
	)
	return []bson.D{
		doc("$jsonSchema", doc("properties", join(
			field("_id", "must not be empty, and have "+cleanRule, doc("minLength", 1), isClean),
			field("topic", "must not be empty, and have "+cleanRule, doc("minLength", 1), isClean),
			field("ordering_key", "must have "+cleanRule, isClean),
			field("priority", "must be a whole number from -32768 to 32767",
				doc("minimum", math.MinInt16), doc("maximum", math.MaxInt16), doc("multipleOf", 1)),
			field("headers", "must be an array of at most 128 {name, value}",
				doc("bsonType", []string{"array", "null"}), doc("maxItems", maxHeaders),
				doc("items", join(doc("bsonType", "object"), doc("required", []string{"name", "value"}), doc("properties", join(
					field("name", "must be an HTTP token that does not begin with Outbox-", isString, doc("pattern", headerName)),
					field("value", "must be a string with "+cleanRule, isString, isClean),
				)))),
			),
		))),
		sized("_id", id), sized("topic", "$topic"), sized("ordering_key", "$ordering_key"),
		op("$or", doc("headers", nil), op("$and",
			holds("headers must hold at most 32768 bytes", op("$lte", headerBytes, maxHeaderBytes)),
			holds("headers must have names that differ by more than case",
				op("$eq", doc("$size", op("$setUnion", headerNames)), doc("$size", "$headers"))),
		)),
		holds("payload must leave the whole message within 8388608 bytes", op("$or",
			op("$lte", storedBytes, maxMessageBytes),
			op("$and", op("$lte", messageBytes, maxMessageBytes), op("$lte", storedBytes, maxDocumentBytes)),
		)),
		op("$or", doc("deliver_after", nil), doc("deliver_after", join(
			doc("$gt", time.Time{}), doc("$lt", time.Date(10000, 1, 1, 0, 0, 0, 0, time.UTC)),
		))),
	}
}
