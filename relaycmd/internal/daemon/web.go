package daemon

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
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
	case !w.servesDashboard && d.ViewOnly:
		return w, settings.Origin.Misuse("%s", noToken)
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

// useWeb gives the dashboard its new access settings. Sessions are signed with the token, so those of the old one end.
func (d *daemon) useWeb(ctx context.Context, web *webSettings) {
	d.web.Store(web)
	d.site.invalidate()
	d.updateSite(false)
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

// handler answers 503 while the access settings in use are those of another address.
func (d *daemon) handler(address string, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /livez", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "alive") })
	if d.ViewOnly { // It must stay within reach while a store is down, to say so.
		mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) { writeText(w, http.StatusOK, "ready") })
	} else {
		mux.Handle("GET /metrics", metrics)
		mux.HandleFunc("GET /readyz", d.serveReadiness)
		mux.HandleFunc("GET /startupz", d.serveStartup)
	}
	mux.HandleFunc("/", d.serveSite)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if web := d.web.Load(); web == nil || web.listen != address {
			writeText(w, http.StatusServiceUnavailable, "not ready")
			return
		}
		mux.ServeHTTP(w, r)
	})
}

// sitePath keeps the site at the root. By itself it would take any directories for a prefix.
var sitePath = regexp.MustCompile(`^(/outboxes/[^/]+)?(/subscription=[^/]*)?(/[^/]*)?$`)

func (d *daemon) serveSite(w http.ResponseWriter, r *http.Request) {
	if !d.web.Load().servesDashboard {
		writeText(w, http.StatusForbidden, noToken)
		return
	}
	site, parts := d.siteHandler(), sitePath.FindStringSubmatch(r.URL.Path)
	switch _, several := site.(*dashboard.FrontPage); {
	case site == nil:
		writeText(w, http.StatusServiceUnavailable, "not ready")
	case parts == nil || parts[1] != "" && !several:
		http.NotFound(w, r)
	default:
		site.ServeHTTP(w, r)
	}
}

func writeText(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	fmt.Fprintln(w, text)
}
