package source

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// namedBinDir returns the directory in the product's _BIN variable.
func (p Product) namedBinDir() (string, error) {
	variable := p.VariablePrefix + "_BIN"
	program, err := exec.LookPath(filepath.Join(os.Getenv(variable), p.Program))
	if err != nil {
		return "", fmt.Errorf("%s: %w", variable, err)
	}
	return filepath.Abs(filepath.Dir(program))
}

// installedBinDir finds the product on this machine, in the wanted version if
// there is one. An earlier download from conda-forge counts.
func (p Product) installedBinDir() (string, error) {
	wanted := p.wantedVersion()
	for _, dir := range p.candidateDirs() {
		program, err := exec.LookPath(filepath.Join(dir, p.Program))
		if err != nil {
			continue
		}
		// A link on PATH may stand alone; the companions are beside its target.
		if program, err = filepath.EvalSymlinks(program); err != nil || filepath.Base(program) == p.Impostor {
			continue
		}
		if wanted == "" {
			return filepath.Dir(program), nil
		}
		if version, err := p.InstalledVersion(program); err == nil && versionMatches(version, wanted) {
			return filepath.Dir(program), nil
		}
	}
	return "", testkit.Unavailable("%s is not installed", strings.TrimSpace(p.Program+" "+wanted))
}

func (p Product) candidateDirs() []string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	if p.UsualDirs != nil {
		dirs = append(dirs, p.UsualDirs()...)
	}
	if prefix, err := p.condaPrefix(); err == nil && condaInstalled(prefix) {
		dirs = append(dirs, condaBinDir(prefix))
	}
	return dirs
}

// InstalledVersion asks one of the product's programs for its version.
func (p Product) InstalledVersion(program string) (string, error) {
	if p.VersionOf != nil {
		return p.VersionOf(program)
	}
	output, err := exec.Command(program, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("%s --version: %w", program, err)
	}
	return FirstVersion(string(output)), nil
}

var versionPattern = regexp.MustCompile(`\d+(\.\d+)*`)

// FirstVersion returns the first thing in text that looks like a version.
func FirstVersion(text string) string { return versionPattern.FindString(text) }

// versionMatches says whether wanted, such as "7" or "7.0", covers version.
func versionMatches(version, wanted string) bool {
	return strings.HasPrefix(version+".", wanted+".")
}
