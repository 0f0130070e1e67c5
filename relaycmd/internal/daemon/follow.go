package daemon

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/evtoutbox/outbox/internal/sleep"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

const (
	// filePoll is how often files are read, unless checks are more frequent.
	filePoll = time.Second

	// settleTime is how long changed files must stay the same before they are tried.
	settleTime = 100 * time.Millisecond

	// A refused value is tried again, since a server may learn of it after its file does.
	retryRefused = 3 * time.Second
	logRefused   = time.Minute

	adoptedText = "a file has changed, and its new value is in use"
	refusedText = "a file has changed and cannot be used; the old value stays"
)

// follower replaces a client when the files of its secrets and certificates change.
type follower struct {
	daemon *daemon
	log    *slog.Logger
	read   func() connect.Files

	// refused is the latest contents that could not be used.
	refused           connect.Files
	lastTry, lastWarn time.Time
}

var errStillChanging = errors.New("the files changed again while they were read")

// step calls adopt if the files differ from those in use. If adopt fails, it must leave
// the old client in use.
func (f *follower) step(ctx context.Context, inUse connect.Files, adopt func(connect.Files) error) {
	files := f.read()
	known := f.refused != nil && f.refused.Equal(files)
	if files.Equal(inUse) {
		f.refused = nil
		return
	}
	if known && time.Since(f.lastTry) < retryRefused {
		return
	}
	if !sleep.For(ctx, settleTime) || !f.read().Equal(files) {
		return
	}
	names, err := files.ChangesSince(inUse)
	if err == nil {
		err = adopt(files)
	}
	switch f.lastTry = time.Now(); {
	case err == nil:
		f.refused = nil
		f.log.InfoContext(ctx, adoptedText, "files", names)
	case ctx.Err() != nil || errors.Is(err, errStillChanging):
	case !known || time.Since(f.lastWarn) >= logRefused:
		f.refused = files
		f.lastWarn = time.Now()
		f.log.WarnContext(ctx, refusedText, "files", names, "error", f.daemon.printable(err.Error()))
	}
}

// confirm returns an error if the files no longer hold what they did. What was read
// from them meanwhile may be half written.
func (f *follower) confirm(files connect.Files) error {
	if !f.read().Equal(files) {
		return errStillChanging
	}
	return nil
}
