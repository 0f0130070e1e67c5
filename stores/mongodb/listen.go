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
// retries and replays once a majority has them, and receives no payloads. It stores no resume
// token, and ends after five seconds without a reply.
func (s *table) Listen(ctx context.Context, wake func()) error {
	err := s.streams.listen(ctx, scope{s.database, s.collection}, func(oldest sequence) {
		s.arrivals.include(oldest)
		wake()
	})
	return fmt.Errorf("listen: %w", s.explain(cmp.Or(ctx.Err(), err)))
}

// isWakeEvent matches a new message, and one that was retried or replayed. A relay's own writes never
// raise the epoch of a message and make it ready at once. The server logs an update as a
// replacement if that is shorter.
func isWakeEvent() bson.D {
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
func watch(ctx context.Context, client *mongo.Client, within scope, opened func(), notify func(scope, sequence)) error {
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
		written, err := readEvents(ctx, stream)
		if err != nil {
			return err
		}
		for each, oldest := range written {
			notify(each, oldest)
		}
	}
}

func openStream(ctx context.Context, client *mongo.Client, within scope) (*mongo.ChangeStream, error) {
	pipeline, opts := []bson.D{match(isWakeEvent()), project("_id", "ns", "operationType", "fullDocument.seq")}, options.ChangeStream().SetMaxAwaitTime(heartbeat)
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

// readEvents takes one reply from the server, and returns the collections that it tells of. Each has the
// lowest seq that was inserted there, or zero if a message was repaired.
func readEvents(ctx context.Context, stream *mongo.ChangeStream) (map[scope]sequence, error) {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	written := map[scope]sequence{}
	for more := stream.TryNext(ctx); more; more = stream.RemainingBatchLength() > 0 && stream.TryNext(ctx) {
		event, seq := stream.Current, sequence(0)
		if text(event.Lookup("operationType")) == "insert" {
			seq = sequenceOf(event.Lookup("fullDocument", "seq"))
		}
		to := scope{text(event.Lookup("ns", "db")), text(event.Lookup("ns", "coll"))}
		if oldest, known := written[to]; !known || seq < oldest {
			written[to] = seq
		}
	}
	switch {
	case errors.Is(stream.Err(), context.DeadlineExceeded):
		return nil, fmt.Errorf("the server has been silent for %s: %w", listenTimeout, context.DeadlineExceeded)
	case len(written) == 0 && stream.Err() == nil && stream.ID() == 0:
		return nil, errors.New("the collection has been dropped or renamed")
	}
	return written, stream.Err()
}
