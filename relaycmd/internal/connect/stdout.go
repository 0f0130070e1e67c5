package connect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/evtoutbox/outbox/driverkit"
	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/display"
)

// stdoutDriver is in every binary, since it needs no client.
func stdoutDriver(out io.Writer) driverkit.Driver {
	return driverkit.Driver{
		Name: "standard output", Schemes: []string{"stdout"}, Form: "stdout:", Syntax: driverkit.Opaque,
		OpenTransport: func(req driverkit.TransportRequest) (*driverkit.Transport, error) {
			if req.URL.Path != "" {
				return nil, evtoutbox.BadSetting("URL", `takes nothing after "stdout:"; redirect the output to write to a file`)
			}
			w := &lineWriter{out: out, turn: make(chan struct{}, 1), broken: make(chan error, 1)}
			if file, ok := out.(diskFile); ok {
				if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
					w.file = file
				}
			}
			return &driverkit.Transport{Transport: w}, nil
		},
	}
}

type diskFile interface {
	Name() string
	Stat() (fs.FileInfo, error)
	Sync() error
}

// lineWriter is a transport that writes each message as one line of JSON.
type lineWriter struct {
	out    io.Writer
	broken chan error

	// turn is held during a write.
	turn  chan struct{}
	lines atomic.Int64

	// failure is final: a write may have left half a line, and a failed sync drops what
	// it could not store.
	failure atomic.Pointer[error]

	// file is set if the output is one. Its lines count only once they are on the disk.
	file    diskFile
	syncing sync.Mutex
	synced  int64
}

// MaxConcurrency implements [evtoutbox.Limiter], so that messages wait for a slow reader
// in the relay. A file takes any number, and they share its syncs.
func (w *lineWriter) MaxConcurrency() int {
	if w.file != nil {
		return 0
	}
	return 1
}

// Check implements [evtoutbox.Checker].
func (w *lineWriter) Check(context.Context) error {
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	return nil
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
		go func() {
			number, err := w.write(line)
			if <-w.turn; err == nil && w.file != nil {
				err = w.sync(number)
			}
			written <- err
		}()
	case <-ctx.Done():
	}
	select {
	case err := <-written:
		return err
	case <-ctx.Done():
		return evtoutbox.Unavailable(fmt.Errorf("standard output is not being read: %w", ctx.Err()))
	}
}

// write returns the line's number.
func (w *lineWriter) write(line []byte) (int64, error) {
	if failure := w.failure.Load(); failure != nil {
		return 0, *failure
	}
	if w.file != nil && w.lines.Load() == 0 && endsMidLine(w.file) {
		line = append([]byte{'\n'}, line...)
	}
	if _, err := w.out.Write(line); err != nil {
		return 0, w.fail(err)
	}
	return w.lines.Add(1), nil
}

// endsMidLine finds what a full disk or a crash has left, which would spoil the next line.
// The output is open only for writing, so this opens it again, as Linux allows.
func endsMidLine(file diskFile) bool {
	again, err := os.Open(file.Name())
	if err != nil {
		return false
	}
	defer again.Close()
	last := []byte{'\n'}
	if info, err := file.Stat(); err == nil {
		_, _ = again.ReadAt(last, info.Size()-1) // It fails for an empty file.
	}
	return last[0] != '\n'
}

// sync returns once that line is on the disk. Those written during one sync share the next.
func (w *lineWriter) sync(number int64) error {
	w.syncing.Lock()
	defer w.syncing.Unlock()
	if number <= w.synced {
		return nil
	}
	if failure := w.failure.Load(); failure != nil {
		return *failure
	}
	covered := w.lines.Load()
	if err := w.file.Sync(); err != nil && !errors.Is(err, errors.ErrUnsupported) {
		return w.fail(err)
	}
	w.synced = covered
	return nil
}

func (w *lineWriter) fail(cause error) error {
	err := evtoutbox.Unavailable(fmt.Errorf("write to standard output: %w", cause))
	if w.failure.CompareAndSwap(nil, &err) {
		w.broken <- err
	}
	return err
}

type messageLine struct {
	ID        string            `json:"id"`
	Topic     string            `json:"topic"`
	Key       string            `json:"key,omitempty"`
	Headers   map[string]string `json:"headers,omitempty"`
	CreatedAt time.Time         `json:"created_at"`
	display.Payload
}
