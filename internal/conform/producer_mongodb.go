package conform

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

type mongoDatabase struct {
	db   *mongo.Database
	name string
}

func (m mongoDatabase) now(ctx context.Context) (time.Time, error) {
	var hello struct {
		LocalTime time.Time `bson:"localTime"`
	}
	err := m.db.RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello)
	return hello.LocalTime, err
}

// pulse is a majority write, since those can stall for seconds on a busy server
// that still answers reads at once.
func (m mongoDatabase) pulse(ctx context.Context, scratch string) error {
	pulses := m.db.Collection(scratch, options.Collection().SetWriteConcern(writeconcern.Majority()))
	_, err := pulses.UpdateByID(ctx, m.name, bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
	return err
}

func (m mongoDatabase) begin(context.Context) (transaction, error) {
	session, err := m.db.Client().StartSession()
	if err != nil {
		return nil, err
	}
	durable := options.Transaction().SetWriteConcern(writeconcern.Majority()).SetReadPreference(readpref.Primary())
	return mongoTransaction{session: session, outbox: m.db.Collection(m.name)}, session.StartTransaction(durable)
}

func (m mongoDatabase) spoil(ctx context.Context, id string) error {
	update := bson.M{"$set": bson.M{"headers": mongoHeaders(map[string]string{reservedHeader: "x"})}}
	_, err := m.db.Collection(m.name).UpdateByID(ctx, id, update, options.UpdateOne().SetBypassDocumentValidation(true))
	return err
}

// dropAll looks again until nothing is left, since the last write of a relay that
// was killed can make a collection anew.
func (m mongoDatabase) dropAll(ctx context.Context) error {
	for {
		names, err := m.db.ListCollectionNames(ctx, bson.M{"name": bson.Regex{Pattern: "^" + m.name}})
		for i := 0; err == nil && i < len(names); i++ {
			err = m.db.Collection(names[i]).Drop(ctx)
		}
		if err != nil || len(names) == 0 {
			return err
		}
	}
}

type mongoTransaction struct {
	session *mongo.Session
	outbox  *mongo.Collection
}

func (tx mongoTransaction) insert(ctx context.Context, msgs []message) ([]string, error) {
	documents, ids := make([]bson.M, len(msgs)), make([]string, len(msgs))
	for i, m := range msgs {
		document := bson.M{"_id": m.id, "topic": m.topic, "payload": m.payload, "priority": m.priority, "status": "pending", "seq": bson.Timestamp{}}
		documents[i], ids[i] = document, m.id
		if m.plain {
			id := bson.NewObjectID()
			document["_id"], document["payload"], ids[i] = id, string(m.payload), id.Hex()
		}
		if m.key != "" {
			document["ordering_key"] = m.key
		}
		if m.headers != nil {
			document["headers"] = mongoHeaders(m.headers)
		}
		if !m.deliverAfter.IsZero() {
			document["deliver_after"] = m.deliverAfter
		}
	}
	_, err := tx.outbox.InsertMany(mongo.NewSessionContext(ctx, tx.session), documents)
	return ids, err
}

func (tx mongoTransaction) Commit(ctx context.Context) error {
	return tx.session.CommitTransaction(ctx)
}

func (tx mongoTransaction) Rollback(ctx context.Context) error {
	defer tx.session.EndSession(ctx)
	return tx.session.AbortTransaction(ctx)
}

func mongoHeaders(headers map[string]string) (list bson.A) {
	for name, value := range headers {
		list = append(list, bson.D{{Key: "name", Value: name}, {Key: "value", Value: value}})
	}
	return list
}
