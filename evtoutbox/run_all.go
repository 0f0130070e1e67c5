package evtoutbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// RunAll runs the parts of a service side by side: [Relay.Run], a receiver's Run, an HTTP
// server from [Serve], or any function that returns when its context ends.
//
// When ctx ends or any part returns, RunAll stops the others and waits for all of them. It
// returns their errors, the earliest first, and nil after a clean stop. A part that returns its
// context's error has stopped cleanly.
//
// RunAll closes nothing. Close your pool and your broker's client after it has returned,
// because the parts need them to finish what is in flight.
func RunAll(ctx context.Context, runs ...func(context.Context) error) error {
	if len(runs) == 0 || slices.ContainsFunc(runs, func(run func(context.Context) error) bool { return run == nil }) {
		return fmt.Errorf("%w: RunAll has no function to run, or one that is nil", ErrSetup)
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	results := make(chan error)
	for _, run := range runs {
		go func() {
			err := run(ctx)
			if errors.Is(err, ctx.Err()) {
				err = nil
			}
			results <- err
		}()
	}
	errs := make([]error, len(runs))
	for i := range errs {
		errs[i] = <-results
		stop()
	}
	return errors.Join(errs...)
}

// Serve makes an *http.Server a part for [RunAll]. The part calls ListenAndServe. When its
// context ends, it stops accepting requests and waits up to ten seconds for those in progress.
// If some are still running then, it closes their connections and returns an error.
func Serve(server interface {
	ListenAndServe() error
	Shutdown(ctx context.Context) error
	Close() error
}) func(context.Context) error {
	const shutdownTimeout = 10 * time.Second
	return func(ctx context.Context) (err error) {
		if server == nil {
			return fmt.Errorf("%w: the server is nil", ErrSetup)
		}
		served := make(chan error, 1)
		go func() { served <- server.ListenAndServe() }()
		select {
		case err = <-served:
		case <-ctx.Done():
			defer func() { <-served }()
		}
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownTimeout)
		defer cancel()
		shutdownErr := server.Shutdown(ctx)
		if errors.Is(shutdownErr, context.DeadlineExceeded) {
			shutdownErr = errors.Join(fmt.Errorf("the server cut off requests that were still running %s after the stop", shutdownTimeout), server.Close())
		}
		return errors.Join(err, shutdownErr)
	}
}
