package connect

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// readFile returns a file's text as UTF-8. It leaves the path out of its error, since
// a secret is easily given in place of its file.
func readFile(flag, path string) ([]byte, error) {
	read := func() ([]byte, error) { return os.ReadFile(path) }
	if isStream(path) {
		first, _ := streams.LoadOrStore(path, sync.OnceValues(read))
		read, _ = first.(func() ([]byte, error))
	}
	content, err := read()
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return nil, fmt.Errorf("%w: %s: %w; give the path of a file that this user can read", evtoutbox.ErrSetup, flag, pathErr.Err)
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

// AddSecret reads a secret that comes from a file of its own, or from the configuration file.
func (f Files) AddSecret(flag string, secret Secret) {
	f.Add(flag+"-file", secret.File)
	if secret.Latest != nil {
		name := flag + " in --config"
		f[name] = file{name, secret.Latest.Text()}
	}
}

// Equal reports whether no file differs.
func (f Files) Equal(other Files) bool { return maps.Equal(f, other) }

// ChangesSince names the files that differ. Its error says that they have only gone
// or been emptied, which a driver might take as leave to do without them.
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

// Files reads the files that [Connector.OpenTransport] and its driver would.
func (s TransportSettings) Files() Files {
	f := Files{}
	f.Add("--tls-ca", s.TLS.CAFile)
	f.Add("--tls-cert", s.TLS.CertFile)
	f.Add("--tls-key", s.TLS.KeyFile)
	f.Add("--nats-creds", s.NATSCredentialsFile)
	f.AddSecret("--bearer-token", s.BearerToken)
	f.AddSecret("--sasl-password", s.SASLPassword)
	f.AddSecret("--webhook-secret", s.WebhookSecrets)
	f.addURL("--transport", s.URL)
	return f
}

// Files reads the files that [Connector.OpenStore] and its driver would.
func (s StoreSettings) Files() Files {
	f := Files{}
	f.addURL("--store", s.URL)
	f.addURL("--wake-url", s.WakeURL)
	return f
}

// addURL adds the file that holds a URL, and those that the URL names.
func (f Files) addURL(flag string, source Secret) {
	f.AddSecret(flag, source)
	raw, _ := source.read(flag)
	scheme, rest, _ := strings.Cut(raw, ":")
	addr := address{scheme: strings.ToLower(scheme)}
	if strings.HasPrefix(addr.scheme, "postgres") {
		rest = strings.ReplaceAll(rest, "+", "%2B") // To pgx it is no space.
	}
	if addr.parse(rest) != "" {
		return
	}
	switch addr.scheme {
	case "postgres", "postgresql":
		f.addPostgres(addr)
	case "mongodb", "mongodb+srv", "amqps":
		for name := range addr.query {
			// Such as tlsCAFile, tlsCertificateKeyFile, cacertfile and keyfile.
			if strings.HasSuffix(strings.ToLower(name), "file") {
				f.Add(name, addr.query.Get(name))
			}
		}
	}
}

var fileInService = regexp.MustCompile(`(?m)^\s*(sslrootcert|sslcert|sslkey|passfile)\s*=\s*(.*\S)`)

// addPostgres looks where pgx does: in the URL, the variables, and the user's directory.
func (f Files) addPostgres(addr address) {
	home, _ := os.UserHomeDir()
	certificates, passwords := filepath.Join(home, ".postgresql"), filepath.Join(home, ".pgpass")
	if runtime.GOOS == "windows" {
		home = filepath.Join(os.Getenv("APPDATA"), "postgresql")
		certificates, passwords = home, filepath.Join(home, "pgpass.conf")
	}
	add := func(parameter, usual string) string {
		path := cmp.Or(addr.query.Get(parameter), os.Getenv("PG"+strings.ToUpper(parameter)), usual)
		f.Add(parameter, path)
		return path
	}
	add("sslrootcert", filepath.Join(certificates, "root.crt"))
	add("sslcert", filepath.Join(certificates, "postgresql.crt"))
	add("sslkey", filepath.Join(certificates, "postgresql.key"))
	if password, _ := addr.user.Password(); cmp.Or(password, addr.query.Get("password"), os.Getenv("PGPASSWORD")) == "" {
		add("passfile", passwords)
	}
	if addr.query.Has("service") || os.Getenv("PGSERVICE") != "" {
		services := add("servicefile", filepath.Join(home, ".pg_service.conf"))
		for _, named := range fileInService.FindAllStringSubmatch(f[services].text, -1) {
			f.Add(named[1], named[2])
		}
	}
}
