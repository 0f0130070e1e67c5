package demo

import (
	"context"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/mongodb"
)

type mongoShop struct {
	db     *mongo.Database
	orders *mongo.Collection
	outbox *mongodb.Producer
	name   string
}

func newMongoShop(db *mongo.Database, name string) (shop, error) {
	outbox, err := mongodb.NewProducer(db.Name(), mongodb.Config{Collection: name})
	return mongoShop{db: db, orders: db.Collection(name + ordersSuffix), outbox: outbox, name: name}, err
}

func (s mongoShop) place(ctx context.Context, o order, msg evtoutbox.Message) error {
	session, err := s.db.Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) {
		if _, err := s.orders.InsertOne(ctx, bson.M{"_id": o.id(), "customer": o.customer}); err != nil {
			return nil, err
		}
		if _, err := s.outbox.Enqueue(ctx, session, msg); err != nil || o.fate != rolledBack {
			return nil, err
		}
		return nil, session.AbortTransaction(ctx)
	})
	return err
}

func (s mongoShop) ping(ctx context.Context) error {
	_, err := s.collections(ctx)
	return err
}

func (s mongoShop) create(ctx context.Context) error {
	return s.db.CreateCollection(ctx, s.orders.Name())
}

func (s mongoShop) drop(ctx context.Context) error {
	names, err := s.collections(ctx)
	for i := 0; err == nil && i < len(names); i++ {
		err = s.db.Collection(names[i]).Drop(ctx)
	}
	return err
}

func (s mongoShop) collections(ctx context.Context) ([]string, error) {
	return s.db.ListCollectionNames(ctx, bson.M{"name": bson.Regex{Pattern: "^" + s.name}})
}

func (s mongoShop) orderIDs(ctx context.Context) (ids []string, err error) {
	err = s.orders.Distinct(ctx, "_id", bson.M{}).Decode(&ids)
	return ids, err
}
