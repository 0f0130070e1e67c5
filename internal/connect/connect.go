// Package connect makes stores and transports, with their drivers' clients, from
// the settings of the evtoutbox binary. The settings are plain structs, so they
// may come from flags or from a file.
package connect

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
)

const (
	// clientName is what servers are told that this program is called.
	clientName = "evtoutbox"

	// closeTimeout keeps a server that has gone silent from holding up an exit.
	closeTimeout = time.Second
)

// closeSoon calls a client's Close, which has no deadline of its own.
func closeSoon(closeClient func()) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		closeClient()
	}()
	select {
	case <-closed:
	case <-time.After(closeTimeout):
	}
}

// Connector opens stores and transports.
type Connector struct {
	// Secrets is told of each secret that is read.
	Secrets *redact.Filter

	Log *slog.Logger

	// Stdout is where the transport "stdout:" writes.
	Stdout io.Writer
}

// ErrMisuse marks settings that are wrong on their face, whatever the state of
// any file or server.
var ErrMisuse = errors.New("misuse")

// Misuse returns an error that is an [ErrMisuse] and has just the given text.
func Misuse(format string, args ...any) error {
	return misuseError(fmt.Sprintf(format, args...))
}

type misuseError string

func (e misuseError) Error() string      { return string(e) }
func (misuseError) Is(target error) bool { return target == ErrMisuse }

// Secret is a setting that is given either as it is or as the path of a file.
type Secret struct {
	Value, File string

	// Latest takes the place of a Value that is written in the configuration file.
	Latest Source
}

// Source gives a value that can change. It must be comparable.
type Source interface{ Text() string }

// IsSet reports whether it is given in either way.
func (s Secret) IsSet() bool {
	return s != Secret{}
}

// read returns the secret that the flag gives, or "" if there is none. Editors and
// secret stores add line endings, to variables as to files, so no form keeps the white
// space around it.
func (s Secret) read(flag string) (string, error) {
	if s.Latest != nil {
		s.Value = s.Latest.Text()
	}
	switch {
	case s.File == "":
		text := Trim(s.Value)
		if text == "" && s.Value != "" {
			return "", Misuse("%s is blank; give a value, or leave it out", flag)
		}
		return text, nil
	case s.Value != "":
		return "", Misuse("both %s and %s-file are set, by flag or variable; give one", flag, flag)
	}
	content, err := readFile(flag+"-file", s.File)
	if err != nil {
		return "", err
	}
	switch text := Trim(string(content)); {
	case text == "":
		return "", fmt.Errorf("%w: the file of %s-file is empty; put the value in it", evtoutbox.ErrSetup, flag)
	case strings.ContainsRune(text, 0):
		return "", fmt.Errorf("%w: the file of %s-file is not UTF-8 text; save it as UTF-8", evtoutbox.ErrSetup, flag)
	default:
		return text, nil
	}
}

// Trim returns a setting without a byte order mark, or the white space around it.
func Trim(value string) string {
	return strings.TrimSpace(strings.TrimPrefix(value, "\ufeff"))
}
