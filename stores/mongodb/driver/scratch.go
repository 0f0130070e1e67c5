package driver

import (
	"context"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

// This file is for demo and conform, which work in collections of their own.

// drop looks again until nothing is left, since the last write of a relay that
// was killed can create a collection again.
func (db database) drop(ctx context.Context, prefix string) error {
	for {
		names, err := db.ListCollectionNames(ctx, bson.M{"name": bson.Regex{Pattern: "^" + prefix}})
		for i := 0; err == nil && i < len(names); i++ {
			err = db.Collection(names[i]).Drop(ctx)
		}
		if err != nil || len(names) == 0 {
			return err
		}
	}
}

type orders struct {
	db     database
	outbox *mongodb.Store
}

func (o orders) collection() *mongo.Collection { return o.db.Collection(o.db.collection + "_orders") }

func (o orders) Create(ctx context.Context) error {
	return o.db.CreateCollection(ctx, o.collection().Name())
}

func (o orders) Place(ctx context.Context, id, customer string, work func(driverkit.Enqueue) error) error {
	return o.db.transact(ctx, func(session *mongo.Session) error {
		if _, err := o.collection().InsertOne(mongo.NewSessionContext(ctx, session), bson.M{"_id": id, "customer": customer}); err != nil {
			return err
		}
		return work(driverkit.Within(session, o.outbox))
	})
}

func (o orders) IDs(ctx context.Context) (ids []string, err error) {
	err = o.collection().Distinct(ctx, "_id", bson.M{}).Decode(&ids)
	return ids, err
}

func (db database) conform() driverkit.Conform {
	return driverkit.Conform{
		Insert: driverkit.Transactions(db.transact, evtoutbox.EnqueuerFunc[*mongo.Session](db.insert)),
		Now:    db.now, Pulse: db.pulse, SetHeaders: db.setHeaders,
	}
}

func (db database) now(ctx context.Context) (time.Time, error) {
	var hello struct {
		LocalTime time.Time `bson:"localTime"`
	}
	err := db.RunCommand(ctx, bson.M{"hello": 1}).Decode(&hello)
	return hello.LocalTime, err
}

// pulse is a majority write, since those can stall for seconds on a busy server
// that still answers reads at once.
func (db database) pulse(ctx context.Context, scratch string) error {
	pulses := db.Collection(scratch, options.Collection().SetWriteConcern(writeconcern.Majority()))
	_, err := pulses.UpdateByID(ctx, db.collection, bson.M{"$inc": bson.M{"n": 1}}, options.UpdateOne().SetUpsert(true))
	return err
}

func (db database) setHeaders(ctx context.Context, id string, headers map[string]string) error {
	update := bson.M{"$set": bson.M{"headers": headerList(headers)}}
	_, err := db.Collection(db.collection).UpdateByID(ctx, id, update, options.UpdateOne().SetBypassDocumentValidation(true))
	return err
}

// insert writes by the producer contract, with nothing of the store.
func (db database) insert(ctx context.Context, session *mongo.Session, msgs ...evtoutbox.Message) ([]evtoutbox.Receipt, error) {
	documents, receipts := make([]bson.M, len(msgs)), make([]evtoutbox.Receipt, len(msgs))
	for i, m := range msgs {
		document := bson.M{"_id": m.ID, "topic": m.Topic, "payload": m.Payload, "priority": m.Priority, "status": "pending", "seq": bson.Timestamp{}}
		documents[i], receipts[i].ID = document, m.ID
		if m.ID == "" {
			id := bson.NewObjectID()
			document["_id"], document["payload"], receipts[i].ID = id, string(m.Payload), id.Hex()
		}
		if m.Key != "" {
			document["ordering_key"] = m.Key
		}
		if m.Headers != nil {
			document["headers"] = headerList(m.Headers)
		}
		if !m.DeliverAfter.IsZero() {
			document["deliver_after"] = m.DeliverAfter
		}
	}
	_, err := db.Collection(db.collection).InsertMany(mongo.NewSessionContext(ctx, session), documents)
	return receipts, err
}

func headerList(headers map[string]string) (list bson.A) {
	for name, value := range headers {
		list = append(list, bson.D{{Key: "name", Value: name}, {Key: "value", Value: value}})
	}
	return list
}
