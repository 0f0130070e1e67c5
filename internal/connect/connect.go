// Package connect makes stores and transports, with their drivers' clients, from
// the settings of the evtoutbox binary. The settings are plain structs, so they
// may come from flags or from a file.
package connect

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/secret"
)

const (
	// clientName is what servers are told that this program is called.
	clientName = "evtoutbox"

	connectTimeout = 5 * time.Second

	// dialTimeout is for one connection to a database. A dial that the network has
	// swallowed holds its place in the pool for so long.
	dialTimeout = 3 * time.Second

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
	Secrets *secret.Filter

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
}

// IsSet reports whether it is given in either way.
func (s Secret) IsSet() bool {
	return s != Secret{}
}

// read returns the secret that the flag gives, or "" if there is none.
func (s Secret) read(flag string) (string, error) {
	switch {
	case s.File == "":
		return s.Value, nil
	case s.Value != "":
		return "", Misuse("both %s and %s-file are set, by flag or variable; give one", flag, flag)
	}
	content, err := readFile(flag+"-file", s.File)
	if err != nil {
		return "", err
	}
	// Editors add a byte order mark and a line ending.
	text := strings.TrimRight(strings.TrimPrefix(string(content), "\ufeff"), "\r\n")
	if text == "" {
		return "", fmt.Errorf("%w: the file of %s-file is empty; put the value in it", evtoutbox.ErrSetup, flag)
	}
	return text, nil
}

// readFile leaves the path out of its error, since a secret is easily given in
// place of its file.
func readFile(flag, path string) ([]byte, error) {
	content, err := os.ReadFile(path)
	if pathErr, ok := errors.AsType[*os.PathError](err); ok {
		return nil, fmt.Errorf("%w: %s: %w; give the path of a file that this user can read", evtoutbox.ErrSetup, flag, pathErr.Err)
	}
	return content, err
}
