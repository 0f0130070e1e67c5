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
)

const (
	// heartbeat is how long the server may hold a request when it has no news.
	heartbeat = 2 * time.Second
	// listenTimeout is the silence after which the connection is taken for dead.
	listenTimeout = heartbeat + 3*time.Second
)

// Listen implements [evtoutbox.Listener] with a change stream, which keeps one of
// the client's connections busy. It hears of inserts once a majority has them,
// and receives nothing of their contents.
func (s *table) Listen(ctx context.Context, wake func()) error {
	err := s.listen(withoutSession(ctx), wake)
	return fmt.Errorf("listen: %w", s.explain(cmp.Or(ctx.Err(), err)))
}

func (s *table) listen(ctx context.Context, wake func()) error {
	opening, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	stream, err := s.messages.durable().Watch(opening,
		[]bson.D{match(doc("operationType", "insert")), project("_id")},
		options.ChangeStream().SetMaxAwaitTime(heartbeat))
	if err != nil {
		return err
	}
	defer func() {
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = stream.Close(closing)
	}()
	wake()
	for {
		heard, err := hear(ctx, stream)
		if err != nil {
			return err
		}
		if heard {
			wake()
		}
	}
}

// hear takes one reply from the server, however many inserts it tells of.
func hear(ctx context.Context, stream *mongo.ChangeStream) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, listenTimeout)
	defer cancel()
	heard := stream.TryNext(ctx)
	for more := heard; more && stream.RemainingBatchLength() > 0; {
		more = stream.TryNext(ctx)
	}
	switch {
	case errors.Is(stream.Err(), context.DeadlineExceeded):
		return false, fmt.Errorf("the server has been silent for %s: %w", listenTimeout, context.DeadlineExceeded)
	case !heard && stream.Err() == nil && stream.ID() == 0:
		return false, errors.New("the collection has been dropped or renamed")
	}
	return heard, stream.Err()
}
