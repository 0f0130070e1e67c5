package mysql

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"time"
)

// hurriedDial is how long a call waits for a connection while the server seems unreachable.
const hurriedDial = time.Second

// dialing is what a table knows of its recent attempts to get a connection.
type dialing struct {
	// timedOut says that the last attempt ran out of time.
	timedOut atomic.Bool
	// waiting says that an attempt is waiting for as long as its caller allows.
	waiting atomic.Bool
}

// connect keeps dials that hang from filling the pool. Callers would then queue for connections
// that database/sql opens one at a time and with no deadline, even after the link has healed.
// One attempt at a time still gets its caller's whole time, in case the server is only slow.
func (t *table) connect(ctx context.Context) (*sql.Conn, error) {
	d := &t.dialing
	if d.timedOut.Load() {
		if d.waiting.CompareAndSwap(false, true) {
			defer d.waiting.Store(false)
		} else {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, hurriedDial)
			defer cancel()
		}
	}
	conn, err := t.db.Conn(ctx)
	d.timedOut.Store(errors.Is(err, context.DeadlineExceeded))
	return conn, err
}
