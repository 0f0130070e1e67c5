// Package await bounds the wait for calls that may never return.
package await

import "context"

// Call returns the call's error, or the context's if that ends first. The call
// then goes on in the background.
func Call(ctx context.Context, call func() error) error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
