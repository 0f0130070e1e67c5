package daemon

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/redact"
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// It opens no port, so that it can try addresses beyond loopback.
func TestBeyondLoopbackOnlyTheDashboardNeedsAToken(t *testing.T) {
	for _, c := range []struct {
		listen, token string
		refused       bool
	}{
		{":9464", "", true}, {"0.0.0.0:9464", "", true}, {"[::]:9464", "", true}, {"ops.example:9464", "", true},
		{":9464", "t0ken", false}, {"localhost:9464", "", false}, {"[::1]:9464", "", false},
	} {
		d := newDaemon(Config{Connector: connect.Connector{Secrets: new(redact.Filter), Log: slog.New(slog.DiscardHandler)}})
		settings, err := d.newDraft(&config.Daemon{Listen: c.listen, DashboardToken: connect.Secret{Value: c.token}})
		require.NoError(t, err)
		d.apply(t.Context(), settings)
		get := func(path string) int {
			request, reply := httptest.NewRequest(http.MethodGet, "http://localhost"+path, nil), httptest.NewRecorder()
			request.RemoteAddr = "127.0.0.1:1"
			d.handler(c.listen, http.NotFoundHandler()).ServeHTTP(reply, request)
			return reply.Code
		}
		require.Equal(t, c.refused, get("/") == http.StatusForbidden, c)
		require.Equal(t, http.StatusOK, get("/readyz"), c)
	}
}
