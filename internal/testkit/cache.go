package testkit

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
)

// CacheVariable names the directory for what is downloaded or built once for all runs.
const CacheVariable = "EVTOUTBOX_TEST_CACHE"

// CacheDir returns that directory, or its default.
func CacheDir() (string, error) {
	if dir := os.Getenv(CacheVariable); dir != "" {
		return filepath.Abs(dir)
	}
	if runtime.GOOS == "linux" && os.Geteuid() == 0 {
		// Root runs PostgreSQL as another user, who cannot enter root's home.
		return "/var/cache/evtoutbox-testkit", nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "evtoutbox-testkit"), err
}

// LockCache admits one installer at a time. The system frees the lock when its
// holder dies.
func LockCache(dir string) (lock *os.File, err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	err = Retry(InstallTimeout, nil, func(context.Context) error {
		lock, err = tryLock(filepath.Join(dir, "lock"))
		if err != nil && !errors.Is(err, errLocked) {
			return finalError{err}
		}
		return err
	})
	return lock, err
}
