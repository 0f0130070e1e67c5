// Package sample reads an outbox's state on behalf of any number of viewers, at
// little cost to its database.
package sample

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// pauseFactor keeps reading to a twentieth of the time, up to the longest pause.
	pauseFactor = 19
	readTimeout = 20 * time.Second
	// maxWait is how long Get waits for a new value before it returns the old one.
	maxWait = 2 * time.Second
)

// Pace bounds the pause between two reads, which grows while they are slow.
type Pace struct{ Shortest, Longest time.Duration }

// After returns the pause after a read that took so long. It is never shorter than that read.
func (p Pace) After(took time.Duration) time.Duration {
	return max(p.Shortest, took, min(pauseFactor*took, p.Longest))
}

// ErrNotYet is the error of a result whose first read is still under way.
var ErrNotYet = errors.New("the store has not answered yet")

// Result is the last value that was read, and how the latest read went.
type Result[T any] struct {
	Value T
	// At is when Value was read. It is zero if no read has succeeded.
	At  time.Time
	Err error
}

// Cache shares one read at a time among its callers, and reads only when asked.
type Cache[T any] struct {
	pace Pace
	read func(context.Context) (T, error)

	mu        sync.Mutex
	latest    Result[T]
	goodUntil time.Time
	reading   chan struct{}
	// overtaken says that the read under way began before Expire was called.
	overtaken bool
}

// NewCache returns a cache that keeps each result for as long as the pace says.
func NewCache[T any](pace Pace, read func(context.Context) (T, error)) *Cache[T] {
	return &Cache[T]{pace: pace, read: read, latest: Result[T]{Err: ErrNotYet}}
}

// Get returns the latest result, after a short wait for a new one if it is due.
func (c *Cache[T]) Get(ctx context.Context) Result[T] {
	ctx, cancel := context.WithTimeout(ctx, maxWait)
	defer cancel()
	return c.Await(ctx)
}

// Await is Get that waits for the read to end.
func (c *Cache[T]) Await(ctx context.Context) Result[T] {
	c.mu.Lock()
	if c.reading == nil && !time.Now().Before(c.goodUntil) {
		c.reading, c.overtaken = make(chan struct{}), false
		// Others share this read, so it outlives a caller that gives up.
		go c.refresh(context.Background())
	}
	reading := c.reading
	c.mu.Unlock()

	if reading != nil {
		select {
		case <-reading:
		case <-ctx.Done():
		}
	}
	return c.Latest()
}

// Latest returns the latest result, and reads nothing.
func (c *Cache[T]) Latest() Result[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.latest
}

// Expire makes the next Get read again, for after a change.
func (c *Cache[T]) Expire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.goodUntil, c.overtaken = time.Time{}, true
}

func (c *Cache[T]) refresh(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	began := time.Now()
	value, err := c.readSafely(ctx)
	now := time.Now()

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.latest.Err = err; err == nil {
		c.latest.Value, c.latest.At = value, now
	}
	if !c.overtaken {
		c.goodUntil = now.Add(c.pace.After(now.Sub(began)))
	}
	close(c.reading)
	c.reading = nil
}

// readSafely keeps a store's panic from ending a process that is also a relay.
func (c *Cache[T]) readSafely(ctx context.Context) (value T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the store panicked: %v", cause)
		}
	}()
	return c.read(ctx)
}
