// Package acme is the made-up client of docs/writing-a-transport.md.
package acme

import "context"

var ErrTooLarge error

type Client struct {
	SendAndWait func(ctx context.Context, topic, id string, headers map[string]string, body []byte) error
}
