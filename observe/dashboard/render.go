package dashboard

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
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

	// Outbox is the name of the one that the page is about, if any, and Flags lead a command to it.
	Outbox, Subscription, Flags string

	// Top leads to the first page of all, and Root to the outbox's. Here is this page's address from the top.
	Top, Root, Here string

	// Name is the front page's, if there is one.
	Name, Notice        string
	Actions, CanSignOut bool
	Main                template.HTML
}

// With returns the page with other data, for a part of it.
func (p page) With(data any) page {
	p.Data = data
	return p
}

// Confirm is the address of the confirmation of an action, which can lead back here.
func (p page) Confirm(action evtoutbox.Action, picked selection) string {
	return picked.Link("confirm", "action", string(action), "from", p.Here)
}

// Command is the command line for an action on the selection, in the page's table.
func (p page) Command(action evtoutbox.Action, picked selection) string {
	return p.lineInTable(picked.command(action))
}

// PauseCommand is the command line that pauses a topic or pattern.
func (p page) PauseCommand(picked selection) string {
	return p.lineInTable(inspect.Command{Name: "pause", Flags: picked.topicFlags("--topic")})
}

// ResumeCommand is the command line that resumes one of the paused topics.
func (p page) ResumeCommand(entry string) string {
	return p.lineInTable(inspect.Command{Name: "resume", Flags: inspect.PauseArgs(entry)})
}

func (p page) lineInTable(command inspect.Command) string {
	if p.Subscription != "" {
		command.Flags = append([]string{"--subscription", p.Subscription}, command.Flags...)
	}
	return p.line(command)
}

func (p page) line(command inspect.Command) string {
	if p.Flags == "" {
		return command.Shell()
	}
	return command.Shell(p.Flags)
}

var parseTemplates = sync.OnceValues(func() (*template.Template, error) {
	return template.New("").Funcs(template.FuncMap{
		"text": visible, "number": number, "plural": plural, "duration": duration, "size": byteSize, "roughly": roughly,
		"count": countOf, "backlog": backlogOf, "inQueue": inQueue, "statuses": inspect.Statuses, "first": first,
		"decimal": decimal, "preview": preview, "rate": inspect.RateText, "title": titleOf, "tone": toneOf, "actionsFor": actionsFor, "exactTopic": selectTopic,
		"ago":   func(at time.Time) string { return relative(time.Since(at)) },
		"stamp": func(at time.Time) string { return at.UTC().Format("2006-01-02 15:04:05 UTC") },
		"has":   func(counts evtoutbox.Counts, status evtoutbox.Status) bool { return counts.ByStatus[status] > 0 },
		"can": func(action evtoutbox.Action, status evtoutbox.Status) bool {
			return slices.Contains(action.AppliesTo(), status)
		},
		"link":     selection{}.Link,
		"sentence": func(text string) string { return strings.ToUpper(text[:1]) + text[1:] },

		"maxFindings":    func() int { return maxFindings },
		"maxProblems":    func() int { return maxProblems },
		"maxTopicRows":   func() int { return maxTopicRows },
		"maxErrorGroups": func() int { return maxErrorGroups },
	}).ParseFS(files, "templates/*.html")
})

// first returns at most n items of a slice.
func first(n int, items any) any {
	slice := reflect.ValueOf(items)
	return slice.Slice(0, min(n, slice.Len())).Interface()
}

// render is for a page about this table.
func (t *table) render(w http.ResponseWriter, r *http.Request, p page) error {
	p.Outbox, p.Subscription, p.Flags = t.name, t.subscription, t.flags
	return t.site.render(w, r, p)
}

func (s *site) render(w http.ResponseWriter, r *http.Request, p page) error {
	at := s.placeOf(r.URL.Path)
	p.Top, p.Root, p.Here = at.top(), at.root(), at.address(r.URL.Query())
	if p.Template != "sign-in" {
		p.Actions, p.CanSignOut, p.Notice = s.cfg.Actions, s.guard.token != "", noticeOf(r.URL.Query())
		if s.front != nil {
			p.Name = s.cfg.Name
		}
	}
	var main, whole bytes.Buffer
	if err := s.templates.ExecuteTemplate(&main, p.Template+".html", p); err != nil {
		return err
	}
	p.Main = template.HTML(main.String()) // It was escaped just now.
	if err := s.templates.ExecuteTemplate(&whole, "layout.html", p); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(cmp.Or(p.Status, http.StatusOK))
	_, _ = whole.WriteTo(w) // The client has gone.
	return nil
}

func (s *site) errorPage(w http.ResponseWriter, r *http.Request, cause error) {
	p := page{Template: "error", Data: evtoutbox.CleanErrorText(cause.Error())}
	at := s.placeOf(r.URL.Path)
	if d, err := s.dashboardAt(at); err == nil {
		p.Outbox, p.Subscription = d.name, at.subscription
	}
	switch {
	case errors.Is(cause, errReadOnly):
		p.Status, p.Title = http.StatusForbidden, "Not allowed"
	case errors.Is(cause, evtoutbox.ErrInvalidRequest):
		p.Status, p.Title = http.StatusBadRequest, "That request is not valid"
	case errors.Is(cause, errors.ErrUnsupported):
		p.Status, p.Title = http.StatusNotImplemented, "This store cannot do that"
	case errors.Is(cause, errNoOutbox):
		p.Status, p.Title = http.StatusNotFound, "No such outbox"
	case errors.Is(cause, errNoSubscription):
		p.Status, p.Title = http.StatusNotFound, "No such subscription"
	case errors.Is(cause, evtoutbox.ErrNotFound):
		p.Status, p.Title = http.StatusNotFound, "No such message"
	default:
		p.Status, p.Title = http.StatusServiceUnavailable, "The store cannot be read"
		// The shared snapshot may come right by itself. A slow search is not repeated.
		p.Live = slices.Contains([]string{"", "failures", "topics", "message"}, at.page)
		if r.Method == http.MethodPost {
			p.Title = "The change did not finish"
		}
	}
	if err := s.render(w, r, p); err != nil {
		http.Error(w, fmt.Sprint(p.Data), p.Status)
	}
}

func serveAsset(name, contentType string) handler {
	content, err := files.ReadFile("assets/" + name)
	version := fmt.Sprintf(`"%.12x"`, sha256.Sum256(content))
	return func(_ *site, w http.ResponseWriter, r *http.Request) error {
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
