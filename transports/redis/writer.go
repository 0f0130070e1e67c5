package redis

import (
	"context"
	"time"
)

// inspectEvery bounds the age of what is known of a server when an entry is sent to it.
const inspectEvery = time.Second

// A writer is a link with what was last found out about its server.
type writer struct {
	*link

	inspectedAt time.Time
	replicas    int    // To wait for.
	promotable  int    // How many a failover could promote.
	appendfsync string // Empty if the server does not say.
	sizeLimit   int    // Zero if the server does not say.
	noConfig    bool
}

// takeWriter returns a link to a server that is fit to publish to.
func (t *Transport) takeWriter(ctx context.Context) (*writer, error) {
	t.mu.Lock()
	var w *writer
	if last := len(t.idle) - 1; last >= 0 {
		w, t.idle = t.idle[last], t.idle[:last]
	}
	t.mu.Unlock()
	if w != nil {
		if time.Since(w.inspectedAt) < inspectEvery {
			return w, nil
		}
		err := t.inspect(ctx, w)
		if err == nil {
			return w, nil
		}
		t.putWriter(w, err) // The server may only have closed an idle connection.
	}

	l, err := t.dialer.dial(ctx)
	if err != nil {
		return nil, err
	}
	w = &writer{link: l}
	if err := t.inspect(ctx, w); err != nil {
		l.close()
		return nil, err
	}
	return w, nil
}

// putWriter keeps a writer for the next batch. After an error it closes the idle writers too,
// since each would otherwise fail a batch in the same way.
func (t *Transport) putWriter(w *writer, err error) {
	if err != nil {
		w.close()
	} else {
		t.mu.Lock()
		t.idle = append(t.idle, w)
		t.mu.Unlock()
	}
	if err != nil || t.life.Err() != nil {
		t.closeIdle()
	}
}

func (t *Transport) closeIdle() {
	t.mu.Lock()
	idle := t.idle
	t.idle = nil
	t.mu.Unlock()
	for _, w := range idle {
		w.close()
	}
}
