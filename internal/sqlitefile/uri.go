// Package sqlitefile names a SQLite file to the driver, for the binary.
package sqlitefile

import (
	"net/url"
	"path/filepath"
	"strings"
)

// URI names the file at path, with the settings. Whatever characters the path
// has, none of it is read as a setting. It is made absolute, so that connections
// opened after a change of directory reach the same file.
func URI(path string, settings url.Values) (string, error) {
	absolute, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	absolute = filepath.ToSlash(absolute)
	if !strings.HasPrefix(absolute, "/") {
		absolute = "/" + absolute // A Windows drive.
	}
	return (&url.URL{Scheme: "file", Path: absolute, RawQuery: settings.Encode()}).String(), nil
}
