package mongodb

import (
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// formatVersion is the number of migrations that this release knows.
const formatVersion = 1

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

type index struct {
	name        string
	key, filter bson.D
	sparse      bool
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
	readyIndex   = index{name: "ready", key: byRank, filter: isReady}
	lineIndex    = index{name: "line", key: byLine, filter: isInLine}
	listedIndex  = index{name: "listed", key: join(ascending("outcome"), byDelivery)}
	datedIndex   = index{name: "dated", key: join(ascending("outcome"), byWriting), filter: isDated}
	parkedIndex  = index{name: "parked", key: byLine, filter: isParked}
	shelvedIndex = index{name: "shelved", key: byShelf, filter: isShelved}

	// In each status, the times that come before the one that matters are missing.
	timedIndex = index{
		name: "timed", key: ascending("status", "expires_at", "retry_at", "deliver_after", "seq"),
		filter: op("$or", isScheduled, in("status", []string{stateWaiting, stateAbandoned, statePublished})),
	}
	interruptedIndex = index{name: "interrupted", key: ascending("interrupted"), sparse: true}
	// suspectsIndex stands in for that one under the strict Stable API, which has no
	// sparse indexes. Only a client in that mode makes it, and the format does not need it.
	suspectsIndex = index{name: "suspects", key: doc("interrupted", -1), filter: doc("interrupted", doc("$gte", 1))}

	indexes = []index{readyIndex, lineIndex, listedIndex, datedIndex, parkedIndex, shelvedIndex, timedIndex, interruptedIndex}
)

// timer is a part of the timed index, and the field by which that part is sorted.
type timer struct {
	field  string
	filter bson.D
}

var (
	scheduledTimer = timer{"deliver_after", isScheduled}
	retryTimer     = timer{"retry_at", isWaiting}
	expiryTimer    = timer{"expires_at", isPublished}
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
}

const formatID = "format"

func (i index) spec() bson.D {
	if i.filter == nil {
		return join(doc("name", i.name), doc("key", i.key), doc("sparse", i.sparse))
	}
	return join(doc("name", i.name), doc("key", i.key), doc("partialFilterExpression", i.filter))
}

// strictSpec does without the option sparse, which the strict Stable API refuses even if it is false.
func (i index) strictSpec() bson.D {
	if i.name == interruptedIndex.name {
		i = suspectsIndex
	}
	return slices.DeleteFunc(i.spec(), func(option bson.E) bool { return option.Key == "sparse" })
}

func createIndexes(collection string, specs ...bson.D) bson.D {
	return join(doc("createIndexes", collection), doc("indexes", specs))
}

func migrations(kind, name string) []migration {
	// "moderate" lets the relay abandon a document that bypassed the validator.
	validation := join(doc("validator", validator()), doc("validationLevel", "moderate"), doc("validationAction", "error"))
	record := join(
		doc("q", doc("_id", formatID)),
		doc("u", join(
			doc("$setOnInsert", doc("kind", kind)),
			doc("$max", join(doc("version", 1), doc("oldest_compatible", 1))),
		)),
		doc("upsert", true),
	)
	return []migration{{
		{body: join(doc("create", name), validation), ifExists: join(doc("collMod", name), validation)},
		{body: createIndexes(name, column(indexes, index.spec)...), ifStrict: createIndexes(name, column(indexes, index.strictSpec)...)},
		{body: join(doc("createIndexes", name+claimsSuffix),
			op("indexes", join(doc("name", ticketsIndex), doc("key", ascending("tickets")), doc("unique", true))))},
		{body: join(doc("update", name+formatSuffix), doc("updates", []bson.D{record}), doc("writeConcern", doc("w", "majority")))},
	}}
}
