package sqlitefile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// ErrNotReady marks a file that is missing, half copied or otherwise not fit to be opened
// again. Such an error is an [evtoutbox.ErrSetup] too.
var ErrNotReady = errors.New("the database file is not ready")

const logSuffix, shmSuffix = "-wal", "-shm"

// Watch notices when the file that a pool has open is replaced, as by a restore.
// SQLite does not: its connections go on with the old file, and the old write-ahead
// log, which it finds by name, is applied to the new one. So a Watch also takes that
// log out of the way. It never changes the contents of a file.
//
// The zero value watches nothing. A Watch holds no descriptor, and is safe for
// concurrent use.
type Watch struct {
	path     string
	resolved string // The path without symbolic links, beside which the log lies.
	isOurs   bool

	mu             sync.Mutex
	file, log, shm fs.FileInfo // As last seen. The last two may be nil.
	contents       contents
	cachesAreStale bool
	writes         int

	replaced, overwritten bool
	damage                error // It lasts until another file takes the name.
	verdict               error
}

// NewWatch watches the file that is at the path now, if any.
//
// Closing a file drops every POSIX lock that the process has on it, unless the SQLite
// that took them does the closing. So isOurs must be true only if the pool uses the
// driver named "sqlite". Otherwise a log that is left behind stays for the operator, and
// the file's contents, which that driver may encode, are not read.
func NewWatch(path string, isOurs bool) *Watch {
	resolved, err := filepath.EvalSymlinks(path)
	file := stat(path)
	if err != nil || file == nil {
		return &Watch{}
	}
	w := &Watch{path: path, resolved: resolved, isOurs: isOurs, file: file}
	w.look(file)
	return w
}

// Check returns nil while the path holds the database that was opened. Once it holds
// another that is fit to be opened, the error is [evtoutbox.ClientUnusable], for good.
// In between, it is [ErrNotReady].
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
	case !w.replaced:
		w.look(file)
	}
	switch {
	case w.replaced:
		if err := w.moveLogAside(); err != nil {
			return err
		}
	case w.damage != nil:
		return w.damage
	case !w.overwritten:
		return nil
	case !w.contents.isWhole(file):
		return incomplete(w.path)
	}
	w.verdict = replaced(w.path, w.replaced && w.logIsLeft())
	return w.verdict
}

// CachesAreStale reports whether, at the last Check, the file had changed more recently than its
// log. A connection then has no sign to drop the pages that it keeps.
func (w *Watch) CachesAreStale() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.cachesAreStale
}

// Writes returns a number that changes when the size or time of the file or its log does. It is
// not known for a file that fails Check, or on Windows, where those lag while a file is open.
func (w *Watch) Writes() (_ int, known bool) {
	if w.path == "" || runtime.GOOS == "windows" || w.Check() != nil {
		return 0, false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.writes, true
}

// look notes how things stand while the path still names the same file.
func (w *Watch) look(file fs.FileInfo) {
	log, shm := stat(w.logPath()), w.shm
	fileChanged, logChanged := !unchanged(file, w.file), !unchanged(log, w.log)
	if !os.SameFile(log, w.log) || shm == nil {
		shm = stat(w.shmPath())
	}
	// SQLite closes a log before it deletes it. A new pool would cure neither kind of damage,
	// since closing this one applies its log to the file.
	if w.log != nil && !os.SameFile(log, w.log) && holdsDeleted(w.logPath(), w.log) {
		w.damage = damaged(w.path, "had its -wal file deleted while it was open")
	}
	if w.isOurs && log != nil && (fileChanged || logChanged) && w.contents.overwritten(w.resolved, file, fileChanged) {
		w.overwritten = true
	}
	if w.overwritten && w.damage == nil && log != nil && log.Size() > 0 {
		w.damage = damaged(w.path, "was overwritten while it was open, and the old one's log is beside it")
	}
	if logChanged || shm != w.shm {
		if now := stat(w.path); !os.SameFile(now, file) {
			w.replaced = now != nil
			return // The log may be a new file's.
		}
	}
	w.cachesAreStale = !logChanged && (fileChanged || w.cachesAreStale)
	if fileChanged || logChanged && (log != nil || w.log != nil) {
		w.writes++
	}
	w.file, w.log, w.shm = file, log, shm
}

func (w *Watch) logPath() string   { return w.resolved + logSuffix }
func (w *Watch) shmPath() string   { return w.resolved + shmSuffix }
func (w *Watch) stalePath() string { return w.logPath() + ".stale" }

// stat returns nil for a file that is not there.
func stat(path string) fs.FileInfo {
	info, _ := os.Stat(path)
	return info
}

func unchanged(a, b fs.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

type notReadyError struct{ error }

func (e notReadyError) Unwrap() error      { return e.error }
func (notReadyError) Is(target error) bool { return target == ErrNotReady }

func notReady(path, what string) error {
	return notReadyError{fmt.Errorf("%w: the database file %q %s", evtoutbox.ErrSetup, path, what)}
}

func missing(path string) error {
	return notReady(path, "has been moved or deleted; put it back, or restore it")
}

func incomplete(path string) error {
	return notReady(path, "is being replaced, and is not a whole database yet; finish the copy")
}

func damaged(path, how string) error {
	return notReady(path, how+", which can damage it; stop every program that uses it, and only then restore it, with no -wal or -shm file beside it")
}

func replaced(path string, logIsLeft bool) error {
	remedy := "close every handle on it and open the database again, or restart the program"
	if logIsLeft {
		remedy = "stop every program that uses it, delete the old file's -wal and -shm files, and open the database again"
	}
	return evtoutbox.ClientUnusable(fmt.Errorf("the database file %q was replaced while it was open; %s", path, remedy))
}
