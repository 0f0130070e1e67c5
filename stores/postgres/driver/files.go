package driver

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
)

var fileInService = regexp.MustCompile(`(?m)^\s*(sslrootcert|sslcert|sslkey|passfile)\s*=\s*(.*\S)`)

// files returns the certificate, password and service files that pgx would read, from the URL, the
// environment and the user's directory.
func files(url driverkit.URL) map[string]string {
	url, _ = driverkit.ParseURL(strings.ReplaceAll(url.Raw, "+", "%2B"), driverkit.OptionalHost) // To pgx it is no space.
	home, _ := os.UserHomeDir()
	certificates, passwords := filepath.Join(home, ".postgresql"), filepath.Join(home, ".pgpass")
	if runtime.GOOS == "windows" {
		home = filepath.Join(os.Getenv("APPDATA"), "postgresql")
		certificates, passwords = home, filepath.Join(home, "pgpass.conf")
	}
	found := map[string]string{}
	add := func(parameter, usual string) string {
		path := cmp.Or(url.Query.Get(parameter), os.Getenv("PG"+strings.ToUpper(parameter)), usual)
		found[path] = parameter
		return path
	}
	add("sslrootcert", filepath.Join(certificates, "root.crt"))
	add("sslcert", filepath.Join(certificates, "postgresql.crt"))
	add("sslkey", filepath.Join(certificates, "postgresql.key"))
	if password, _ := url.User.Password(); cmp.Or(password, url.Query.Get("password"), os.Getenv("PGPASSWORD")) == "" {
		add("passfile", passwords)
	}
	if url.Query.Has("service") || os.Getenv("PGSERVICE") != "" {
		for _, named := range fileInService.FindAllStringSubmatch(regularText(add("servicefile", filepath.Join(home, ".pg_service.conf"))), -1) {
			found[named[2]] = named[1]
		}
	}
	return found
}

// regularText returns a regular file's text. It does not read a pipe, which would leave nothing for
// pgx.
func regularText(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	content, _ := os.ReadFile(path)
	return string(content)
}
