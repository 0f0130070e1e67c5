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
	"strings"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// Config says where the demo runs.
type Config struct {
	// Store and Transport name the user's own servers. By default the demo brings
	// its own.
	Store     connect.Address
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
	// storyTimeout bounds the whole story, which takes a few seconds.
	storyTimeout = time.Minute

	// stepTimeout bounds each step of setting up and clearing away.
	stepTimeout = 20 * time.Second
)

// Brokers returns the transports that the demo can use.
func Brokers(drivers connect.Drivers) connect.Family {
	return drivers.Transports.Where(func(d driverkit.Driver) bool { return d.HasStreams })
}

func embeddable(drivers connect.Drivers) connect.Family {
	return drivers.Transports.Where(func(d driverkit.Driver) bool { return d.Embed != nil })
}

func inFiles(drivers connect.Drivers) connect.Family {
	return drivers.Stores.Where(func(d driverkit.Driver) bool { return d.Syntax == driverkit.FilePath })
}

// Defaults is a sentence for the help, on what the demo brings itself.
func Defaults(drivers connect.Drivers) string {
	broker := "a stand-in for a broker"
	if all := embeddable(drivers); len(all) > 0 {
		broker = "an embedded " + all[0].Name + " server"
	}
	if all := inFiles(drivers); len(all) > 0 {
		return fmt.Sprintf("It needs no set-up: it uses a temporary %s file and %s.", all[0].Name, broker)
	}
	return fmt.Sprintf("It needs --store, and brings %s.", broker)
}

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
		telling, cancel := context.WithTimeout(ctx, storyTimeout)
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
