package connect

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/evtoutbox/outbox/evtoutbox"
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
	line, err := encodeLine(msg)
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

// messageLine has a payload if the bytes are UTF-8, and otherwise their base64.
type messageLine struct {
	ID            string            `json:"id"`
	Topic         string            `json:"topic"`
	Key           string            `json:"key,omitempty"`
	Headers       map[string]string `json:"headers,omitempty"`
	CreatedAt     time.Time         `json:"created_at"`
	Payload       *string           `json:"payload,omitempty"`
	PayloadBase64 []byte            `json:"payload_base64,omitempty"`
}

func encodeLine(msg evtoutbox.ClaimedMessage) ([]byte, error) {
	line := messageLine{ID: msg.ID, Topic: msg.Topic, Key: msg.Key, Headers: msg.Headers, CreatedAt: msg.CreatedAt.UTC()}
	if utf8.Valid(msg.Payload) {
		line.Payload = new(string(msg.Payload))
	} else {
		line.PayloadBase64 = msg.Payload
	}
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(line); err != nil {
		return nil, err
	}
	// JSON leaves some characters bare that a terminal would obey.
	escaped := make([]byte, 0, encoded.Len())
	for _, r := range encoded.String() {
		if r > '~' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			escaped = fmt.Appendf(escaped, `\u%04x`, r)
		} else {
			escaped = utf8.AppendRune(escaped, r)
		}
	}
	return escaped, nil
}
