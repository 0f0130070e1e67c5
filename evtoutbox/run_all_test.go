package evtoutbox_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
)

func TestRunAllStopsTheRestAndWaitsForThem(t *testing.T) {
	for name, result := range map[string]error{"a failure": errors.New("no such queue"), "a part that is done": nil, "a timeout of its own": context.DeadlineExceeded} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, r *rig) {
				r.onPublish(when("t", takes(3*time.Second)))
				r.enqueue(series(2, "t", "")...)
				err := evtoutbox.RunAll(t.Context(), r.relay(config{}).Run, func(context.Context) error {
					time.Sleep(time.Second)
					return result
				})
				require.ErrorIs(t, err, result)
				assert.Len(t, r.published(), 2)
				assert.Zero(t, r.count(evtoutbox.StatusProcessing))
			})
		})
	}
}

func TestRunAllReportsEveryErrorButTheStopItself(t *testing.T) {
	afterStop := func(result func(context.Context) error) func(context.Context) error {
		return func(ctx context.Context) error {
			<-ctx.Done()
			return result(ctx)
		}
	}
	interrupted := afterStop(func(ctx context.Context) error { return fmt.Errorf("read: %w", ctx.Err()) })
	stopped, stop := context.WithCancel(t.Context())
	stop()
	require.NoError(t, evtoutbox.RunAll(stopped, interrupted, afterStop(fails(nil))))

	err := evtoutbox.RunAll(t.Context(), afterStop(fails(errors.New("second"))), interrupted, fails(errors.New("first")))
	require.EqualError(t, err, "first\nsecond")
}

func TestRunAllRefusesNothingToRun(t *testing.T) {
	require.ErrorIs(t, evtoutbox.RunAll(t.Context()), evtoutbox.ErrSetup)
	require.ErrorIs(t, evtoutbox.RunAll(t.Context(), fails(nil), nil), evtoutbox.ErrSetup)
	require.ErrorIs(t, evtoutbox.RunAll(t.Context(), evtoutbox.Serve(nil)), evtoutbox.ErrSetup)
}

func TestServeFinishesARequestInProgress(t *testing.T) {
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	address, shuttingDown, ended := make(chan string, 1), make(chan struct{}), make(chan error, 1)
	server := &http.Server{
		Addr: "127.0.0.1:0", ReadHeaderTimeout: time.Minute,
		BaseContext: func(listener net.Listener) context.Context {
			address <- listener.Addr().String()
			return context.Background()
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			stop()
			<-shuttingDown
			assert.Empty(t, ended)
			w.WriteHeader(http.StatusAccepted)
		}),
	}
	server.RegisterOnShutdown(func() { close(shuttingDown) })
	go func() { ended <- evtoutbox.RunAll(ctx, evtoutbox.Serve(server)) }()
	taken := <-address

	second := &http.Server{Addr: taken, ReadHeaderTimeout: time.Minute}
	require.ErrorContains(t, evtoutbox.RunAll(ctx, evtoutbox.Serve(second)), taken)

	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+taken, nil)
	require.NoError(t, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	assert.Equal(t, http.StatusAccepted, response.StatusCode)
	require.NoError(t, <-ended)
}

// hungServer has a request that lasts until Close.
type hungServer chan struct{}

func (s hungServer) ListenAndServe() error { <-s; return http.ErrServerClosed }
func (s hungServer) Close() error          { close(s); return nil }

func (hungServer) Shutdown(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }

func TestServeCutsOffARequestThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithTimeout(t.Context(), time.Second)
		defer stop()
		began := time.Now()
		require.ErrorContains(t, evtoutbox.RunAll(ctx, evtoutbox.Serve(make(hungServer))), "cut off requests")
		assert.Equal(t, 11*time.Second, time.Since(began))
	})
}
