package connect

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/display"
)

func (c Connector) openStdout(addr address, _ TransportSettings) (*Transport, error) {
	if addr.opaque != "" && addr.opaque != "//" {
		return nil, Misuse(`--transport takes nothing after "stdout:"; redirect the output to write to a file`)
	}
	broken := make(chan error, 1)
	return &Transport{
		Name: "stdout:", Broken: broken, Close: func() {},
		inner: &lineWriter{out: c.Stdout, turn: make(chan struct{}, 1), broken: broken},
	}, nil
}

// lineWriter is a transport that writes each message as one line of JSON.
type lineWriter struct {
	out    io.Writer
	broken chan<- error

	// turn is held during a write, and guards err.
	turn chan struct{}
	err  error
}

func (w *lineWriter) Publish(ctx context.Context, msg evtoutbox.ClaimedMessage) error {
	line, err := display.JSONLine(messageLine{
		ID: msg.ID, Topic: msg.Topic, Key: msg.Key, Headers: msg.Headers, CreatedAt: msg.CreatedAt.UTC(), Payload: display.PayloadOf(msg.Payload),
	})
	if err != nil {
		return evtoutbox.Permanent(err)
	}
	written := make(chan error, 1)
	select {
	case w.turn <- struct{}{}:
		// A write to a full pipe cannot be cancelled, so it may outlive this call.
		go func() { written <- w.write(line) }()
	case <-ctx.Done():
	}
	select {
	case err := <-written:
		return err
	case <-ctx.Done():
		return evtoutbox.Unavailable(fmt.Errorf("standard output is not being read: %w", ctx.Err()))
	}
}

// write fails for good after one failure, which may have left half a line.
func (w *lineWriter) write(line []byte) error {
	defer func() { <-w.turn }()
	if w.err == nil {
		if _, err := w.out.Write(line); err != nil {
			w.err = evtoutbox.Unavailable(fmt.Errorf("write to standard output: %w", err))
			w.broken <- w.err
		}
	}
	return w.err
}

type messageLine struct {
	ID        string            `json:"id"`
	Topic     string            `json:"topic"`
	Key       string            `json:"key,omitempty"`
	Headers   map[string]string `json:"headers,omitempty"`
	CreatedAt time.Time         `json:"created_at"`
	display.Payload
}
