package testkit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"
)

const (
	cacheVariable  = "EVTOUTBOX_TEST_CACHE"
	installTimeout = 8 * time.Minute

	// Conda packages embed their path, so an install cannot be renamed into
	// place when it is whole. This file, written last, says that it is.
	installedMarker = ".installed"
)

// installFromConda returns the product's bin directory in the user's cache,
// installing it first unless another test binary has.
func (p product) installFromConda() (string, error) {
	if p.condaName == "" {
		return "", unavailable("conda-forge has no package")
	}
	prefix, err := p.condaPrefix()
	if err != nil {
		return "", unavailable("no cache for conda-forge: %v", err)
	}
	if condaInstalled(prefix) {
		return condaBinDir(prefix), nil
	}
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		return "", unavailable("micromamba is not on PATH")
	}
	lock, err := lockCache(filepath.Dir(prefix))
	if err != nil {
		return "", unavailable("no cache for conda-forge: %v", err)
	}
	defer lock.Close()
	if !condaInstalled(prefix) {
		err = createCondaPrefix(micromamba, prefix, p.condaName+"="+p.versionToFetch())
	}
	return condaBinDir(prefix), err
}

func createCondaPrefix(micromamba, prefix, spec string) error {
	// Whatever is there was left by an install that was cut short.
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	fmt.Fprintf(notices, "testkit: installing %s from conda-forge into %s\n", spec, prefix)
	cmd := exec.Command(micromamba, "create", "--yes", "--quiet", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", spec)
	if err := runToEnd(cmd, installTimeout); err != nil {
		return unavailable("conda-forge did not provide %s: %v", spec, err)
	}
	return os.WriteFile(filepath.Join(prefix, installedMarker), nil, 0o600)
}

// lockCache admits one installer at a time. The system frees the lock when its
// holder dies.
func lockCache(dir string) (lock *os.File, err error) {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	err = retry(installTimeout, nil, func(context.Context) error {
		lock, err = tryLock(filepath.Join(dir, "lock"))
		if err != nil && !errors.Is(err, errLocked) {
			return finalError{err}
		}
		return err
	})
	return lock, err
}

func (p product) condaPrefix() (string, error) {
	dir, err := cacheDir()
	return filepath.Join(dir, p.condaName+"-"+p.versionToFetch()), err
}

func cacheDir() (string, error) {
	if dir := os.Getenv(cacheVariable); dir != "" {
		return filepath.Abs(dir)
	}
	if runtime.GOOS == "linux" && os.Geteuid() == 0 {
		// Root runs PostgreSQL as another user, who cannot enter root's home.
		return "/var/cache/evtoutbox-testkit", nil
	}
	dir, err := os.UserCacheDir()
	return filepath.Join(dir, "evtoutbox-testkit"), err
}

func condaInstalled(prefix string) bool {
	_, err := os.Stat(filepath.Join(prefix, installedMarker))
	return err == nil
}

func condaBinDir(prefix string) string {
	if runtime.GOOS == "windows" {
		return filepath.Join(prefix, "Library", "bin")
	}
	return filepath.Join(prefix, "bin")
}
