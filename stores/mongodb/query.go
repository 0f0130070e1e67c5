package mongodb

import (
	"context"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// collection reads the primary's latest state. Its writes wait only for the primary, and
// are for changes whose rollback costs at most a duplicate.
type collection struct{ *mongo.Collection }

// durable reads only what a majority has, and waits for one when it writes. Since the oplog
// is replicated in order, all that the primary held before is then safe from rollback too.
func (c collection) durable() collection {
	return collection{c.Clone(options.Collection().SetWriteConcern(journaledMajority()).SetReadConcern(readconcern.Majority()))}
}

// journaledMajority names the journal, which a replica set can be told to leave out
// of a plain majority.
func journaledMajority() *writeconcern.WriteConcern {
	return &writeconcern.WriteConcern{W: "majority", Journal: new(true)}
}

// find runs a pipeline on the index that the hint names.
func (c collection) find(ctx context.Context, hint any, pipeline ...bson.D) (found []bson.Raw, err error) {
	const oneBatch = 1 << 20 // All at once, up to the server's 16 MiB.
	cursor, err := c.Aggregate(ctx, pipeline, options.Aggregate().SetHint(hint).SetBatchSize(oneBatch))
	if err != nil {
		return nil, err
	}
	defer cursor.Close(ctx)
	found = make([]bson.Raw, 0, cursor.RemainingBatchLength())
	for cursor.Next(ctx) {
		found = append(found, slices.Clone(cursor.Current))
	}
	return found, cursor.Err()
}

// first returns the first document that a pipeline finds, or nil.
func (c collection) first(ctx context.Context, index string, pipeline ...bson.D) (bson.Raw, error) {
	found, err := c.find(ctx, index, append(pipeline, limit(1))...)
	if len(found) == 0 {
		return nil, err
	}
	return found[0], err
}

func (c collection) ids(ctx context.Context, index string, pipeline ...bson.D) ([]documentID, error) {
	found, err := c.find(ctx, index, append(pipeline, project("_id"))...)
	return column(found, idIn), err
}

// update changes the documents that a filter on _id matches, and returns their
// number. It is atomic for each document, not for all together.
func (c collection) update(ctx context.Context, filter bson.D, change any) (int, error) {
	result, err := c.UpdateMany(ctx, filter, change, options.UpdateMany().SetHint(idIndex))
	if err != nil {
		return 0, err
	}
	return int(result.MatchedCount), nil
}

// upsert reports whether it changed or made the document.
func (c collection) upsert(ctx context.Context, id bson.D, change []bson.D) (bool, error) {
	result, err := c.UpdateOne(ctx, id, change, options.UpdateOne().SetUpsert(true))
	return err == nil && result.ModifiedCount+result.UpsertedCount > 0, err
}

func (c collection) remove(ctx context.Context, filter bson.D) (int, error) {
	result, err := c.DeleteMany(ctx, filter, options.DeleteMany().SetHint(idIndex))
	if err != nil {
		return 0, err
	}
	return int(result.DeletedCount), nil
}

// Users' text is only ever the operand of a query operator or of $literal, where
// a leading "$" means nothing.

// doc makes a document of one field, and join one of several.
func doc(name string, value any) bson.D { return bson.D{{Key: name, Value: value}} }
func join(docs ...bson.D) bson.D        { return orEmpty(slices.Concat(docs...)) }

// op makes an expression, such as op("$add", a, b).
func op(name string, operands ...any) bson.D { return doc(name, bson.A(operands)) }

func in[T any](field string, values []T) bson.D    { return doc(field, doc("$in", orEmpty(values))) }
func notIn[T any](field string, values []T) bson.D { return doc(field, doc("$nin", orEmpty(values))) }

// orEmpty keeps a nil slice from being sent as null.
func orEmpty[T any](values []T) []T {
	if values == nil {
		return []T{}
	}
	return values
}

func match(conditions ...bson.D) bson.D { return doc("$match", join(conditions...)) }
func sortBy(order bson.D) bson.D        { return doc("$sort", order) }
func limit(count int) bson.D            { return doc("$limit", count) }
func set(fields ...bson.D) bson.D       { return doc("$set", join(fields...)) }
func literal(value any) bson.D          { return doc("$literal", value) }

func group(by any, fields ...bson.D) bson.D {
	return doc("$group", join(doc("_id", by), join(fields...)))
}

// unionWith takes no hint, so only one index should be able to serve its pipeline.
func unionWith(of collection, pipeline ...bson.D) bson.D {
	return doc("$unionWith", join(doc("coll", of.Name()), doc("pipeline", pipeline)))
}

// ascending is an index's key or a sort's order. It also serves as a projection.
func ascending(fields ...string) bson.D {
	return column(fields, func(field string) bson.E { return bson.E{Key: field, Value: 1} })
}

// project keeps only these fields, so that an index can cover the query.
func project(fields ...string) bson.D {
	if slices.Contains(fields, "_id") {
		return doc("$project", ascending(fields...))
	}
	return doc("$project", join(ascending(fields...), doc("_id", 0)))
}

// fromNow is a time on the server's clock, rounded up to a millisecond.
func fromNow(delay time.Duration) bson.D {
	millis := delay.Milliseconds()
	if delay%time.Millisecond > 0 {
		millis++
	}
	return op("$add", "$$NOW", millis)
}

// increment adds one to counters in a pipeline. A counter that is missing is zero.
func increment(fields ...string) bson.D {
	return column(fields, func(field string) bson.E {
		return bson.E{Key: field, Value: op("$add", op("$ifNull", "$"+field, 0), 1)}
	})
}

// unset removes fields within a pipeline's $set.
func unset(fields ...string) bson.D {
	return column(fields, func(field string) bson.E { return bson.E{Key: field, Value: "$$REMOVE"} })
}

func column[Row, Value any](rows []Row, value func(Row) Value) []Value {
	values := make([]Value, len(rows))
	for i, row := range rows {
		values[i] = value(row)
	}
	return values
}
