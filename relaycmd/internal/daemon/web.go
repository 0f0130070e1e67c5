package daemon

import (
	"cmp"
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
	"github.com/evtoutbox/outbox/relaycmd/internal/config"
	"github.com/evtoutbox/outbox/relaycmd/internal/connect"
	"github.com/evtoutbox/outbox/relaycmd/internal/listen"
)

const noToken = "the dashboard is not served beyond loopback without a token; set --dashboard-token, or listen on 127.0.0.1"

// webSettings say where the pages are served, and how the dashboard is guarded.
type webSettings struct {
	listen          string
	servesDashboard bool
	dashboard       dashboard.Config
	tokenFile       connect.Files // As it was when the token was read.

	from *config.Daemon
}

// readWebSettings returns those in use, unless they have changed.
func (d *daemon) readWebSettings(settings *config.Daemon) (w *webSettings, err error) {
	given := func(s *config.Daemon) [4]any {
		return [...]any{s.Listen, s.DashboardToken, s.DashboardActions, s.DashboardHosts}
	}
	if now := d.web.Load(); now != nil && given(now.from) == given(settings) {
		return now, nil
	}
	if w = (&webSettings{listen: settings.Listen, from: settings}); w.listen == "" {
		return w, nil
	}
	host, isLoopback, err := listen.Host(settings.Listen, settings.Origin)
	if err != nil {
		return w, err
	}
	w.dashboard.Actions, w.dashboard.Hosts = settings.DashboardActions, strings.Fields(strings.ReplaceAll(settings.DashboardHosts, ",", " "))
	w.tokenFile = tokenFile(settings.DashboardToken)
	if w.dashboard.Token, err = d.Connector.Secret("dashboard-token", settings.DashboardToken, settings.Origin); err != nil {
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

// listener is the process's one port. The zero value is none.
type listener struct {
	address string
	stop    func()

	// url is what is still to be logged.
	url string
}

func (l *listener) close() {
	if l.stop != nil {
		l.stop()
	}
	*l = listener{}
}

// listenAt moves the listener to the draft's address. After an error, it is where it was.
func (d *daemon) listenAt(next *draft) error {
	open := func(address string) (l listener, err error) {
		if l.address = address; address != "" {
			l.url, l.stop, err = listen.Serve(address, next.settings.Origin, d.handler(address, d.observers.metrics), d.log)
		}
		return l, err
	}
	old, wanted := d.listener.address, next.web.listen
	if wanted == old {
		return nil
	}
	fresh, err := open(wanted)
	if port := func(address string) string { return address[strings.LastIndex(address, ":")+1:] }; err != nil && port(old) == port(wanted) {
		d.listener.close() // It may be what is in the way.
		if fresh, err = open(wanted); err != nil {
			if again, err := open(old); err == nil {
				d.listener = again
			}
		}
	}
	if err == nil {
		d.listener.close()
		d.listener = fresh
	}
	return err
}

// useWeb gives the dashboards their new guard. Sessions are signed with the token, so those of the old one end.
func (d *daemon) useWeb(ctx context.Context, web *webSettings) {
	if d.web.Swap(web) != web {
		for _, o := range d.served(nil) {
			o.pages.renew(o)
		}
	}
	if d.listener.url != "" {
		d.log.InfoContext(ctx, "listening", "url", d.listener.url)
		if d.listener.url = ""; !web.servesDashboard {
			d.log.WarnContext(ctx, noToken)
		}
	}
}

func tokenFile(token connect.Secret) connect.Files {
	files := connect.Files{}
	files.AddSecret("dashboard-token", token)
	return files
}

// tokenFollower keeps the dashboard's token in step with its file.
type tokenFollower struct{ follower }

func (d *daemon) newTokenFollower() *tokenFollower {
	return &tokenFollower{follower{daemon: d, log: d.log.With("part", "dashboard"), read: func() connect.Files { return tokenFile(d.web.Load().from.DashboardToken) }}}
}

func (f *tokenFollower) step(ctx context.Context) {
	web := *f.daemon.web.Load()
	if len(web.tokenFile) == 0 {
		return
	}
	f.follower.step(ctx, web.tokenFile, func(files connect.Files) (err error) {
		if web.dashboard.Token, err = f.daemon.Connector.Secret("dashboard-token", web.from.DashboardToken, web.from.Origin); err != nil {
			return err
		}
		if err := cmp.Or(f.confirm(files), checkDashboard(web.dashboard, web.from.Origin)); err != nil {
			return err
		}
		web.tokenFile = files
		f.daemon.useWeb(ctx, &web)
		return nil
	})
}

// handler serves nothing under the guard that is meant for another address.
func (d *daemon) handler(address string, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", metrics)
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "alive") })
	mux.HandleFunc("GET /readyz", d.serveReadiness)
	one, several := http.NewServeMux(), http.NewServeMux()
	serveOne := func(w http.ResponseWriter, r *http.Request) {
		d.serveOutbox(w, r, d.applied.Load().plans[0].settings.Name)
	}
	one.HandleFunc("/{page}", serveOne)
	one.HandleFunc("/{$}", serveOne)
	one.HandleFunc("/{queue}/", func(w http.ResponseWriter, r *http.Request) {
		if strings.HasPrefix(r.PathValue("queue"), "subscription=") {
			serveOne(w, r)
		} else {
			http.NotFound(w, r)
		}
	})
	several.HandleFunc("GET /{$}", d.serveIndex)
	several.HandleFunc("/outboxes/{name}/", func(w http.ResponseWriter, r *http.Request) { d.serveOutbox(w, r, r.PathValue("name")) })
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		switch plans := d.applied.Load().plans; {
		case !d.web.Load().servesDashboard:
			writeText(w, http.StatusForbidden, noToken)
		case len(plans) == 1 && !plans[0].isPattern:
			one.ServeHTTP(w, r)
		default:
			several.ServeHTTP(w, r)
		}
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if web := d.web.Load(); web == nil || web.listen != address {
			writeText(w, http.StatusServiceUnavailable, "not ready")
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (d *daemon) serveOutbox(w http.ResponseWriter, r *http.Request, name string) {
	if o := d.outbox(name); o != nil {
		o.serveDashboard(w, r)
	} else {
		writeText(w, http.StatusNotFound, "this relay serves no such outbox")
	}
}

func (o *outbox) serveDashboard(w http.ResponseWriter, r *http.Request) {
	if pages := o.pages.open(o); pages != nil {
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
	for _, o := range d.served(nil) {
		fmt.Fprintf(w, `<li><a href="outboxes/%s/">%s</a>`, url.PathEscape(o.name), html.EscapeString(o.name))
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
