package testkit

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// namedBinDir returns the directory in the product's _BIN variable.
func (p product) namedBinDir() (string, error) {
	variable := p.variablePrefix + "_BIN"
	program, err := exec.LookPath(filepath.Join(os.Getenv(variable), p.program))
	if err != nil {
		return "", fmt.Errorf("%s: %w", variable, err)
	}
	return filepath.Abs(filepath.Dir(program))
}

// installedBinDir finds the product on this machine, in the wanted version if
// there is one. An earlier download from conda-forge counts.
func (p product) installedBinDir() (string, error) {
	wanted := p.wantedVersion()
	for _, dir := range p.candidateDirs() {
		program, err := exec.LookPath(filepath.Join(dir, p.program))
		if err != nil {
			continue
		}
		// A link on PATH may stand alone; the companions are beside its target.
		if program, err = filepath.EvalSymlinks(program); err != nil {
			continue
		}
		if wanted == "" {
			return filepath.Dir(program), nil
		}
		if version, err := p.installedVersion(program); err == nil && versionMatches(version, wanted) {
			return filepath.Dir(program), nil
		}
	}
	return "", unavailable("%s is not installed", strings.TrimSpace(p.program+" "+wanted))
}

func (p product) candidateDirs() []string {
	dirs := slices.DeleteFunc(filepath.SplitList(os.Getenv("PATH")), func(dir string) bool { return !filepath.IsAbs(dir) })
	if p.usualDirs != nil {
		dirs = append(dirs, p.usualDirs()...)
	}
	if prefix, err := p.condaPrefix(); err == nil && condaInstalled(prefix) {
		dirs = append(dirs, condaBinDir(prefix))
	}
	return dirs
}

func (p product) installedVersion(program string) (string, error) {
	if p.versionOf != nil {
		return p.versionOf(program)
	}
	output, err := exec.Command(program, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("%s --version: %w", program, err)
	}
	return firstVersion(string(output)), nil
}

var versionPattern = regexp.MustCompile(`\d+(\.\d+)*`)

func firstVersion(text string) string { return versionPattern.FindString(text) }

// versionMatches says whether wanted, such as "7" or "7.0", covers version.
func versionMatches(version, wanted string) bool {
	return strings.HasPrefix(version+".", wanted+".")
}
