package daemon

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"
)

const (
	// Of the tenants that log one text within repeatWindow, only this many are written.
	maxTenantsLogged = 5
	repeatWindow     = time.Minute
)

// tenantLog keeps the log of a pattern's tenants short. A line waits for the next search, and is
// discarded if its tenant has been dropped. A line that many tenants log at once is counted, not repeated.
// Lines that name messages are never held, nor is any at the level debug.
type tenantLog struct {
	mu      sync.Mutex
	holders int
	held    []heldLine
	repeats map[string]*repeats // By the lines' text.
}

type heldLine struct {
	tenant string
	out    slog.Handler
	record slog.Record
}

type repeats struct {
	since   time.Time
	heard   []string
	level   slog.Level
	unheard int
	told    time.Time
}

// hold has lines wait for flush, until release is called.
func (l *tenantLog) hold() (release func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.holders++
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.holders--; l.holders == 0 {
			for _, line := range l.held {
				l.write(context.Background(), line)
			}
			l.held = nil
		}
	}
}

// flush writes the lines from before a search began, and tells the log how many were left out.
func (l *tenantLog) flush(ctx context.Context, log *slog.Logger, before time.Time, exists func(tenant string) bool) {
	l.mu.Lock()
	held := l.held
	l.held = nil
	l.mu.Unlock()
	held = slices.DeleteFunc(held, func(line heldLine) bool { return !exists(line.tenant) })

	l.mu.Lock()
	defer l.mu.Unlock()
	l.held = append(slices.DeleteFunc(held, func(line heldLine) bool {
		due := line.record.Time.Before(before)
		if due {
			l.write(ctx, line)
		}
		return due
	}), l.held...)
	for text, r := range l.repeats {
		if r.unheard > 0 && time.Since(r.told) >= repeatWindow/2 {
			log.Log(ctx, r.level, "more tenants logged the same; the level debug shows each", "text", text, "lines", r.unheard)
			r.unheard, r.told = 0, time.Now()
		}
	}
}

func (l *tenantLog) write(ctx context.Context, line heldLine) {
	if l.repeats == nil {
		l.repeats = map[string]*repeats{}
	}
	r := l.repeats[line.record.Message]
	if r == nil {
		r = &repeats{level: line.record.Level}
		l.repeats[line.record.Message] = r
	}
	if time.Since(r.since) >= repeatWindow {
		r.since, r.heard = time.Now(), nil
	}
	if !slices.Contains(r.heard, line.tenant) {
		if len(r.heard) == maxTenantsLogged {
			r.unheard++
			return
		}
		r.heard = append(r.heard, line.tenant)
	}
	_ = line.out.Handle(ctx, line.record)
}

// tenantHandler is one tenant's way into a tenantLog.
type tenantHandler struct {
	slog.Handler

	log    *tenantLog
	tenant string
}

func namesMessages(attr slog.Attr) bool { return attr.Key == "id" || attr.Key == "ids" }

func (h tenantHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	if h.Handler = h.Handler.WithAttrs(attrs); slices.ContainsFunc(attrs, namesMessages) {
		return h.Handler
	}
	return h
}

func (h tenantHandler) Handle(ctx context.Context, record slog.Record) error {
	direct := h.Enabled(ctx, slog.LevelDebug)
	for attr := range record.Attrs {
		direct = direct || namesMessages(attr)
	}
	if direct {
		return h.Handler.Handle(ctx, record)
	}
	h.log.mu.Lock()
	defer h.log.mu.Unlock()
	if line := (heldLine{h.tenant, h.Handler, record.Clone()}); h.log.holders > 0 {
		h.log.held = append(h.log.held, line)
	} else {
		h.log.write(ctx, line)
	}
	return nil
}
