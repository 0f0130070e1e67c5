// Package source finds a server for a test: at a URL, installed, in Docker or on conda-forge.
// It is apart from the testkit so that only the servers that need Docker link its client.
package source

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/evtoutbox/outbox/internal/testkit"
)

// sourcesVariable limits where servers come from: a list such as "installed,conda".
const sourcesVariable = "EVTOUTBOX_TEST_SOURCES"

// A Product says where one kind of server can be had.
type Product struct {
	Name           string
	VariablePrefix string // followed by _BIN or _VERSION
	DefaultVersion string // for Docker and conda-forge; anything installed will do

	Program     string                               // the file that marks its bin directory
	Impostor    string                               // another product's program, to which Program may be a link
	UsualDirs   func() []string                      // where packages put it, outside PATH
	VersionOf   func(program string) (string, error) // nil: run it with --version
	CondaName   string                               // empty: conda-forge has none
	DockerImage string
}

func (p Product) wantedVersion() string { return os.Getenv(p.VariablePrefix + "_VERSION") }

func (p Product) versionToFetch() string { return cmp.Or(p.wantedVersion(), p.DefaultVersion) }

// A Recipe makes a server of type S from each source that can provide one.
// Each function also returns the version that the server reports.
type Recipe[S any] struct {
	Product
	URLVariable  string // empty: the server must be private
	FromURL      func(url string) (S, string, error)
	FromBinaries func(binDir string) (S, string, error)
	FromDocker   func(image Image) (S, string, error)
}

// Obtain returns a running server from the first source that has one.
func (r Recipe[S]) Obtain() (server S, err error) {
	sources, err := r.sources()
	if err != nil {
		return server, err
	}
	var reasons []string
	for _, source := range sources {
		start, origin, err := r.locate(source)
		if testkit.IsUnavailable(err) {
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
		testkit.ReportUsed(r.Name, version, origin)
		return server, nil
	}
	return server, testkit.Unavailable("%s", strings.Join(reasons, "; "))
}

// sources lists what to try, in order. What the user names is the only choice.
func (r Recipe[S]) sources() ([]string, error) {
	if r.URLVariable != "" && os.Getenv(r.URLVariable) != "" {
		return []string{"url"}, nil
	}
	if os.Getenv(r.VariablePrefix+"_BIN") != "" {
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
func (r Recipe[S]) locate(source string) (start func() (S, string, error), origin string, err error) {
	var binDir string
	switch source {
	case "url":
		// The URL may hold a password, so the report names only its variable.
		return func() (S, string, error) { return r.FromURL(os.Getenv(r.URLVariable)) }, r.URLVariable, nil
	case "docker":
		image, err := r.pullImage()
		return func() (S, string, error) { return r.FromDocker(image) }, "Docker, " + image.String(), err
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
	return func() (S, string, error) { return r.FromBinaries(binDir) }, origin, err
}

// Need ends the test unless the product was obtained. See [testkit.Need].
func (p Product) Need(t testing.TB, err error) {
	t.Helper()
	testkit.Need(t, p.Name, err)
}

// BinDir returns the directory of the product's programs. A container will not
// do for a server that is to get signals.
func (p Product) BinDir(t testing.TB) string {
	t.Helper()
	p.DockerImage = ""
	binDir, err := Recipe[string]{Product: p, FromBinaries: func(binDir string) (string, string, error) {
		version, err := p.InstalledVersion(filepath.Join(binDir, p.Program))
		return binDir, version, err
	}}.Obtain()
	p.Need(t, err)
	return binDir
}
