package mongodb

import (
	"math"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// latestFormat is the number of migrations that this release knows. The second is for
// short messages, which only an outbox takes.
func latestFormat(kind string) int {
	if kind == storekit.KindOutbox {
		return 2
	}
	return 1
}

// The values of a document's status field. A claim does not change it.
const (
	statePending   = "pending" // As a producer wrote it.
	stateReady     = "ready"   // Come due, or no longer parked.
	stateWaiting   = "waiting"
	stateParked    = "parked"
	stateShelved   = "shelved"
	stateAbandoned = "abandoned"
	statePublished = "published"
)

// MongoDB uses a partial index only for a query that repeats its filter, so each
// filter is written once, here. Equality with null also matches a missing field.
var (
	isReady     = isReadyAnd(nil)
	isDated     = doc("deliver_after", doc("$gte", bson.DateTime(math.MinInt64)))
	isScheduled = join(isPending, isDated)
	isPending   = doc("status", statePending)
	isShort     = doc("status", nil) // See short.go.
	isUntouched = in("status", []any{statePending, nil})
	isWaiting   = doc("status", stateWaiting)
	isInLine    = join(doc("ordering_key", doc("$gt", "")), doc("deliver_after", nil), doc("frees_key", nil))
	isParked    = doc("status", stateParked)
	isShelved   = doc("status", stateShelved)
	isAbandoned = doc("status", stateAbandoned)
	isPublished = doc("status", statePublished)

	byRank  = join(doc("priority", -1), doc("seq", 1))
	byLine  = ascending("ordering_key", "seq")
	byShelf = join(ascending("topic"), byRank)

	byWriting  = ascending("seq", "_id")
	byDelivery = join(ascending("deliver_after"), byWriting)
)

// isReadyAnd repeats the condition in each branch. Beside the $or, it would not narrow the scan.
func isReadyAnd(condition bson.D) bson.D {
	return op("$or", join(doc("status", stateReady), condition), join(isPending, doc("deliver_after", nil), condition))
}

// The outcome field repeats the last settle for the sake of lists. Unlike the status
// it survives parking and shelving, and no claim's query names it, so the planner
// never weighs its indexes for one.
var (
	nowRetrying  = join(isWaiting, doc("outcome", evtoutbox.StatusRetrying))
	nowAbandoned = join(isAbandoned, doc("outcome", evtoutbox.StatusAbandoned))
	nowPublished = join(isPublished, doc("outcome", evtoutbox.StatusPublished))

	isToBeSent   = in("outcome", []any{nil, evtoutbox.StatusRetrying})
	isUnfinished = in("outcome", []any{nil, evtoutbox.StatusRetrying, evtoutbox.StatusAbandoned})
)

// index is an index's specification, as createIndexes takes it.
type index struct {
	Name   string `bson:"name"`
	Key    bson.D `bson:"key"`
	Filter bson.D `bson:"partialFilterExpression,omitempty"`
	Sparse *bool  `bson:"sparse,omitempty"`
	Unique bool   `bson:"unique,omitempty"`
}

const (
	idIndex = "_id_"
	// ticketsIndex, on the claims collection, is what makes a claim exclusive.
	ticketsIndex = "tickets"
)

// A message that goes straight through is only ever in the first three. Yet a delete
// pays for every partial index, whether or not the document is in it, so there are
// few of them.
var (
	readyIndex   = index{Name: "ready", Key: byRank, Filter: isReady}
	lineIndex    = index{Name: "line", Key: byLine, Filter: isInLine}
	listedIndex  = index{Name: "listed", Key: join(ascending("outcome"), byDelivery), Sparse: new(false)}
	datedIndex   = index{Name: "dated", Key: join(ascending("outcome"), byWriting), Filter: isDated}
	parkedIndex  = index{Name: "parked", Key: byLine, Filter: isParked}
	shortIndex   = index{Name: "short", Key: byRank, Filter: isShort} // From format 2.
	shelvedIndex = index{Name: "shelved", Key: byShelf, Filter: isShelved}

	// In each status, the times that come before the one that matters are missing.
	timedIndex = index{
		Name: "timed", Key: ascending("status", "expires_at", "retry_at", "deliver_after", "seq"),
		Filter: op("$or", isScheduled, in("status", []string{stateWaiting, stateAbandoned, statePublished})),
	}
	interruptedIndex = index{Name: "interrupted", Key: ascending("interrupted"), Sparse: new(true)}
	// suspectsIndex stands in for that one under the strict Stable API, which has no
	// sparse indexes. Only a client in that mode makes it, and the format does not need it.
	suspectsIndex = index{Name: "suspects", Key: doc("interrupted", -1), Filter: doc("interrupted", doc("$gte", 1))}

	indexes = []index{readyIndex, lineIndex, listedIndex, datedIndex, parkedIndex, shelvedIndex, timedIndex, interruptedIndex}
)

// migration is the commands that make one format version. Each can be repeated,
// and run by several processes at once. The last records the version.
type migration []command

type command struct {
	body bson.D

	// ifExists is run if body finds that its collection exists.
	ifExists bson.D
	// ifStrict is run if the strict Stable API refuses body.
	ifStrict bson.D
	// scriptOnly marks what Migrate leaves to migrateOptional.
	scriptOnly bool
}

const formatID = "format"

// strict returns the index without the option sparse, which the strict Stable API refuses even if it is false.
func (i index) strict() index {
	if i.Name == interruptedIndex.Name {
		return suspectsIndex
	}
	i.Sparse = nil
	return i
}

func createIndexes(collection string, specs ...index) bson.D {
	return join(doc("createIndexes", collection), doc("indexes", specs))
}

func upsertCommand(collection string, id bson.D, change any) command {
	upsert := join(doc("q", id), doc("u", change), doc("upsert", true))
	return command{body: join(doc("update", collection), doc("updates", []bson.D{upsert}), doc("writeConcern", doc("w", "majority")))}
}

func validation(kind string, format int) bson.D {
	// "moderate" lets the relay abandon a document that bypassed the validator.
	return join(doc("validator", validator(kind, format)), doc("validationLevel", "moderate"), doc("validationAction", "error"))
}

// migrations creates the collection with the validator of the given format. Scripts never
// change, so they give 1. Migrate gives the latest, since to change it later takes a privilege.
func migrations(kind, name string, format int) []migration {
	record := func(version int) command {
		change := join(doc("$setOnInsert", doc("kind", kind)), doc("$max", join(doc("version", version), doc("oldest_compatible", 1))))
		return upsertCommand(name+formatSuffix, doc("_id", formatID), change)
	}
	return []migration{{
		{body: join(doc("create", name), validation(kind, format)), ifExists: join(doc("collMod", name), validation(kind, format))},
		{body: createIndexes(name, indexes...), ifStrict: createIndexes(name, column(indexes, index.strict)...)},
		{body: createIndexes(name+claimsSuffix, index{Name: ticketsIndex, Key: ascending("tickets"), Unique: true})},
		record(1),
	}, {
		{body: createIndexes(name, shortIndex)},
		{body: join(doc("collMod", name), validation(kind, 2)), scriptOnly: true},
		record(2),
	}}[:latestFormat(kind)]
}

// maxDocumentBytes leaves room, under MongoDB's 16 MiB, for the store's fields.
const maxDocumentBytes = 9 << 20

// validator runs on every insert and update. Only a message as its producer wrote it
// is checked against the limits, so that settling stays cheap. A copy's original has been.
func validator(kind string, format int) bson.D {
	if kind == storekit.KindQueue {
		return shapeOf(kind)
	}
	touched := doc("status", doc("$ne", statePending))
	if format > 1 {
		touched = notIn("status", []any{statePending, nil})
	}
	return join(wellFormed(format), op("$and", op("$or", touched, doc("epoch", doc("$exists", true)), doc("$and", limits()))))
}

// shapeOf tells the documents of a kind of table from any others.
func shapeOf(kind string) bson.D {
	if kind == storekit.KindQueue {
		return join(wellFormed(1), doc("created_at", doc("$type", "date")))
	}
	return wellFormed(latestFormat(kind))
}

// wellFormed matches what a claim can find and a settle can write to.
func wellFormed(format int) bson.D {
	typed := func(field string, types ...string) bson.D { return doc(field, doc("bsonType", types)) }
	having := func(field, kind string) bson.D { return doc(field, doc("$type", kind)) }
	untried := join(doc("retry_at", nil), doc("expires_at", nil), doc("frees_key", nil), doc("outcome", nil))
	required, priority, status := []string{"topic", "payload", "priority", "status", "seq"}, typed("priority", "number"), typed("status", "string")
	states := op("$or",
		join(isPending, untried),
		in("status", []string{stateReady, stateShelved}),
		join(isParked, isInLine),
		join(nowRetrying, having("retry_at", "date"), doc("expires_at", nil)),
		join(nowAbandoned, having("reason", "string")),
		join(nowPublished, having("expires_at", "date")),
	)
	if format > 1 {
		required, priority, status = []string{"topic", "payload", "seq"}, typed("priority", "number", "null"), typed("status", "string", "null")
		// A relay of format 1 finds a message by its status, and abandons one that has no priority.
		// A short message also needs room for the two.
		states = op("$or",
			join(having("priority", "number"), states),
			join(isShort, untried, doc("$expr", op("$lte", doc("$bsonSize", "$$ROOT"), maxDocumentBytes-64))),
		)
	}
	return join(
		doc("$jsonSchema", join(
			doc("required", required),
			doc("properties", join(
				typed("_id", "string", "objectId"),
				typed("topic", "string"),
				typed("payload", "binData", "string"),
				typed("ordering_key", "string", "null"),
				priority,
				typed("deliver_after", "date", "null"),
				status,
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
		states,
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
