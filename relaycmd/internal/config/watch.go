package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

// Watcher follows the file of --config. It goes by the contents, so it does not matter
// how the file is replaced.
type Watcher struct {
	latest *Loader
	fault  error

	// seen is what the previous look found.
	seen string
}

// Watch returns nil if there is no file, or it is a pipe.
func (l *Loader) Watch() *Watcher {
	if l.info == nil {
		return nil
	}
	return &Watcher{latest: l}
}

// Look returns the latest version of the file that could be read, which is the same Loader until
// there is another. The error says why that is not what the file holds now.
//
// New contents are used once two calls in a row have found them, or at once with isWhole.
func (w *Watcher) Look(isWhole bool) (*Loader, error) {
	next := *w.latest
	err := next.read()
	if err == nil && bytes.Equal(next.saved, w.latest.saved) {
		w.latest.info, w.fault, w.seen = next.info, nil, ""
		return w.latest, nil
	}
	seen, before := fmt.Sprint(err, string(next.saved)), w.seen
	if w.seen = seen; seen != before && !isWhole {
		return w.latest, w.fault
	}
	if err == nil {
		err = next.parse()
	}
	if err == nil && !isWhole && next.seemsCutFrom(w.latest) {
		err = errCutShort
	}
	if w.fault = err; err == nil {
		w.latest = &next
	}
	return w.latest, err
}

var errCutShort = errors.New(`its end is gone, so it may be half written; if it is complete, send SIGHUP, replace it by a rename, or end it with the line "..."`)

var endMarker = regexp.MustCompile(`\n\.\.\.\s*$`)

// seemsCutFrom reports whether the file looks half written, as when its writer stalls or dies. Most
// such files are valid YAML, and would stop outboxes, send topics down another route or turn TLS off.
func (l *Loader) seemsCutFrom(old *Loader) bool {
	was, is := old.top.outline(""), l.top.outline("")
	if endMarker.Match(l.saved) || slices.Equal(was, is) || len(was) == 0 {
		return false
	}
	endsLine := func(text []byte) bool { return bytes.HasSuffix(bytes.TrimRight(text, " \t\x00"), []byte("\n")) }
	isPrefix := bytes.HasPrefix(old.saved, l.saved)
	if !os.SameFile(old.info, l.info) {
		return isPrefix && !endsLine(l.saved)
	}
	if isPrefix || len(is) == 0 || endsLine(old.saved) && !endsLine(l.saved) {
		return true
	}
	// An edit may be cut short too. One that only puts another key in the last one's place is not.
	last := was[len(was)-1]
	hasSection := slices.ContainsFunc(is, func(s setting) bool { return s.section == last.section })
	return !slices.ContainsFunc(is, last.hasKeyOf) && (!hasSection || slices.ContainsFunc(was, is[len(is)-1].hasKeyOf))
}

// setting is an entry, with the names of the sections around it.
type setting struct {
	section, key, value string
	index               int
}

func (s setting) hasKeyOf(other setting) bool {
	return s.section == other.section && s.key == other.key
}

// outline returns every setting, in the file's order.
func (s section) outline(path string) (all []setting) {
	path += "/" + s.name
	if topic := slices.IndexFunc(s.entries, func(e entry) bool { return e.key == "topic" }); topic >= 0 && s.name == "" {
		path += s.entries[topic].value
	}
	for _, e := range s.entries {
		all = append(all, setting{path, e.key, e.value, e.index})
	}
	for _, inner := range slices.Concat(s.outboxes, s.routes, s.subscriptions) {
		all = append(all, inner.outline(path)...)
	}
	slices.SortFunc(all, func(a, b setting) int { return a.index - b.index })
	return all
}

var loginInURL = regexp.MustCompile(`//[^/?#]*@|@(tcp|unix|/)|(?i)password\s*=`)

// isWritten reports whether the text of the file has the secret itself.
func (s secretValue) isWritten(text string) bool {
	return !strings.Contains(text, "${") && (!s.isURL() || loginInURL.MatchString(text))
}
