package conformance

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
)

// destination records the first arrival of each ID.
type destination struct {
	mu      sync.Mutex
	arrived []string
}

func (d *destination) Publish(_ context.Context, msg evtoutbox.ClaimedMessage) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Contains(d.arrived, msg.ID) {
		d.arrived = append(d.arrived, msg.ID)
	}
	return nil
}

func (d *destination) ids() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.arrived)
}

// relaysWithDifferentLists is a rolling deploy: no relay knows every subscription, one
// destination is down, and one has no relay until the end.
func relaysWithDifferentLists(s *scenario) {
	destinations := map[string]*destination{"healthy": {}, "down": {}, "unserved": {}}
	for name := range destinations {
		s.subscribe(name, "*")
	}
	start := func(list map[string]evtoutbox.Transport) (stop func()) {
		routes := map[string]evtoutbox.Route{}
		for name, transport := range list {
			routes[name] = evtoutbox.Route{Topic: "*", Transport: transport}
		}
		return s.runRelay(s.Store, nil, evtoutbox.Config{Subscriptions: routes})
	}
	drafts, lines := spreadOverKeys(note("m").times(40), 4)
	wantAllAt := func(name string) {
		s.eventually("every message reaches "+name, func() bool { return len(destinations[name].ids()) >= len(drafts) })
		s.wantSet("what reached "+name+" is", destinations[name].ids(), draftIDs(drafts)...)
		for _, line := range lines {
			s.wantSubsequence(destinations[name].ids(), line...)
		}
	}
	refuses := evtoutbox.TransportFunc(func(context.Context, evtoutbox.ClaimedMessage) error {
		return evtoutbox.Unavailable(errors.New("the destination is down"))
	})

	defer start(map[string]evtoutbox.Transport{"healthy": destinations["healthy"]})()
	stop := start(map[string]evtoutbox.Transport{"healthy": destinations["healthy"], "down": refuses})
	defer stop()
	for part := range slices.Chunk(drafts, 7) {
		s.persist("the transaction", func() error { return s.tryCommit(part...) })
	}
	wantAllAt("healthy")
	stop()
	defer start(map[string]evtoutbox.Transport{"down": destinations["down"], "unserved": destinations["unserved"]})()
	wantAllAt("down")
	wantAllAt("unserved")
}

// runRelay runs a real relay that is quick to retry, until stop is called.
func (s *scenario) runRelay(store evtoutbox.Store, transport evtoutbox.Transport, cfg evtoutbox.Config) (stop func()) {
	cfg.Backoff = func(int) (time.Duration, bool) { return moment, true }
	cfg.PollInterval, cfg.PublishTimeout, cfg.Logger = span/4, caseTimeout, slog.New(slog.DiscardHandler)
	relay, err := evtoutbox.NewRelay(store, transport, cfg)
	s.wantNoError("NewRelay", err)
	s.did("start a relay")
	ctx, cancel := context.WithCancel(s.ctx)
	var running sync.WaitGroup
	running.Go(func() {
		if err := relay.Run(ctx); err != nil && ctx.Err() == nil {
			s.did("the relay stops: %v", err)
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
