package mongodb

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// Config names an outbox and tunes it. The zero value is ready to use.
type Config struct {
	// Collection is the outbox's name, "outbox" by default. The outbox also uses
	// the collections of that name followed by ".claims", ".paused" and ".format".
	Collection string

	// Retention is how long a published message is kept, and so how long its ID
	// is known as a duplicate. By default it is deleted at once.
	Retention time.Duration

	// Enqueue has the size limit and the enqueue hook.
	Enqueue evtoutbox.EnqueueConfig
}

// Store is an outbox in MongoDB. It is safe for concurrent use.
type Store struct {
	*Producer
	*table
}

var _ storekit.Outbox[*mongo.Session] = (*Store)(nil)

// New returns a store in the database, whose client stays the caller's to
// disconnect. It does not touch the server.
func New(db *mongo.Database, cfg Config) (*Store, error) {
	table, err := newTable(db, storekit.KindOutbox, cfg)
	if err != nil {
		return nil, err
	}
	producer, err := NewProducer(db.Name(), cfg)
	if err != nil {
		return nil, err
	}
	return &Store{Producer: producer, table: table}, nil
}
