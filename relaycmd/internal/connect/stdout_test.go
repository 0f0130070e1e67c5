package connect_test

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/drivertest"
)

func openStdout(out io.Writer) (*connect.Transport, error) {
	connector := connect.Connector{Drivers: connect.NewDrivers(out, drivertest.Memory()), Secrets: new(redact.Filter)}
	return connector.OpenTransport(connect.TransportSettings{Address: connect.Address{URL: connect.Secret{Value: "stdout:"}}})
}

// syncedFile knows what a power cut would leave of it.
type syncedFile struct {
	*os.File

	durable   atomic.Value
	failsOnce atomic.Bool
}

func (f *syncedFile) Sync() error {
	if f.failsOnce.Swap(false) {
		return syscall.EIO
	}
	content, err := os.ReadFile(f.Name())
	f.durable.Store(string(content))
	return err
}

func TestALineInAFileIsPublishedOnlyOnceItIsOnTheDisk(t *testing.T) {
	file, err := os.Create(filepath.Join(t.TempDir(), "events.jsonl"))
	require.NoError(t, err)
	defer file.Close()
	out := &syncedFile{File: file}
	out.durable.Store("")
	transport, err := openStdout(out)
	require.NoError(t, err)
	publish := func(id string) error {
		return transport.Publish(t.Context(), evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: id, Topic: "orders"}})
	}

	var publishing sync.WaitGroup
	for i := range 50 {
		publishing.Go(func() {
			assert.NoError(t, publish(fmt.Sprint("m", i)))
			assert.Contains(t, out.durable.Load(), fmt.Sprintf(`"m%d"`, i))
		})
	}
	publishing.Wait()

	out.failsOnce.Store(true)
	require.ErrorIs(t, publish("dropped"), evtoutbox.ErrUnavailable)
	require.ErrorIs(t, publish("next"), evtoutbox.ErrUnavailable)
	require.ErrorIs(t, <-transport.Broken, syscall.EIO)
}

func TestHalfALineInAFileDoesNotSpoilTheNext(t *testing.T) {
	const line = `{"id":"m","topic":"orders","created_at":"0001-01-01T00:00:00Z","payload":"x"}` + "\n"
	for found, want := range map[string]string{"": "", line: line, line[:9]: line[:9] + "\n"} {
		path := filepath.Join(t.TempDir(), "events.jsonl")
		require.NoError(t, os.WriteFile(path, []byte(found), 0o600))
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		require.NoError(t, err)
		transport, err := openStdout(out)
		require.NoError(t, err)
		for range 2 {
			require.NoError(t, transport.Publish(t.Context(), evtoutbox.ClaimedMessage{Message: evtoutbox.Message{ID: "m", Topic: "orders", Payload: []byte("x")}}))
		}
		require.NoError(t, out.Close())
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.Equal(t, want+line+line, string(content))
	}
}
