// Package redact keeps passwords and tokens out of text. It is the second line
// of defence, against servers and drivers that repeat what they were given. The
// first is never to put a secret in a message.
//
// A transport's errors are stored with the message, logged and shown on the dashboard.
// So tell a [Filter] the transport's secrets, and pass through it any error that
// quotes a server.
package redact

import (
	"cmp"
	"io"
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	mask = "***"

	// partBytes is the shortest part of a secret that is masked by itself. Shorter
	// parts turn up in ordinary text.
	partBytes = 12

	// maxIndexedBytes bounds the index while secrets rotate. Beyond it, the oldest
	// are masked only when they are whole, and not in base64 or hex.
	maxIndexedBytes = 32 << 10
)

var (
	credentialsInURL = regexp.MustCompile(`://([^\s/]*)@`)
	commonplace      = regexp.MustCompile(`^(?s:.{0,5}|[a-z]{0,10})$`)
)

// Filter masks the secrets that it has been told of, and the credentials in any
// URL. It finds a secret, or a long part of one, in base64 or hex, and under the
// escapes of JSON, Go, URLs and HTML, nested up to four deep. The zero value is
// ready, and safe for concurrent use.
type Filter struct {
	mu      sync.RWMutex
	secrets []string        // The latest last.
	wholes  []string        // Their spellings.
	parts   map[string]bool // Each run of partBytes in those, folded.
}

// Add has the filter mask these texts from now on. It ignores one of under six
// characters, or of up to ten lower-case letters: such a word turns up in ordinary
// text, and masking it there would give it away.
func (f *Filter) Add(secrets ...string) {
	f.AddEvenWords(slices.DeleteFunc(slices.Clone(secrets), commonplace.MatchString)...)
}

// AddEvenWords is like Add, but also masks short secrets and plain words. Use it for a filter
// that sees only a server's replies, where such a word is probably the password repeated. It
// ignores only a secret of under four bytes.
func (f *Filter) AddEvenWords(secrets ...string) {
	const shortest = 4
	f.mu.Lock()
	defer f.mu.Unlock()
	changed := false
	for _, secret := range secrets {
		if len(secret) < shortest {
			continue
		}
		if at := slices.Index(f.secrets, secret); at >= 0 {
			f.secrets = slices.Delete(f.secrets, at, at+1)
		}
		f.secrets = append(f.secrets, secret)
		changed = changed || !slices.Contains(f.wholes, inHex(secret))
	}
	if changed {
		f.index()
	}
}

func (f *Filter) index() {
	f.wholes, f.parts = nil, map[string]bool{}
	room := maxIndexedBytes
	for _, secret := range slices.Backward(f.secrets) {
		if room <= 0 {
			f.wholes = append(f.wholes, secret)
			continue
		}
		room -= len(secret)
		for _, spelling := range spellings(secret) {
			f.wholes = append(f.wholes, spelling)
			for rest := fold(spelling); len(rest) >= partBytes; rest = rest[1:] {
				f.parts[rest[:partBytes]] = true
			}
		}
	}
}

// Text returns the text with "***" in place of each secret.
func (f *Filter) Text(text string) string {
	return f.masked(text, false)
}

// Truncated is Text for a text that was cut short, perhaps inside a secret.
func (f *Filter) Truncated(text string) string {
	return f.masked(unfinishedEscape.ReplaceAllString(text, ""), true)
}

// A span is a range of bytes.
type span struct{ start, end int }

func (f *Filter) masked(text string, cutShort bool) string {
	var hidden []span
	f.mu.RLock()
	for _, r := range readings(text) {
		for _, found := range f.find(r.text, cutShort) {
			hidden = append(hidden, span{r.origin(found.start), r.origin(found.end)})
		}
	}
	f.mu.RUnlock()

	slices.SortFunc(hidden, func(a, b span) int { return cmp.Compare(a.start, b.start) })
	var shown strings.Builder
	done := 0
	for i, next := range hidden {
		if i == 0 || next.start > done {
			shown.WriteString(text[done:next.start] + mask)
		}
		done = max(done, next.end)
	}
	return shown.String() + text[done:]
}

func (f *Filter) find(text string, cutShort bool) (found []span) {
	for _, login := range credentialsInURL.FindAllStringSubmatchIndex(text, -1) {
		found = append(found, span{login[2], login[3]})
	}
	for _, whole := range f.wholes {
		for from := 0; strings.Contains(text[from:], whole); from++ {
			from += strings.Index(text[from:], whole)
			found = append(found, span{from, from + len(whole)})
		}
		for n := 1; cutShort && n < min(len(whole), partBytes); n++ {
			if strings.HasSuffix(text, whole[:n]) {
				found = append(found, span{len(text) - n, len(text)})
			}
		}
	}
	folded := fold(text)
	for at := 0; at+partBytes <= len(folded); at++ {
		if f.parts[folded[at:at+partBytes]] {
			found = append(found, span{at, at + partBytes})
		}
	}
	return found
}

// Error returns an error that wraps err and has its text, masked. It returns nil
// for nil.
func (f *Filter) Error(err error) error {
	if err == nil {
		return nil
	}
	return &maskedError{text: f.Text(err.Error()), cause: err}
}

type maskedError struct {
	text  string
	cause error
}

func (e *maskedError) Error() string { return e.text }
func (e *maskedError) Unwrap() error { return e.cause }

// Writer masks each write to w. A secret that spans two writes is missed.
func (f *Filter) Writer(w io.Writer) io.Writer {
	return maskingWriter{filter: f, to: w}
}

type maskingWriter struct {
	filter *Filter
	to     io.Writer
}

func (w maskingWriter) Write(p []byte) (int, error) {
	if _, err := io.WriteString(w.to, w.filter.Text(string(p))); err != nil {
		return 0, err
	}
	return len(p), nil
}
