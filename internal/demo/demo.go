// Package demo is the story that `evtoutbox demo` tells: a shop places orders
// through a rollback, an outage and a bad message. Each line reports something
// that was seen to happen, and the closing tally is read back from the servers.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/internal/connect"
)

// Config says where the demo runs.
type Config struct {
	// Store and Transport name the user's own servers. By default the demo brings
	// its own.
	Store     connect.Secret
	Transport connect.TransportSettings

	Connector connect.Connector
	Out       io.Writer

	// Paced slows the story down for someone who is watching.
	Paced bool

	// Serve keeps the shop open, with a dashboard at the address Listen, in place of
	// the story.
	Serve  bool
	Listen string
}

const (
	// patience bounds the whole story, which takes a few seconds.
	patience = time.Minute

	// choreTimeout bounds each step of setting up and clearing away.
	choreTimeout = 20 * time.Second
)

// Run tells the story, and then removes all that it made, even if the context
// has ended. It returns an error if the tally is wrong.
func Run(ctx context.Context, cfg Config) error {
	s := &story{
		narrator: narrator{out: cfg.Out, paced: cfg.Paced},
		name:     "evtoutbox_demo_" + strings.ToLower(rand.Text()[:10]),
	}
	err := s.setUp(ctx, cfg)
	if err == nil && cfg.Serve {
		err = s.serve(ctx, cfg.Listen)
	} else if err == nil {
		telling, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		err = s.tell(telling)
	}
	if ctx.Err() != nil {
		if !cfg.Serve {
			s.say(ctx, "\nStopped before the end.")
		}
		err = nil
	}
	if leftOver := s.clearAway(ctx); leftOver != nil {
		return errors.Join(err, fmt.Errorf("remove by hand whatever has a name that begins with %s: %w", s.name, leftOver))
	}
	if err == nil {
		s.say(ctx, "\nAll that the demo made has been removed. For an outbox of your own, start with\n`evtoutbox migrate --help` and `evtoutbox relay --help`.")
	}
	return err
}

// chore runs a step that an interrupt must not cut short. A server might finish
// creating something after the demo had looked for what to remove.
func chore(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), choreTimeout)
	defer cancel()
	return step(ctx)
}

// undoList holds what is to be removed or closed.
type undoList []func(context.Context) error

func (u *undoList) add(undo func(context.Context) error) { *u = append(*u, undo) }

func (u *undoList) addClose(closeIt func()) {
	u.add(func(context.Context) error {
		closeIt()
		return nil
	})
}

// clearAway undoes everything, the latest first.
func (u *undoList) clearAway(ctx context.Context) (err error) {
	for _, undo := range slices.Backward(*u) {
		err = errors.Join(err, chore(ctx, undo))
	}
	return err
}

type narrator struct {
	out   io.Writer
	paced bool
}

func (n narrator) say(ctx context.Context, format string, args ...any) {
	fmt.Fprintf(n.out, format+"\n", args...)
	if n.paced {
		_ = pause(ctx, 150*time.Millisecond)
	}
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-time.After(duration):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
