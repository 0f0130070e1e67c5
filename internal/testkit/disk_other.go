//go:build !linux

package testkit

import "errors"

func mountSmallDisk(string, int) error { return errors.ErrUnsupported }

func unmount(string) error { return errors.ErrUnsupported }
