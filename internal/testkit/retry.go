package testkit

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// These are generous because test binaries share the machine with compilers.
const (
	CommandTimeout = time.Minute
	StartTimeout   = 2 * time.Minute
	InstallTimeout = 8 * time.Minute
	BuildTimeout   = 10 * time.Minute
)

type finalError struct{ error }

// Final marks an error that ends a [Retry] at once.
func Final(err error) error { return finalError{err} }

// Retry calls try until it succeeds, the time is up or exited closes. The
// context that try gets ends on either of the last two.
func Retry(timeout time.Duration, exited <-chan struct{}, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), timeout, fmt.Errorf("gave up after %s", timeout))
	defer cancel()
	ctx, interrupt := context.WithCancelCause(ctx)
	defer interrupt(nil)
	go func() {
		select {
		case <-exited:
			interrupt(errors.New("the process exited"))
		case <-ctx.Done():
		}
	}()

	for {
		err := try(ctx)
		if err == nil || errors.As(err, new(finalError)) {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		case <-time.After(50 * time.Millisecond):
		}
	}
}
