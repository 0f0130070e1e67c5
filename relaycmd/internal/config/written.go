package config

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/pflag"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// writtenSecrets follows the secrets that are written in the file itself. It takes new
// ones only while all else is as it was at start, since a token that changes along with
// its URL is not meant for the old server.
type writtenSecrets struct {
	file    file
	outline string

	mu      sync.Mutex
	saved   []byte         // The latest contents.
	refusal error          // Why those cannot be used.
	values  map[int]string // The latest that could, by their entries' indexes.
}

var errSettingsChanged = errors.New("more than its secrets has changed; restart the relay to use it")

// followSecrets returns nil if there are none, or the file is a pipe.
func followSecrets(f file, saved []byte, top section) *writtenSecrets {
	outline, values := f.split(top)
	if info, err := os.Stat(f.path); err != nil || !info.Mode().IsRegular() || len(values) == 0 {
		return nil
	}
	return &writtenSecrets{file: f, outline: outline, saved: saved, values: values}
}

var loginInURL = regexp.MustCompile(`//[^/?#]*@|(?i)password=[^&]*`)

// split returns a file's settings without their secrets, and each value that has one.
// What comes from a variable cannot change, so it counts as a setting.
func (f file) split(top section) (outline string, values map[int]string) {
	var (
		text  strings.Builder
		flags = flagsOf(f.drivers, AddRelayFlags)
		walk  func(section)
	)
	values = map[int]string{}
	walk = func(s section) {
		fmt.Fprintf(&text, "%q{", s.name)
		for _, e := range s.entries {
			public := withoutSecret(flags.Lookup(e.key), e.value)
			if public != e.value {
				values[e.index] = e.value
			}
			fmt.Fprintf(&text, "%s=%q", e.key, public)
		}
		for _, inner := range slices.Concat(s.outboxes, s.routes, s.subscriptions) {
			walk(inner)
		}
		text.WriteString("}")
	}
	walk(top)
	return text.String(), values
}

func withoutSecret(flag *pflag.Flag, value string) string {
	const blank = "\x00"
	switch kind := kindOf(flag); {
	case kind == driverkit.Text || value == "" || strings.Contains(value, "${"):
		return value
	case kind == driverkit.SecretURL:
		return loginInURL.ReplaceAllString(value, blank)
	}
	return blank
}

// fault reads the file, and says why its secrets cannot be taken.
func (w *writtenSecrets) fault() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	saved, err := w.file.read()
	if err != nil {
		return err
	}
	if !bytes.Equal(saved, w.saved) {
		w.saved, w.refusal = saved, w.take(saved)
	}
	return w.refusal
}

func (w *writtenSecrets) take(saved []byte) error {
	top, err := w.file.parse(saved)
	if err != nil {
		return err
	}
	outline, values := w.file.split(top)
	if outline != w.outline {
		return errSettingsChanged
	}
	w.values = values
	return nil
}

// source returns nil if the entry has no secret to follow.
func (w *writtenSecrets) source(index int) connect.Source {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, found := w.values[index]; !found {
		return nil
	}
	return writtenSecret{w, index}
}

type writtenSecret struct {
	all   *writtenSecrets
	index int
}

// Text returns the latest value that could be taken.
func (s writtenSecret) Text() string {
	_ = s.all.fault() // The relay logs it.
	s.all.mu.Lock()
	defer s.all.mu.Unlock()
	return s.all.values[s.index]
}
