package demo

import (
	"context"
	"errors"
	"slices"
)

// uninterrupted runs a step that an interrupt must not cut short. A server might finish
// creating something after the demo had looked for what to remove.
func uninterrupted(ctx context.Context, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stepTimeout)
	defer cancel()
	return step(ctx)
}

// undoList holds what is to be removed or closed.
type undoList []func(context.Context) error

func (u *undoList) add(undo func(context.Context) error) { *u = append(*u, undo) }

func (u *undoList) addClose(closeIt func()) {
	u.add(func(context.Context) error {
		closeIt()
		return nil
	})
}

// clearAway undoes everything, the latest first.
func (u *undoList) clearAway(ctx context.Context) (err error) {
	for _, undo := range slices.Backward(*u) {
		err = errors.Join(err, uninterrupted(ctx, undo))
	}
	return err
}
