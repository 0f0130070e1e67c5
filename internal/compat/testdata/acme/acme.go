// Package acme is the made-up client of docs/writing-a-transport.md and docs/writing-a-receiver.md.
package acme

import "context"

var ErrTooLarge, ErrNoQueue error

type Client struct {
	SendAndWait func(ctx context.Context, topic, id string, headers map[string]string, body []byte) error
}

var Subscribe func(ctx context.Context, url, queue string) (*Subscription, error)

type Subscription struct {
	Fetch func(ctx context.Context, limit int) ([]Entry, error)
	Ack   func(ctx context.Context, entries []Entry) error
	Close func()
}

type Entry struct {
	ID, Position string
	Headers      map[string]string
	Body         []byte
}
