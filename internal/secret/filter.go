// Package secret keeps passwords and tokens out of text. It is the second line
// of defence, against servers and drivers that repeat what they were given. The
// first is never to put a secret in a message.
package secret

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

const mask = "***"

var (
	credentialsInURL = regexp.MustCompile(`://[^\s/]*@`)

	// A secret that is very short or a plain word, such as "postgres", turns up in
	// ordinary text. Masking it there would give it away.
	commonplace = regexp.MustCompile(`^(?s:.{0,5}|[a-z]{0,10})$`)
)

// Filter masks the secrets that it has been told of, and the credentials in any
// URL. The zero value is ready, and safe for concurrent use.
type Filter struct {
	mu      sync.RWMutex
	secrets []string // The longest first, as one may contain another.
}

// Add has the filter mask these texts from now on.
func (f *Filter) Add(secrets ...string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, secret := range secrets {
		quoted := strconv.Quote(secret) // As a text log spells it.
		for _, spelling := range []string{secret, quoted[1 : len(quoted)-1], inJSONLog(secret)} {
			if !commonplace.MatchString(secret) && !slices.Contains(f.secrets, spelling) {
				f.secrets = append(f.secrets, spelling)
			}
		}
	}
	slices.SortFunc(f.secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
}

// inJSONLog asks the log's own encoder, whose escapes are neither Go's nor quite
// those of encoding/json.
func inJSONLog(text string) string {
	var line strings.Builder
	_ = slog.NewJSONHandler(&line, nil).Handle(context.Background(), slog.Record{Message: text}) // A strings.Builder cannot fail.
	_, spelled, _ := strings.Cut(line.String(), `"msg":"`)
	return strings.TrimSuffix(spelled, "\"}\n")
}

// Text returns the text with its secrets masked.
func (f *Filter) Text(text string) string {
	f.mu.RLock()
	defer f.mu.RUnlock()
	for _, secret := range f.secrets {
		text = strings.ReplaceAll(text, secret, mask)
	}
	return credentialsInURL.ReplaceAllString(text, "://"+mask+"@")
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
