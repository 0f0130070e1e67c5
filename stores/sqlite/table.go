package sqlite

import (
	"database/sql"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// table is all that an outbox and an inbox have in common.
type table struct {
	names     *names
	db        *sql.DB
	retention time.Duration
	turns     *turns
	finder    *finder
	file      atomic.Pointer[file]

	// doubtful is the token of a claim whose commit failed, and may have happened all the same.
	doubtful atomic.Pointer[int64]

	// These are where recovery goes on from, among parked keys, shelved topics and IDs.
	sweptKey, sweptTopic atomic.Pointer[string]
	sweptID              atomic.Pointer[any]
}

var _ storekit.Formatted = (*table)(nil)

func newTable(db *sql.DB, kind string, cfg Config) (*table, error) {
	if db == nil {
		return nil, fmt.Errorf("%w: the database is nil; only NewProducer works without one", evtoutbox.ErrSetup)
	}
	if err := storekit.NotNegative("Retention", cfg.Retention); err != nil {
		return nil, err
	}
	names, err := newNames(kind, cfg)
	if err != nil {
		return nil, err
	}
	s := &table{names: names, db: db, retention: cfg.Retention, turns: &turns{taken: make(chan struct{}, 1)}, finder: newFinder()}
	s.sweptKey.Store(new(""))
	s.sweptTopic.Store(new(""))
	s.sweptID.Store(new(any("")))
	return s, nil
}
