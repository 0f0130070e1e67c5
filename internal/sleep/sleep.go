// Package sleep waits in a way that a context can interrupt.
package sleep

import (
	"context"
	"time"
)

// For reports whether the time passed before the context ended.
func For(ctx context.Context, duration time.Duration) bool {
	if duration > 0 {
		select {
		case <-time.After(duration):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
