package driver

import (
	"errors"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var (
	// After our own scheme come those of Rails, SQLAlchemy and JDBC, and SQLite's URI, which Prisma uses too.
	scheme = regexp.MustCompile(`(?i)^(sqlite3?|sqlite\+(?:pysqlite|aiosqlite)|jdbc:sqlite(?::file)?|file):`)

	withSettings = regexp.MustCompile(`^([^?]*)\?([\w-]+=.*)$`)
	onThisHost   = regexp.MustCompile(`^//(?:localhost)?/([A-Za-z]:/)?`)

	// harmless matches the settings that tune another client, or ask for what the store does anyway.
	harmless = regexp.MustCompile(`(?i)^(mode=rwc?|cache=\w+|_?journal(_mode)?=wal|_pragma=journal_mode[(=]wal\)?|_pragma=(busy_timeout|foreign_keys|synchronous|cache_size)[(=][\w-]+\)?|` +
		`(_?(busy_)?timeout|_?foreign_keys|_fk|_?sync(hronous)?|_?cache_size|_txlock|_time_format|_loc|pool|connection_limit|pool_timeout|socket_timeout|check_same_thread)=.*)$`)
)

// translate returns sqlite:PATH, whose path is taken as it is written.
func translate(text string) (_ string, _ map[string]string, err error) {
	found := scheme.FindStringSubmatch(text)
	if found == nil {
		return "", nil, nil
	}
	kind, path := strings.ToLower(found[1]), text[len(found[0]):]
	if parts := withSettings.FindStringSubmatch(path); parts != nil {
		if _, err := os.Stat(strings.TrimPrefix(path, "//")); err == nil && kind == "sqlite" {
			return text, nil, nil // That is just the file's name.
		}
		if path, err = parts[1], checkSettings(parts[2]); err != nil {
			return "", nil, err
		}
	}
	var otherReading, whose string
	switch {
	case strings.HasSuffix(kind, "file"):
		if path, err = url.PathUnescape(path); err != nil || strings.HasPrefix(path, "//") && !onThisHost.MatchString(path) {
			return "", nil, evtoutbox.BadSetting("URL", "is not the URI of a file on this machine; give sqlite:PATH")
		}
		if root := onThisHost.FindStringSubmatch(path); root != nil && root[1] != "" {
			path = root[1] + path[len(root[0]):] // A Windows drive.
		} else if root != nil {
			path = "/" + path[len(root[0]):]
		} else if !filepath.IsAbs(path) {
			otherReading, whose = filepath.Join("prisma", path), "Prisma"
		}
	case strings.Contains(kind, "+"):
		path = strings.TrimPrefix(strings.TrimPrefix(path, "//"), "/")
	case strings.HasPrefix(path, "///") && !strings.HasPrefix(path, "////"):
		path, otherReading, whose = path[2:], path[3:], "SQLAlchemy or Django"
	default:
		path = strings.TrimPrefix(path, "//")
	}
	if strings.TrimPrefix(path, "/") == ":memory:" {
		path = ":memory:"
	}
	// A new, empty file in the wrong place would look healthy, and deliver nothing.
	if whose != "" && isMissing(path) && !isMissing(otherReading) {
		return "", nil, evtoutbox.BadSetting("URL", "names the file %q, which does not exist, but to %s it means %q, which does; for that one, give sqlite: and its path with no slashes between", path, whose, otherReading)
	}
	if strings.HasPrefix(path, "//") {
		path = "//" + path
	}
	return "sqlite:" + path, nil, nil
}

// isMissing goes by a pattern's first directory.
func isMissing(path string) bool {
	if fixed, _, isPattern := strings.Cut(path, "*"); isPattern {
		path = filepath.Dir(fixed)
	}
	_, err := os.Stat(path)
	return errors.Is(err, fs.ErrNotExist)
}

func checkSettings(query string) error {
	for setting := range strings.SplitSeq(query, "&") {
		if plain, _ := url.QueryUnescape(setting); setting != "" && !harmless.MatchString(plain) {
			name, _, _ := strings.Cut(setting, "=")
			return evtoutbox.BadSetting("URL", "has the setting %.32q, which cannot be honoured: the outbox is in a plain, writable file in WAL mode; take it out", name)
		}
	}
	return nil
}
