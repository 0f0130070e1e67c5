package sqlitefile

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"strings"
	"sync"
)

// This file deals with another file taking the database's name.

const smallestDatabase = 512

// logIsLeft reports whether the old file's log, or the index to it, lies beside the new file.
func (w *Watch) logIsLeft() bool {
	return !os.SameFile(stat(w.resolved), w.file) &&
		(os.SameFile(stat(w.logPath()), w.log) || os.SameFile(stat(w.shmPath()), w.shm))
}

// moveLogAside returns nil once the new file can be opened. The log is kept, since it
// has the last commits of a file that may only have been moved.
func (w *Watch) moveLogAside() error {
	file := stat(w.path)
	if file == nil {
		return missing(w.path)
	}
	whole := file.Size() >= smallestDatabase
	if !w.isOurs {
		return nil
	}
	if whole {
		unlock, err := lock(w.resolved)
		defer unlock()
		switch text := fmt.Sprint(err); {
		case strings.Contains(text, "database is locked") && w.logIsLeft():
			// The log may hold that program's commits by now.
			return damaged(w.path, "was replaced while it was open, and a program has opened the new file with the old one's log")
		case strings.Contains(text, "malformed"), strings.Contains(text, "not a database"):
			whole = false
		}
	}
	if w.logIsLeft() {
		var err error
		if os.SameFile(stat(w.shmPath()), w.shm) {
			err = os.Remove(w.shmPath())
		}
		if os.SameFile(stat(w.logPath()), w.log) {
			err = errors.Join(err, os.Rename(w.logPath(), w.stalePath()))
		}
		if err != nil && w.logIsLeft() {
			return notReady(w.path, fmt.Sprintf("was replaced while it was open, and its old log cannot be moved (%v); delete its -wal and -shm files", err))
		}
	}
	if !whole {
		return incomplete(w.path)
	}
	return nil
}

// lock keeps every other connection out of the database, or fails if there is one. It
// goes by a second name for the file, under which SQLite finds no log to apply.
func lock(path string) (unlock func(), err error) {
	link := path + "-lock-" + rand.Text()
	uri, err := URI(link, url.Values{"mode": {"rw"}, "_pragma": {"locking_mode(EXCLUSIVE)"}})
	if err != nil {
		return func() {}, err
	}
	db, err := sql.Open("sqlite", uri)
	if err != nil {
		return func() {}, err
	}
	if err = os.Link(path, link); err == nil {
		_, err = db.ExecContext(context.Background(), "BEGIN EXCLUSIVE; ROLLBACK")
	}
	return func() {
		_ = db.Close()
		_ = os.Remove(link + logSuffix)
		_ = os.Remove(link)
	}, err
}

// Paths is a lesser [Watch], for a caller that sees only transactions, and so cannot
// tell when their pool has been opened again. The zero value is ready to use.
type Paths struct {
	files sync.Map // path → fs.FileInfo
}

// Check refuses a path while the process has a file open that used to be there.
func (p *Paths) Check(path string) error {
	if path == "" {
		return nil
	}
	file := stat(path)
	seen, _ := p.files.Load(path)
	old, _ := seen.(fs.FileInfo)
	switch {
	case os.SameFile(file, old):
		return nil
	case !holdsFormerFile(path, old):
		p.files.Store(path, file)
		return nil
	case file == nil:
		return missing(path)
	}
	return replaced(path, false)
}
