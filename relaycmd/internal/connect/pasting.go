package connect

import (
	"net/url"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/evtoutbox/outbox/driverkit"
)

// This file is for commands that repeat a store's URL.

// loginSetting matches more than is masked, since a false match only makes the user set a variable.
var loginSetting = regexp.MustCompile(`(?i)(pass|pwd|secret|token|key|cred|properties|signature)[\w.-]*\s*=`)

// MayHoldSecret returns false only if the connection string, in any form, clearly has no secret.
func (f Family) MayHoldSecret(text string) bool {
	driver, address, err := f.parse(unwrap(Trim(text)))
	// The text itself is searched, since a translation drops the settings of other clients.
	decoded, _ := url.PathUnescape(text)
	if err != nil || loginSetting.MatchString(text) || loginSetting.MatchString(decoded) {
		return true
	}
	switch driver.Syntax {
	case driverkit.FilePath:
		return strings.Contains(address.Path, "?")
	case driverkit.HostOnly:
		return address.User != nil
	case driverkit.HostAndPath, driverkit.OptionalHost:
		// With a bare / or ? in it, a password passes for a part of the path or the query.
		_, hasPassword := address.User.Password()
		_, query, _ := strings.Cut(address.Raw, "?")
		return hasPassword || strings.ContainsAny(address.Path, "@=;") || strings.Contains(query, "@")
	default:
		return true
	}
}

// FromAnyDirectory gives a file's URL an absolute path, and returns any other as it is.
func (f Family) FromAnyDirectory(text string) string {
	driver, address, err := f.parse(unwrap(Trim(text)))
	if err != nil || driver.Syntax != driverkit.FilePath || len(address.flags) > 0 {
		return text
	}
	path, err := filepath.Abs(address.Path)
	if err != nil {
		return text
	}
	return address.Scheme + ":" + path
}
