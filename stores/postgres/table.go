package postgres

import (
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// table is all that an outbox and an inbox have in common.
type table struct {
	names       *names
	connections *connections
	// listenConnections is nil unless there is a pool just for listening.
	listenConnections *connections
	retention         time.Duration
	noNotify          bool

	bookmark atomic.Pointer[bookmark]
	shelf    shelfDirectory
	clutter  clutter
	unheard  unheardClaims
	// sweptUpTo is the parked key after which the next sweep goes on.
	sweptUpTo atomic.Value
}

func newTable(pool *pgxpool.Pool, kind string, cfg Config) (*table, error) {
	if pool == nil {
		return nil, evtoutbox.BadSetting("pool", "is nil; only NewProducer works without one")
	}
	if err := storekit.NotNegative("Retention", cfg.Retention); err != nil {
		return nil, err
	}
	names, err := newNames(kind, cfg)
	if err != nil {
		return nil, err
	}
	s := &table{names: names, connections: &connections{pool: pool}, retention: cfg.Retention, noNotify: cfg.NoNotify}
	s.shelf.topics, s.clutter.blocked = map[string]shelvedTopic{}, map[string]int64{}
	if cfg.ListenPool != nil {
		s.listenConnections = &connections{pool: cfg.ListenPool}
	}
	return s, nil
}
