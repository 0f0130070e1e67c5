package source

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// Conda packages embed their path, so an install cannot be renamed into
// place when it is whole. This file, written last, says that it is.
const installedMarker = ".installed"

// installFromConda returns the product's bin directory in the user's cache,
// installing it first unless another test binary has.
func (p Product) installFromConda() (string, error) {
	if p.CondaName == "" {
		return "", testkit.Unavailable("conda-forge has no package")
	}
	prefix, err := p.condaPrefix()
	if err != nil {
		return "", testkit.Unavailable("no cache for conda-forge: %v", err)
	}
	if condaInstalled(prefix) {
		return condaBinDir(prefix), nil
	}
	micromamba, err := exec.LookPath("micromamba")
	if err != nil {
		return "", testkit.Unavailable("micromamba is not on PATH")
	}
	lock, err := testkit.LockCache(filepath.Dir(prefix))
	if err != nil {
		return "", testkit.Unavailable("no cache for conda-forge: %v", err)
	}
	defer lock.Close()
	if !condaInstalled(prefix) {
		err = createCondaPrefix(micromamba, prefix, p.CondaName+"="+p.versionToFetch())
	}
	return condaBinDir(prefix), err
}

func createCondaPrefix(micromamba, prefix, spec string) error {
	// Whatever is there was left by an install that was cut short.
	if err := os.RemoveAll(prefix); err != nil {
		return err
	}
	fmt.Fprintf(testkit.Notices, "testkit: installing %s from conda-forge into %s\n", spec, prefix)
	cmd := exec.Command(micromamba, "create", "--yes", "--quiet", "--prefix", prefix,
		"--override-channels", "--channel", "conda-forge", spec)
	if err := testkit.RunToEnd(cmd, testkit.InstallTimeout); err != nil {
		return testkit.Unavailable("conda-forge did not provide %s: %v", spec, err)
	}
	return os.WriteFile(filepath.Join(prefix, installedMarker), nil, 0o600)
}

func (p Product) condaPrefix() (string, error) {
	dir, err := testkit.CacheDir()
	return filepath.Join(dir, p.CondaName+"-"+p.versionToFetch()), err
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
