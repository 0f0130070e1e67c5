package webhook

import (
	"context"
	"slices"
	"sync"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/transports/internal/intake"
)

// groupCommit lets the requests that arrive during one commit share the next. So a
// receiver uses one database connection, and no goroutine while it is idle.
type groupCommit struct {
	intake *intake.Intake

	mu      sync.Mutex
	queue   []*queued
	running bool
}

type queued struct {
	msg     evtoutbox.Message
	outcome chan error
}

// store returns nil once the message is committed.
func (g *groupCommit) store(ctx context.Context, msg evtoutbox.Message) error {
	own := &queued{msg, make(chan error, 1)}
	g.mu.Lock()
	g.queue = append(g.queue, own)
	if !g.running {
		g.running = true
		go g.run()
	}
	g.mu.Unlock()

	select {
	case err := <-own.outcome:
		return err
	case <-ctx.Done():
		// Bodies must not pile up behind a database that hangs.
		g.mu.Lock()
		defer g.mu.Unlock()
		g.queue = slices.DeleteFunc(g.queue, func(other *queued) bool { return other == own })
		return ctx.Err()
	}
}

func (g *groupCommit) run() {
	for group := g.next(); len(group) > 0; group = g.next() {
		msgs := make([]evtoutbox.Message, len(group))
		for i, one := range group {
			msgs[i] = one.msg
		}
		// Not any request's context, whose end would fail the others.
		stored, err := g.intake.Try(context.Background(), msgs)
		if err != nil {
			g.intake.Logger.Warn("cannot store in the inbox; answering 503", "messages", len(msgs)-stored, "error", err)
		}
		for _, one := range group[:stored] {
			one.outcome <- nil
		}
		for _, one := range group[stored:] {
			one.outcome <- err
		}
	}
}

func (g *groupCommit) next() []*queued {
	g.mu.Lock()
	defer g.mu.Unlock()
	group := slices.Clone(g.queue[:min(len(g.queue), g.intake.BatchSize)])
	g.queue, g.running = slices.Delete(g.queue, 0, len(group)), len(group) > 0
	return group
}
