package sqlitefile

import (
	"database/sql"
	"sync"
)

// pools has the *Watch of each *sql.DB that keeps to one file.
var pools sync.Map

// Register notes a pool's watch, until [Unregister].
func Register(db *sql.DB, watch *Watch) { pools.Store(db, watch) }

// Unregister is for when the pool is closed.
func Unregister(db *sql.DB) { pools.Delete(db) }

// WatchOf returns nil for a pool that is not registered.
func WatchOf(db *sql.DB) *Watch {
	found, _ := pools.Load(db)
	watch, _ := found.(*Watch)
	return watch
}

// PoolAt returns a registered pool on the absolute path, or nil.
func PoolAt(path string) (db *sql.DB) {
	for pool, found := range pools.Range {
		if watch, _ := found.(*Watch); watch.path == path {
			db, _ = pool.(*sql.DB)
			break
		}
	}
	return db
}
