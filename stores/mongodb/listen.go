package mongodb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
)

const (
	// heartbeat is how long the server may hold a request when it has no news.
	heartbeat = 2 * time.Second
	// listenTimeout is the silence after which the connection is taken for dead.
	listenTimeout = heartbeat + 3*time.Second
)

// Listen implements [evtoutbox.Listener] with a change stream, which keeps one of the
// client's connections busy, and which the stores on that client share. It hears of inserts,
// retries and replays once a majority has them, and receives nothing of their contents.
func (s *table) Listen(ctx context.Context, wake func()) error {
	err := s.streams.listen(ctx, scope{s.database, s.collection}, wake)
	return fmt.Errorf("listen: %w", s.explain(cmp.Or(ctx.Err(), err)))
}

// isNews matches a new message, and one that a repair has let go. A relay's own writes never
// raise the epoch of a message and make it ready at once. The server logs an update as a
// replacement if that is shorter.
func isNews() bson.D {
	isRepaired := func(fields string) bson.D {
		return join(in(fields+".status", []string{statePending, stateReady}), doc(fields+".epoch", doc("$gte", 1)))
	}
	return op("$or",
		join(doc("operationType", "insert"), doc("fullDocument.seq", doc("$type", "timestamp"))),
		join(doc("operationType", "update"), isRepaired("updateDescription.updatedFields")),
		join(doc("operationType", "replace"), isRepaired("fullDocument")),
	)
}

// watch runs one change stream until it fails or the context ends.
func watch(ctx context.Context, client *mongo.Client, within scope, opened func(), heard func(scope)) error {
	opening, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	stream, err := openStream(opening, client, within)
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = stream.Close(closing)
	}()
	for opened(); ; {
		written, err := hear(ctx, stream)
		if err != nil {
			return err
		}
		for each := range written {
			heard(each)
		}
	}
}

func openStream(ctx context.Context, client *mongo.Client, within scope) (*mongo.ChangeStream, error) {
	pipeline, opts := []bson.D{match(isNews()), project("_id", "ns")}, options.ChangeStream().SetMaxAwaitTime(heartbeat)
	db := client.Database(cmp.Or(within.database, "admin"), options.Database().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Majority()).
		SetRegistry(bson.NewRegistry()).SetBSONOptions(&options.BSONOptions{}))
	switch {
	case within.collection != "":
		return db.Collection(within.collection).Watch(ctx, pipeline, opts)
	case within.database != "":
		return db.Watch(ctx, pipeline, opts)
	}
	// The client's own Watch would use its read preference, read concern and codecs.
	return db.Watch(ctx, pipeline, opts.SetCustomPipeline(bson.M{"allChangesForCluster": true}))
}

// hear takes one reply from the server, and returns the collections that it tells of.
func hear(ctx context.Context, stream *mongo.ChangeStream) (map[scope]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	written := map[scope]bool{}
	for more := stream.TryNext(ctx); more; more = stream.RemainingBatchLength() > 0 && stream.TryNext(ctx) {
		written[scope{text(stream.Current.Lookup("ns", "db")), text(stream.Current.Lookup("ns", "coll"))}] = true
	}
	switch {
	case errors.Is(stream.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("the server has been silent for %s: %w", listenTimeout, context.DeadlineExceeded)
	case len(written) == 0 && stream.Err() == nil && stream.ID() == 0:
		return nil, errors.New("the collection has been dropped or renamed")
	}
	return written, stream.Err()
}
