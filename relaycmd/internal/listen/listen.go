// Package listen opens the binary's one HTTP port.
package listen

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
)

// Host returns the host of the address of --listen, and whether only this machine
// can reach it.
func Host(address string, origin connect.Origin) (host string, isLoopback bool, err error) {
	host, port, err := net.SplitHostPort(address)
	if err == nil {
		_, err = strconv.ParseUint(port, 10, 16)
	}
	if err != nil || strings.ContainsAny(host, "/@ ") {
		return "", false, origin.Misuse("%s must be HOST:PORT, such as 127.0.0.1:9464, or :PORT for every interface", connect.Flag("listen"))
	}
	ip, _ := netip.ParseAddr(host)
	return host, strings.EqualFold(host, "localhost") || ip.IsLoopback(), nil
}

// Serve serves until stop is called, and returns the URL with the port that it got.
func Serve(address string, origin connect.Origin, handler http.Handler, log *slog.Logger) (url string, stop func(), err error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return "", nil, evtoutbox.BadSetup(err, "give another address as %s", origin.Name("listen"))
	}
	server := &http.Server{
		Handler: handler, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = server.Serve(listener) // It gets over passing errors by itself.
	}()
	return "http://" + listener.Addr().String() + "/", func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if server.Shutdown(ctx) != nil {
			_ = server.Close()
		}
		<-ended
	}, nil
}
