package connect

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
)

// readFile returns a file's text as UTF-8. It leaves the path out of its error, since
// a secret is easily given in place of its file.
func readFile(setting, path string) ([]byte, error) {
	read := func() ([]byte, error) { return os.ReadFile(path) }
	if isStream(path) {
		first, _ := streams.LoadOrStore(path, sync.OnceValues(read))
		read, _ = first.(func() ([]byte, error))
	}
	content, err := read()
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return nil, fmt.Errorf("%w: %s: %s; give the path of a file that this user can read", evtoutbox.ErrSetup, setting, pathErr.Err.Error())
	}
	content, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), content)
	return content, err
}

// streams keeps what was read from each pipe, such as the shell's <(command). A pipe
// gives its text once, and a client may be made many times.
var streams sync.Map

func isStream(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.Mode().IsRegular() && !info.IsDir()
}

// Files is what the files behind a client held at one moment, by path. It goes by
// content, so it does not matter how a file is replaced.
type Files map[string]file

type file struct {
	name string // The flag, parameter or variable that names it.
	text string // Empty if it cannot be read.
}

// Add reads a file, unless the path is empty.
func (f Files) Add(name, path string) {
	if path != "" && !isStream(path) {
		content, _ := readFile(name, path)
		f[path] = file{name, strings.TrimSpace(string(content))}
	}
}

// AddSecret reads a secret that comes from a file.
func (f Files) AddSecret(flag Flag, secret Secret) { f.Add("--"+string(flag)+FileSuffix, secret.File) }

// Equal reports whether no file differs.
func (f Files) Equal(other Files) bool { return maps.Equal(f, other) }

// ChangesSince names the files that differ. Its error says that they have only gone
// or been emptied, and a driver might then connect without them.
func (f Files) ChangesSince(before Files) (string, error) {
	var names []string
	onlyGone := true
	for path, now := range f {
		if now != before[path] {
			names, onlyGone = append(names, now.name), onlyGone && now.text == ""
		}
	}
	slices.Sort(names)
	if onlyGone && len(names) > 0 {
		return strings.Join(names, " "), errors.New("the file is missing, empty or unreadable")
	}
	return strings.Join(names, " "), nil
}

// TransportFiles reads the files that [Connector.OpenTransport] and its driver would.
func (d Drivers) TransportFiles(s TransportSettings) Files {
	f := filesOf(d.Transports, "transport", s.Address)
	f.Add("--tls-ca", s.TLS.CAFile)
	f.Add("--tls-cert", s.TLS.CertFile)
	f.Add("--tls-key", s.TLS.KeyFile)
	return f
}

// StoreFiles reads the files that [Connector.OpenStore] and its driver would.
func (d Drivers) StoreFiles(s StoreSettings) Files { return filesOf(d.Stores, "store", s.Address) }

func filesOf(family Family, url Flag, a Address) Files {
	f := Files{}
	f.addURL(family, url, a.URL)
	for _, flag := range family.Flags() {
		switch value := a.option(flag.Name); flag.Kind {
		case driverkit.File:
			f.Add("--"+flag.Name, value.Value)
		case driverkit.SecretURL:
			f.addURL(family, Flag(flag.Name), value)
		default:
			f.AddSecret(Flag(flag.Name), value)
		}
	}
	return f
}

// addURL adds the file that holds a URL, and those that the URL names.
func (f Files) addURL(family Family, flag Flag, source Secret) {
	f.AddSecret(flag, source)
	if driver, address, err := parseURL(family, flag, source, Origin{}); err == nil {
		f.addNamedBy(driver, address.URL)
	}
}

func (f Files) addNamedBy(driver driverkit.Driver, address driverkit.URL) {
	if driver.Files != nil {
		for path, name := range driver.Files(address) {
			f.Add(name, path)
		}
	}
}
