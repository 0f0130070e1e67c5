package postgres

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/jackc/pgx/v5/pgxpool"
)

// shared is what all the stores on one pool have in common. It refers to the pool only
// while something listens, so that both can be collected.
type shared struct {
	// tables counts the distinct names that stores have been made for.
	tables atomic.Int64
	named  sync.Map

	spares atomic.Int32
	// seekingSpare lets one caller at a time wait in countSpare.
	seekingSpare semaphore
	// dialsHanging says that the pool's dials were hanging when it was last asked.
	dialsHanging atomic.Bool

	// migrating keeps the pool from filling up with migrations, which wait for each other.
	migrating semaphore

	// server is nil unless a [Server] made the pool.
	server *Server

	mu sync.Mutex
	// listeners has a listener for each ListenPool. The key nil stands for this pool itself.
	listeners map[*shared]*listener
}

var sharedByPool sync.Map // weak.Pointer[pgxpool.Pool] → *shared

func connectionsOf(pool *pgxpool.Pool) *connections {
	key := weak.Make(pool)
	value, known := sharedByPool.LoadOrStore(key, &shared{
		seekingSpare: make(semaphore, 1), migrating: make(semaphore, 2), listeners: map[*shared]*listener{},
	})
	if !known {
		runtime.AddCleanup(pool, func(key weak.Pointer[pgxpool.Pool]) { sharedByPool.Delete(key) }, key)
	}
	state, _ := value.(*shared)
	return &connections{pool: pool, shared: state}
}

func (s *shared) count(table *names) {
	if _, known := s.named.LoadOrStore(table.qualified(""), nil); !known {
		s.tables.Add(1)
	}
}

// semaphore admits as many as its capacity, in order of arrival.
type semaphore chan struct{}

func (s semaphore) enter(ctx context.Context) error {
	select {
	case s <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (s semaphore) tryEnter() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s semaphore) leave() { <-s }
