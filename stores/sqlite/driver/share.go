package driver

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/sqlite"
	"github.com/evtoutbox/outbox/stores/sqlite/internal/sqlitefile"
)

// spareTime is how long a connection is kept unused. A listener keeps one in use.
const spareTime = 15 * time.Second

// sharedFile is the pool of all the stores in one file.
type sharedFile struct {
	mu sync.Mutex
	db *sql.DB
}

func share(req driverkit.StoreRequest) (_ *sql.DB, release func(), _ error) {
	path, err := filepath.Abs(req.URL.Path)
	if err != nil {
		return nil, nil, err
	}
	file, release, err := driverkit.Share(req.Clients, fmt.Sprint(req.AsFound, " ", path), func() (*sharedFile, func(), error) {
		file := &sharedFile{}
		return file, file.close, nil
	})
	if err != nil {
		return nil, nil, err
	}
	db, err := file.open(req)
	if err != nil {
		release()
		return nil, nil, err
	}
	return db, release, nil
}

// open does not wait for every store to let go of a file that has been replaced. It closes the
// old pool under them, so that they are opened again too.
func (f *sharedFile) open(req driverkit.StoreRequest) (_ *sql.DB, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if watch := sqlitefile.WatchOf(f.db); watch != nil && errors.Is(watch.Check(), evtoutbox.ErrClientUnusable) {
		f.close()
	}
	if f.db != nil {
		return f.db, nil
	}
	if req.AsFound {
		f.db, err = openAsFound(req.URL.Path, 10*time.Second)
	} else {
		f.db, err = sqlite.Open(req.URL.Path)
	}
	if err != nil {
		return nil, err
	}
	f.db.SetConnMaxIdleTime(spareTime)
	return f.db, nil
}

// close is called under the lock, or when the file has no users left.
func (f *sharedFile) close() {
	if f.db != nil {
		_ = f.db.Close()
		f.db = nil
	}
}

// openAsFound leaves the journal mode alone. Without WAL, only EXTRA makes a commit durable.
func openAsFound(path string, busyTimeout time.Duration) (*sql.DB, error) {
	uri, err := sqlitefile.URI(path, url.Values{
		"mode": {"rw"}, "_txlock": {"immediate"},
		"_pragma": {fmt.Sprintf("busy_timeout(%d)", busyTimeout.Milliseconds()), "synchronous(EXTRA)", "fullfsync(ON)", "secure_delete(ON)"},
	})
	if err != nil {
		return nil, err
	}
	return sql.Open("sqlite", uri)
}
