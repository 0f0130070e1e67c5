package redis

import (
	"context"
	"fmt"
	"time"
)

const checkTimeout = 10 * time.Second

// Check connects. Rejected credentials, an untrusted certificate, a Redis Cluster and a server
// that could lose an entry are an [evtoutbox.ErrSetup]. An outage or a missing replica is an
// ordinary error.
func (t *Transport) Check(ctx context.Context) error {
	if _, err := t.inspectNow(ctx); err != nil {
		return fmt.Errorf("redis: %w", atStart(err))
	}
	return nil
}

// Warnings names each setting that can lose a published message, or makes every publish slow.
func (t *Transport) Warnings(ctx context.Context) (warnings []string) {
	add := func(holds bool, format string, args ...any) {
		if holds {
			warnings = append(warnings, "redis: "+fmt.Sprintf(format, args...))
		}
	}
	w, _ := t.inspectNow(ctx) // It leaves out what it cannot find out.
	add(t.cfg.AllowUnsynced, "messages count as published before they are on disk, so a crash can lose them; use an append-only file, and stop allowing that")
	add(t.cfg.AllowEviction, "the server is allowed to evict a stream with all its messages; set maxmemory-policy to noeviction, and stop allowing that")
	add(t.cfg.MaxLen > 0, "streams are trimmed to about %d entries, so a consumer that falls further behind loses messages", t.cfg.MaxLen)
	add(w.replicas < w.promotable, "only %d of %d replicas must have a message, so a failover can lose it; leave the number at its default", w.replicas, w.promotable)
	add(w.appendfsync == "everysec" && !t.cfg.AllowUnsynced,
		"the server syncs once a second, so each key gets about one message a second; set appendfsync to always")
	return warnings
}

// inspectNow inspects the server, and returns a copy of what it found.
func (t *Transport) inspectNow(ctx context.Context) (writer, error) {
	if t.life.Err() != nil {
		return writer{}, errClosed
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	began := time.Now()
	w, err := t.takeWriter(ctx)
	if err != nil {
		return writer{}, err
	}
	if w.inspectedAt.Before(began) {
		err = t.inspect(ctx, w)
	}
	defer t.putWriter(w, err)
	return *w, err
}
