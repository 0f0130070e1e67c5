package sqlite

import (
	"context"
	"database/sql"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"
)

// Each connection keeps its own copy of the whole schema, which is large where there are
// hundreds of tables. So however many stores there are, only a few calls read at once.
const (
	maxReads = 3
	maxScans = 2 // Lists and counts, which may be long, do not hold up the other reads.

	maxConnections = maxReads + maxScans + 1

	fewFiles = 25
)

// database is what all the stores on one *sql.DB share.
type database struct {
	file         atomic.Pointer[file]
	turns        turns
	reads, scans semaphore
	soleUse      semaphore
	listener     listener
}

// databases maps weak.Pointer[sql.DB] to *database, since a pool does not tell when it is closed.
var databases sync.Map

func databaseOf(db *sql.DB) *database {
	key := weak.Make(db)
	stored, known := databases.LoadOrStore(key, &database{
		turns: turns{taken: make(semaphore, 1)}, reads: make(semaphore, maxReads), scans: make(semaphore, maxScans),
		soleUse: make(semaphore, 1),
	})
	if !known {
		runtime.AddCleanup(db, databases.Delete, any(key))
	}
	shared, _ := stored.(*database)
	return shared
}

// withFewConnections is withSession for short work. In a process that listens to many files, such
// work shares one connection to each: a second, once opened, holds a descriptor for good.
func (s *table) withFewConnections(ctx context.Context, work func(*session)) error {
	if listenedFiles.Load() > fewFiles {
		if err := s.soleUse.lock(ctx); err != nil {
			return err
		}
		defer s.soleUse.unlock()
	}
	return s.withSession(ctx, work)
}
