package cli

import (
	"context"
	"errors"
)

// interruptible lets Ctrl-C end a wait for standard input, whose read has no context.
func interruptible[T any](ctx context.Context, read func() (T, error)) (none T, _ error) {
	var (
		value T
		err   error
		ended = make(chan struct{})
	)
	go func() {
		defer close(ended)
		value, err = read()
	}()
	select {
	case <-ended:
		return value, err
	case <-ctx.Done():
		return none, errors.New("interrupted")
	}
}
