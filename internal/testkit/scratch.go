package testkit

import (
	"errors"
	"os"
	"path/filepath"
	"sync"
	"time"
)

const scratchPattern = "evtoutbox-testkit-*"

var errLocked = errors.New("another process holds the lock")

// scratchLock is held until the test binary ends, to mark its directory as in
// use. Were it not referenced, the garbage collector would close it.
var scratchLock *os.File

// scratchRoot holds everything that this test binary's servers write. The
// janitor removes it.
var scratchRoot = sync.OnceValues(func() (string, error) {
	sweepScratch(os.TempDir())
	root, err := os.MkdirTemp("", scratchPattern)
	if err != nil {
		return "", err
	}
	if scratchLock, err = tryLock(filepath.Join(root, "lock")); err != nil {
		return "", err
	}
	// Servers that refuse root run as another user, who must be able to pass.
	return root, errors.Join(Watch(Leftover{Dir: root}), os.Chmod(root, 0o711))
})

// ScratchDir makes an empty directory that lasts no longer than the test binary.
func ScratchDir(name string) (string, error) {
	root, err := scratchRoot()
	if err != nil {
		return "", err
	}
	return os.MkdirTemp(root, name+"-")
}

// sweepScratch removes the directories of test binaries whose janitor died with
// them, as in a power cut.
func sweepScratch(tempDir string) {
	dirs, _ := filepath.Glob(filepath.Join(tempDir, scratchPattern))
	for _, dir := range dirs {
		// A new lock file may belong to a test binary that is about to lock it.
		path := filepath.Join(dir, "lock")
		if info, err := os.Lstat(path); err != nil || time.Since(info.ModTime()) < time.Minute {
			continue
		}
		if lock, err := tryLock(path); err == nil {
			_ = lock.Close()
			_ = os.RemoveAll(dir) // the next sweep tries again
		}
	}
}
