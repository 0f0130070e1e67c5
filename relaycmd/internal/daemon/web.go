package daemon

import (
	"context"
	"fmt"
	"html"
	"net"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/evtoutbox/outbox/observe/dashboard"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/listen"
)

const noToken = "the dashboard is not served beyond loopback without a token; set --dashboard-token, or listen on 127.0.0.1"

// webSettings say how the dashboard is guarded.
type webSettings struct {
	servesDashboard bool
	dashboard       dashboard.Config
	tokenFile       connect.Files // As it was when the token was first read.
}

func readWebSettings(cfg Config) (w webSettings, err error) {
	settings := cfg.Settings
	if settings.Listen == "" {
		return w, nil
	}
	host, isLoopback, err := listen.Host(settings.Listen, settings.Origin)
	if err != nil {
		return w, err
	}
	w.dashboard.Actions, w.dashboard.Hosts = settings.DashboardActions, strings.Fields(strings.ReplaceAll(settings.DashboardHosts, ",", " "))
	w.tokenFile = tokenFile(settings.DashboardToken)
	if w.dashboard.Token, err = cfg.Connector.Secret("dashboard-token", settings.DashboardToken, settings.Origin); err != nil {
		return w, err
	}
	w.servesDashboard = isLoopback || w.dashboard.Token != ""
	switch {
	case w.dashboard.Token == "" && len(w.dashboard.Hosts) > 0:
		return w, settings.Origin.Misuse("%s opens the dashboard beyond loopback, which needs %s", connect.Flag("dashboard-hosts"), connect.Flag("dashboard-token"))
	case !w.servesDashboard && w.dashboard.Actions:
		return w, settings.Origin.Misuse("%s: %s", connect.Flag("dashboard-actions"), noToken)
	case !isLoopback && len(w.dashboard.Hosts) == 0:
		w.dashboard.Hosts = ownNames(host)
	}
	return w, checkDashboard(w.dashboard, settings.Origin)
}

func checkDashboard(cfg dashboard.Config, origin connect.Origin) error {
	return origin.Blame(cfg.Validate(), connect.Fields{"Token": "dashboard-token", "Hosts": "dashboard-hosts"})
}

// ownNames returns this machine's name and addresses, as far as they can be learned.
func ownNames(listenHost string) []string {
	hostname, _ := os.Hostname()
	names := []string{listenHost, hostname}
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if network, ok := address.(*net.IPNet); ok {
			names = append(names, network.IP.String())
		}
	}
	return slices.DeleteFunc(names, func(name string) bool { return name == "" })
}

func (d *daemon) serve(ctx context.Context, metrics http.Handler) (stop func(), err error) {
	address, stop, err := listen.Serve(d.Settings.Listen, d.Settings.Origin, d.handler(metrics), d.log)
	if err != nil {
		return nil, err
	}
	d.log.InfoContext(ctx, "listening", "url", address)
	if !d.web.servesDashboard {
		d.log.WarnContext(ctx, noToken)
	}
	return stop, nil
}

func (d *daemon) handler(metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "alive") })
	mux.HandleFunc("GET /readyz", d.serveReadiness)
	switch {
	case !d.web.servesDashboard:
		mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusForbidden, noToken) })
	case len(d.outboxes) == 1:
		mux.HandleFunc("/{page}", d.outboxes[0].serveDashboard)
		mux.HandleFunc("/{$}", d.outboxes[0].serveDashboard)
	default:
		mux.HandleFunc("GET /{$}", d.serveIndex)
		for _, o := range d.outboxes {
			mux.HandleFunc("/outboxes/"+o.settings.Name+"/", o.serveDashboard)
		}
	}
	return mux
}

func (o *outbox) serveDashboard(w http.ResponseWriter, r *http.Request) {
	if pages := o.pages.current.Load(); pages != nil {
		pages.ServeHTTP(w, r)
		return
	}
	if o.pages.unsupported.Load() {
		writeText(w, http.StatusNotImplemented, "this outbox has no dashboard, since its store does not implement AdminStore")
		return
	}
	writeText(w, http.StatusServiceUnavailable, "this outbox's store is not usable yet; /readyz says why")
}

// serveIndex shows only the names, which the metrics have too.
func (d *daemon) serveIndex(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
	fmt.Fprint(w, `<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">`+
		`<meta name="color-scheme" content="light dark"><title>evtoutbox</title><h1>Outboxes</h1><ul>`)
	for _, o := range d.outboxes {
		fmt.Fprintf(w, `<li><a href="outboxes/%s/">%s</a>`, url.PathEscape(o.settings.Name), html.EscapeString(o.settings.Name))
	}
	fmt.Fprint(w, `</ul><p><a href="readyz">Readiness</a> · <a href="metrics">Metrics</a>`)
}

func writeText(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	fmt.Fprintln(w, text)
}
