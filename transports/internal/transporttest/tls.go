package transporttest

import (
	"io"
	"log"
	"net/http/httptest"
	"testing"
)

// UntrustedTLS returns the address of a server whose certificate no system trusts.
func UntrustedTLS(t testing.TB) string {
	server := httptest.NewUnstartedServer(nil)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}
