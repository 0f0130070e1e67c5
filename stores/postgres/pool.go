package postgres

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/puddle/v2"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/storekit"
)

// A connection that a firewall has dropped never answers, and by default an unanswered dial keeps its
// place in the pool for two minutes. This file gets the store a working connection from a pool in that
// state, however the pool was configured.

const (
	acquireOverdue   = time.Second
	pingTimeout      = acquireOverdue / 4
	spareDialTimeout = 2 * time.Second
	spareRetryPause  = 50 * time.Millisecond
)

// connections lends the pool's connections, and makes spare ones when the pool cannot.
type connections struct {
	*shared

	pool *pgxpool.Pool
}

// connection is on loan until it is released.
type connection struct {
	*pgxpool.Conn

	// closeSpare is nil for one of the pool's own.
	closeSpare func()
}

func (c *connections) acquire(ctx context.Context) (connection, error) {
	conn, err := c.acquireAny(ctx)
	if errors.Is(err, puddle.ErrClosedPool) {
		return conn, evtoutbox.ClientUnusable(fmt.Errorf("%w; keep the pool open until the relay has stopped", err))
	}
	if err == nil && conn.onStandby() && mayReachAStandby(c.pool.Config().ConnConfig) {
		conn.release()
		c.spares.Add(1)
		return c.dialSpare(ctx)
	}
	return conn, err
}

// acquireAny treats a pool that keeps it waiting as possibly broken, and dials a spare connection
// while it asks the pool again. It asks only once more, because each new request goes to the back of a
// busy pool's queue.
func (c *connections) acquireAny(ctx context.Context) (connection, error) {
	if c.server.isFull() && c.pool.Stat().IdleConns() == 0 {
		// The wait is for the server's limit, and further dials would only lengthen it.
		conn, err := c.pool.Acquire(ctx)
		return connection{Conn: conn}, err
	}
	if !c.dialsHanging.Load() {
		overdue := time.Now().Add(acquireOverdue)
		first, cancel := context.WithDeadline(ctx, overdue)
		defer cancel()
		conn, err := c.pool.Acquire(first)
		// The pool's ping has a timer of its own, which may fire before the context's.
		if err == nil || time.Now().Before(overdue) || ctx.Err() != nil {
			return connection{Conn: conn}, err
		}
		c.dropDead(ctx)
	}

	racing, endRace := context.WithCancel(ctx)
	defer endRace()
	spares := make(chan connection, 1)
	go func() {
		defer close(spares)
		if spare, ok := c.awaitSpare(racing); ok {
			spares <- spare
			endRace()
		}
	}()
	conn, err := c.pool.Acquire(racing)
	endRace()
	spare, gotSpare := <-spares
	c.dialsHanging.Store(err != nil && c.pool.Stat().ConstructingConns() > 0)
	if gotSpare && err != nil {
		return spare, nil
	} else if gotSpare {
		spare.release()
	}
	return connection{Conn: conn}, err
}

// dropDead pings all the idle connections at once.
func (c *connections) dropDead(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), pingTimeout)
	defer cancel()
	var pings sync.WaitGroup
	for _, conn := range c.pool.AcquireAllIdle(ctx) {
		pings.Go(func() {
			_ = conn.Ping(ctx) // One that fails is closed.
			connection{Conn: conn}.release()
		})
	}
	pings.Wait()
}

// awaitSpare dials until it succeeds or the context ends.
func (c *connections) awaitSpare(ctx context.Context) (connection, bool) {
	for again := true; again && c.countSpare(ctx); again = storekit.Sleep(ctx, spareRetryPause) {
		spare, err := c.dialSpare(ctx)
		if err == nil {
			return spare, true
		}
		if !errors.Is(err, context.DeadlineExceeded) && !storekit.Sleep(ctx, acquireOverdue) {
			break // A server that refuses is not asked twenty times a second.
		}
	}
	return connection{}, false
}

// countSpare waits until another spare connection is allowed, and counts it. One spare is allowed, and
// one more for each connection that the pool is still dialling.
func (c *connections) countSpare(ctx context.Context) bool {
	if c.seekingSpare.enter(ctx) != nil {
		return false
	}
	defer c.seekingSpare.leave()
	for c.spares.Load() > c.pool.Stat().ConstructingConns() || c.server.isFull() && c.spares.Load() > 0 {
		if !storekit.Sleep(ctx, spareRetryPause) {
			return false
		}
	}
	c.spares.Add(1)
	return true
}

// dialSpare dials a spare connection that the caller has counted. It uses a pool of size one, so that
// the hooks of the user's pool run as usual.
func (c *connections) dialSpare(ctx context.Context) (connection, error) {
	config := c.pool.Config()
	config.MaxConns, config.MinConns, config.MinIdleConns = 1, 0, 0
	config.ConnConfig.ConnectTimeout = spareDialTimeout
	if mayReachAStandby(config.ConnConfig) {
		config.ConnConfig.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		c.spares.Add(-1)
		return connection{}, err
	}
	closeSpare := func() {
		c.spares.Add(-1)
		go pool.Close() // Close waits for the server.
	}
	conn, err := pool.Acquire(ctx)
	if err != nil {
		closeSpare()
		return connection{}, err
	}
	return connection{Conn: conn, closeSpare: closeSpare}, nil
}

func (c connection) onStandby() bool {
	return c.Conn.Conn().PgConn().ParameterStatus("in_hot_standby") == "on"
}

func (c connection) release() {
	if c.Conn.Conn().IsClosed() {
		c.keep() // The pool would keep the slot while it waits for a dead server to close the socket.
		return
	}
	c.Release()
	if c.closeSpare != nil {
		c.closeSpare()
	}
}

// keep ends the loan without giving the connection back. It is the caller's to close.
func (c connection) keep() *pgx.Conn {
	conn := c.Hijack()
	if c.closeSpare != nil {
		c.closeSpare()
	}
	return conn
}

func closeSoon(ctx context.Context, conn *pgx.Conn) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = conn.Close(ctx)
}
