package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// A connection that a firewall has forgotten never answers. This file keeps such
// connections from using up a call's time, or the pool's places.

const (
	acquireOverdue = time.Second
	pingTimeout    = acquireOverdue / 4
)

// acquire suspects a pool that keeps it waiting, since the pool pings an idle connection
// before lending it. It asks again only once, or a pool that is merely busy would never
// come to it.
func (s *table) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	overdue := time.Now().Add(acquireOverdue)
	first, cancel := context.WithDeadline(ctx, overdue)
	defer cancel()
	conn, err := s.pool.Acquire(first)
	// The ping has a timer of its own, which may fire before the context's.
	if err == nil || time.Now().Before(overdue) || ctx.Err() != nil {
		return conn, err
	}
	s.dropDeadConnections(ctx)
	return s.pool.Acquire(ctx)
}

// dropDeadConnections pings all that are idle at once.
func (s *table) dropDeadConnections(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	var pings sync.WaitGroup
	for _, conn := range s.pool.AcquireAllIdle(ctx) {
		pings.Go(func() {
			_ = conn.Ping(ctx) // One that fails is closed.
			release(conn)
		})
	}
	pings.Wait()
}

func release(conn *pgxpool.Conn) {
	if conn.Conn().IsClosed() {
		conn.Hijack() // The pool would keep its place while waiting for a dead server's goodbye.
	}
	conn.Release()
}
