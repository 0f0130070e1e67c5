package testkit

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// sourcesVariable limits where servers come from: a list such as "installed,conda".
const sourcesVariable = "EVTOUTBOX_TEST_SOURCES"

// A product says where one kind of server can be had.
type product struct {
	name           string
	variablePrefix string // followed by _BIN or _VERSION
	defaultVersion string // for Docker and conda-forge; anything installed will do

	program     string                               // the file that marks its bin directory
	usualDirs   func() []string                      // where packages put it, outside PATH
	versionOf   func(program string) (string, error) // nil: run it with --version
	condaName   string                               // empty: conda-forge has none
	dockerImage string
}

func (p product) wantedVersion() string { return os.Getenv(p.variablePrefix + "_VERSION") }

func (p product) versionToFetch() string { return cmp.Or(p.wantedVersion(), p.defaultVersion) }

// A recipe makes a server of type S from each source that can provide one.
// Each function also returns the version that the server reports.
type recipe[S any] struct {
	product
	urlVariable  string // empty: the server must be private
	fromURL      func(url string) (S, string, error)
	fromBinaries func(binDir string) (S, string, error)
	fromDocker   func(image dockerImage) (S, string, error)
}

// An unavailableError means that a source has no such server. Any other error
// means that it has one which does not work, and that is never a skip.
type unavailableError struct{ reason string }

func (e unavailableError) Error() string { return e.reason }

func unavailable(format string, args ...any) error {
	return unavailableError{fmt.Sprintf(format, args...)}
}

func isUnavailable(err error) bool {
	return errors.As(err, new(unavailableError))
}

// obtain returns a running server from the first source that has one.
func (r recipe[S]) obtain() (server S, err error) {
	sources, err := r.sources()
	if err != nil {
		return server, err
	}
	var reasons []string
	for _, source := range sources {
		start, origin, err := r.locate(source)
		if isUnavailable(err) {
			reasons = append(reasons, err.Error())
			continue
		}
		if err != nil {
			return server, err
		}
		server, version, err := start()
		if err != nil {
			return server, fmt.Errorf("%s: %w", origin, err)
		}
		reportUsed(r.name, version, origin)
		return server, nil
	}
	return server, unavailable("%s", strings.Join(reasons, "; "))
}

// sources lists what to try, in order. What the user names is the only choice.
func (r recipe[S]) sources() ([]string, error) {
	if r.urlVariable != "" && os.Getenv(r.urlVariable) != "" {
		return []string{"url"}, nil
	}
	if os.Getenv(r.variablePrefix+"_BIN") != "" {
		return []string{"bin"}, nil
	}
	all := []string{"installed", "docker", "conda"}
	list := os.Getenv(sourcesVariable)
	if list == "" {
		return all, nil
	}
	chosen := strings.Split(list, ",")
	for _, source := range chosen {
		if !slices.Contains(all, source) {
			return nil, fmt.Errorf("%s: %q is not one of %s", sourcesVariable, source, strings.Join(all, ", "))
		}
	}
	return chosen, nil
}

// locate fetches what the source needs, and returns how to start the server.
func (r recipe[S]) locate(source string) (start func() (S, string, error), origin string, err error) {
	var binDir string
	switch source {
	case "url":
		// The URL may hold a password, so the report names only its variable.
		return func() (S, string, error) { return r.fromURL(os.Getenv(r.urlVariable)) }, r.urlVariable, nil
	case "docker":
		image, err := r.pullImage()
		return func() (S, string, error) { return r.fromDocker(image) }, "Docker, " + image.String(), err
	case "bin":
		binDir, err = r.namedBinDir()
	case "installed":
		binDir, err = r.installedBinDir()
	case "conda":
		binDir, err = r.installFromConda()
	}
	origin = "installed, " + binDir
	if prefix, err := r.condaPrefix(); err == nil && strings.HasPrefix(binDir, prefix) {
		origin = "conda-forge, " + binDir
	}
	return func() (S, string, error) { return r.fromBinaries(binDir) }, origin, err
}

// need ends the test unless the server was obtained. One that cannot be had is
// a skip on a laptop and a failure in CI.
func (p product) need(t testing.TB, err error) {
	t.Helper()
	switch {
	case err == nil:
	case isUnavailable(err) && !inCI():
		reportMissing("SKIPPED", p.name, err)
		t.Skipf("testkit: no %s: %v", p.name, err)
	default:
		reportMissing("FAILED", p.name, err)
		t.Fatalf("testkit: no %s: %v", p.name, err)
	}
}

func inCI() bool {
	return !slices.Contains([]string{"", "0", "false"}, os.Getenv("CI"))
}
