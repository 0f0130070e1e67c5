package mongodb

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Users' text is only ever the operand of a query operator or of $literal, where
// a leading "$" means nothing.

// doc makes a document of one field, and join one of several.
func doc(name string, value any) bson.D { return bson.D{{Key: name, Value: value}} }
func join(docs ...bson.D) bson.D        { return orEmpty(slices.Concat(docs...)) }

// op makes an expression, such as op("$add", a, b).
func op(name string, operands ...any) bson.D { return doc(name, bson.A(operands)) }

func in[T any](field string, values []T) bson.D {
	return doc(field, doc("$in", orEmpty(values)))
}

func notIn[T any](field string, values []T) bson.D {
	return doc(field, doc("$nin", orEmpty(values)))
}

// orEmpty keeps a nil slice from being sent as null.
func orEmpty[T any](values []T) []T {
	if values == nil {
		return []T{}
	}
	return values
}

func among(ids []documentID, condition bson.D) bson.D {
	return join(doc("_id", doc("$in", idArray(ids))), condition)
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
