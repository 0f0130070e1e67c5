package dashboard

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

//go:embed templates assets
var files embed.FS

// page is what every template is given.
type page struct {
	Template, Title string
	Status          int
	// Live has the browser fetch the page again and again.
	Live  bool
	Store *storeView
	Data  any

	// Root leads from a subscription's pages to the outbox's.
	Subscription, Root string

	Name, Notice        string
	Actions, CanSignOut bool
	Main                template.HTML
}

// With returns the page with other data, for a part of it.
func (p page) With(data any) page {
	p.Data = data
	return p
}

// Command is the command line for an action on the selection, in the page's table.
func (p page) Command(action string, picked selection) string {
	return strings.Join(append(p.commandStart(action), picked.words()...), " ")
}

// ResumeCommand is the command line that resumes a topic.
func (p page) ResumeCommand(topic string) string {
	return strings.Join(append(p.commandStart("resume"), "--", shellWord(topic)), " ")
}

func (p page) commandStart(action string) []string {
	if p.Subscription == "" {
		return []string{"evtoutbox", action}
	}
	return []string{"evtoutbox", action, "--subscription", shellWord(p.Subscription)}
}

func parseTemplates() (*template.Template, error) {
	return template.New("").Funcs(template.FuncMap{
		"text": visible, "number": number, "plural": plural, "duration": duration, "size": byteSize, "roughly": roughly,
		"count": countOf, "backlog": backlogOf, "inQueue": inQueue, "statuses": inspect.Statuses, "first": first, "usesRetries": usesRetries,
		"ago":   func(at time.Time) string { return relative(time.Since(at)) },
		"stamp": func(at time.Time) string { return at.UTC().Format("2006-01-02 15:04:05 UTC") },
		"has":   func(counts evtoutbox.Counts, status evtoutbox.Status) bool { return counts.ByStatus[status] > 0 },
		"can": func(action evtoutbox.Action, status evtoutbox.Status) bool {
			return slices.Contains(action.AppliesTo(), status)
		},
		"link":     selection{}.Link,
		"sentence": func(text string) string { return strings.ToUpper(text[:1]) + text[1:] },

		"maxProblems":    func() int { return maxProblems },
		"maxTopicRows":   func() int { return maxTopicRows },
		"maxErrorGroups": func() int { return maxErrorGroups },
	}).ParseFS(files, "templates/*.html")
}

// first returns at most n items of a slice.
func first(n int, items any) any {
	slice := reflect.ValueOf(items)
	return slice.Slice(0, min(n, slice.Len())).Interface()
}

func (d *Dashboard) render(w http.ResponseWriter, r *http.Request, p page) error {
	p.Name, p.Actions, p.Notice = d.cfg.Name, d.cfg.Actions, noticeOf(r.URL.Query())
	p.CanSignOut = d.guard.token != ""
	p.Root = "./"
	if subscription, found := subscriptionIn(r.URL.Path); found {
		p.Subscription, p.Root = subscription, "../"
	}
	if p.Template == "sign-in" {
		p.Name, p.Notice, p.Subscription = "", "", ""
	}
	var main, whole bytes.Buffer
	if err := d.templates.ExecuteTemplate(&main, p.Template+".html", p); err != nil {
		return err
	}
	p.Main = template.HTML(main.String()) // It was escaped just now.
	if err := d.templates.ExecuteTemplate(&whole, "layout.html", p); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(p.Status, http.StatusOK))
	_, _ = whole.WriteTo(w) // The client has gone.
	return nil
}

func (d *Dashboard) errorPage(w http.ResponseWriter, r *http.Request, cause error) {
	p := page{Template: "error", Data: evtoutbox.CleanErrorText(cause.Error())}
	switch {
	case errors.Is(cause, errReadOnly):
		p.Status, p.Title = http.StatusForbidden, "Not allowed"
	case errors.Is(cause, evtoutbox.ErrInvalidRequest):
		p.Status, p.Title = http.StatusBadRequest, "That request makes no sense"
	case errors.Is(cause, errNoSubscription):
		p.Status, p.Title = http.StatusNotFound, "No such subscription"
	case errors.Is(cause, evtoutbox.ErrNotFound):
		p.Status, p.Title = http.StatusNotFound, "No such message"
	default:
		p.Status, p.Title = http.StatusServiceUnavailable, "The store cannot be read"
		// The shared snapshot may come right by itself. A slow search is not repeated.
		p.Live = slices.Contains([]string{"", "failures", "topics", "message"}, lastSegment(r.URL.Path))
		if r.Method == http.MethodPost {
			p.Title = "The change did not finish"
		}
	}
	if err := d.render(w, r, p); err != nil {
		http.Error(w, fmt.Sprint(p.Data), p.Status)
	}
}

func serveAsset(name, contentType string) handler {
	content, err := files.ReadFile("assets/" + name)
	version := `"` + digest(string(content)) + `"`
	return func(_ *table, w http.ResponseWriter, r *http.Request) error {
		if err != nil {
			return err
		}
		w.Header().Set("Content-Type", contentType)
		w.Header().Set("Cache-Control", "no-cache")
		w.Header().Set("ETag", version)
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
		return nil
	}
}
