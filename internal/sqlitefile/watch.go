package sqlitefile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// ErrUnsettled marks a file that is missing, half copied or otherwise not yet fit to be
// opened again.
var ErrUnsettled = fmt.Errorf("%w: the database file", evtoutbox.ErrSetup)

// Watch notices when the file that a pool has open is replaced, as by a restore.
// SQLite does not: its connections go on with the old file, and the old write-ahead
// log, which it finds by name, is applied to the new one. So a Watch also takes that
// log out of the way.
//
// The zero value watches nothing. A Watch holds no descriptor, and is safe for
// concurrent use.
type Watch struct {
	path     string
	resolved string // The path without symbolic links, beside which the log lies.
	canLock  bool

	mu             sync.Mutex
	file, log, shm fs.FileInfo // As last seen. The last two may be nil.
	contents       contents
	cachesAreStale bool

	replaced, overwritten bool
	verdict               error
}

// NewWatch watches the file that is at the path now, if any.
//
// Closing a file drops every POSIX lock that the process has on it, unless the SQLite
// that took them does the closing. So canLock must be true only if the pool uses the
// driver named "sqlite". Otherwise a log that is left behind stays for the operator.
func NewWatch(path string, canLock bool) *Watch {
	resolved, err := filepath.EvalSymlinks(path)
	file := stat(path)
	if err != nil || file == nil {
		return &Watch{}
	}
	w := &Watch{path: path, resolved: resolved, canLock: canLock, file: file}
	w.look(file)
	return w
}

// Check returns nil while the path holds the database that was opened. Once it holds
// another that is fit to be opened, the error is [evtoutbox.ClientUnusable], for good.
// In between, it is [ErrUnsettled].
func (w *Watch) Check() error {
	if w.path == "" {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.verdict != nil {
		return w.verdict
	}
	file, err := os.Stat(w.path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return missing(w.path)
	case err != nil:
		return nil // A process may keep using a file that it can no longer reach.
	case !os.SameFile(file, w.file):
		w.replaced = true
	case file.Size() == 0 && w.file.Size() > 0:
		return incomplete(w.path)
	case !w.replaced && !w.overwritten:
		w.look(file)
	}
	switch {
	case w.replaced:
		err = w.moveLogAside()
	case w.overwritten:
		err = w.emptyLog(file)
	default:
		return nil
	}
	if err == nil {
		w.verdict = replaced(w.path, w.replaced && w.logIsLeft())
		return w.verdict
	}
	return err
}

// CachesAreStale reports whether, at the last Check, the file had changed more
// recently than its log. A connection then has no sign to drop the pages that it keeps.
func (w *Watch) CachesAreStale() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cachesAreStale
}

// look notes how things stand while the path still names the same file.
func (w *Watch) look(file fs.FileInfo) {
	log := stat(w.logPath())
	fileChanged, logChanged := !unchanged(file, w.file), !unchanged(log, w.log)
	if log != nil && (fileChanged || logChanged) {
		w.overwritten = w.contents.overwritten(file, w.resolved, w.logPath())
	}
	if !os.SameFile(log, w.log) || w.shm == nil {
		w.shm = stat(w.shmPath())
	}
	w.cachesAreStale = !logChanged && (fileChanged || w.cachesAreStale)
	w.file, w.log = file, log
}

func (w *Watch) logPath() string   { return w.resolved + "-wal" }
func (w *Watch) shmPath() string   { return w.resolved + "-shm" }
func (w *Watch) stalePath() string { return w.resolved + "-wal.stale" }

// stat returns nil for a file that is not there.
func stat(path string) fs.FileInfo {
	info, _ := os.Stat(path)
	return info
}

func unchanged(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

func missing(path string) error {
	return fmt.Errorf("%w %q has been moved or deleted; put it back, or restore it", ErrUnsettled, path)
}

func incomplete(path string) error {
	return fmt.Errorf("%w %q is being replaced, and is not a whole database yet; finish the copy", ErrUnsettled, path)
}

func replaced(path string, logIsLeft bool) error {
	remedy := "close every handle on it and open the database again, or restart the program"
	if logIsLeft {
		remedy = "stop every program that uses it, delete the old file's -wal and -shm files, and open the database again"
	}
	return evtoutbox.ClientUnusable(fmt.Errorf("the database file %q was replaced while it was open; %s", path, remedy))
}
