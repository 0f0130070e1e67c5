package dashboard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

const (
	pageSize = 50
	// queryTimeout ends a search that would keep the database busy.
	queryTimeout = 20 * time.Second
)

type messagesView struct {
	Selection selection
	Records   []evtoutbox.Record
	Next      string
	Later     bool

	// Subscriptions have messages that this search does not cover.
	Subscriptions []evtoutbox.Subscription

	// Wider says that the ID has found copies that are stored under others, which a repair of it would miss.
	Wider bool

	// Hint explains why nothing was found, if it can.
	Hint string
}

func (t *table) messagesPage(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	query := r.URL.Query()
	picked := selectionOf(query)
	filter, err := inspect.Table{Subscription: evtoutbox.Subscription{Name: t.subscription}, Admin: t.admin}.WithCopies(ctx, picked.filter())
	if err != nil {
		return err
	}
	subscriptions, err := t.admin.Subscriptions(ctx)
	if err != nil {
		return err
	}
	found, err := t.admin.List(ctx, evtoutbox.ListRequest{Filter: filter, After: query.Get("after"), Limit: pageSize})
	if err != nil {
		return err
	}
	return t.render(w, r, page{Template: "messages", Title: "Messages", Data: messagesView{
		Selection: picked, Next: found.Next, Later: query.Get("after") != "", Subscriptions: subscriptions, Wider: len(filter.IDs) > 1,
		Records: found.Records, Hint: whyNone(picked, len(subscriptions) > 0),
	}})
}

func whyNone(picked selection, copies bool) string {
	switch hint := inspect.WildcardHint(picked.Topic); {
	case hint != "":
		return hint
	case picked.Status != "" && picked.Status != evtoutbox.StatusPublished || picked.Error+picked.Exact != "" || picked.InLine:
		return ""
	case copies:
		return "One that has been copied may no longer be stored here."
	}
	return "One that has been delivered may no longer be stored."
}

type messageView struct {
	evtoutbox.Details

	MessageID  string
	Selection  selection
	Retry      confirmation
	HeaderRows []headerRow
	Body       payloadView

	// Why says why it waits, unless it was published. Reasons has that of its copies too.
	Why     *inspect.Finding
	Reasons inspect.Reasons
}

type headerRow struct {
	Name, Value string
	Hidden      bool
}

type goneView struct {
	ID          string
	DeliveredAt time.Time
}

func (t *table) show(r *http.Request) (evtoutbox.Details, error) {
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	id := r.URL.Query().Get("id")
	if id == "" {
		return evtoutbox.Details{}, fmt.Errorf("%w: the address names no message", evtoutbox.ErrInvalidRequest)
	}
	details, err := t.admin.Show(ctx, id)
	if err == nil && details.Copied && details.ID != id { // It was the stored ID of one copy.
		return t.admin.Show(ctx, details.ID)
	}
	return details, err
}

func (t *table) messagePage(w http.ResponseWriter, r *http.Request) error {
	began := time.Now()
	details, err := t.show(r)
	if errors.Is(err, evtoutbox.ErrNotFound) {
		return t.gonePage(w, r)
	}
	if err != nil {
		return err
	}
	reasons, err := t.why(r.Context(), details)
	if err != nil {
		return err
	}
	picked := selectRecord(details.Record)
	return t.render(w, r, page{
		Template: "message", Title: "Message", Live: true, // Someone may discard or replay even one that is at rest.
		Data: messageView{
			Why: reasons.Of(t.subscription, details.ID), Reasons: reasons,
			Details: details, MessageID: inspect.MessageID(t.subscription, details.ID), Selection: picked, HeaderRows: headerRows(details.Headers),
			Retry: newConfirmation(evtoutbox.ActionRetry, picked, inspect.CountedFrom(details.Record), began),
			Body:  viewPayload(details.Payload, r.URL.Query().Get("view") == "hex"),
		},
	})
}

func (t *table) why(ctx context.Context, details evtoutbox.Details) (inspect.Reasons, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if t.subscription != "" { // It is asked as of the one copy of an original that has gone.
		copies := evtoutbox.Copy{Subscription: t.subscription, Stored: []evtoutbox.Details{details}}
		details = evtoutbox.Details{Record: evtoutbox.Record{Status: evtoutbox.StatusPublished}, Copies: []evtoutbox.Copy{copies}}
	}
	return inspect.Why(ctx, t.outbox.admin, details, inspect.Options{Inbox: t.isInbox})
}

func (t *table) gonePage(w http.ResponseWriter, r *http.Request) error {
	id := r.URL.Query().Get("id")
	view := goneView{ID: id, DeliveredAt: t.activity.deliveredAt(id)}
	gone := page{Template: "gone", Title: "Message", Data: view}
	if view.DeliveredAt.IsZero() {
		// The store deletes a message a moment before the hook says so.
		gone.Status, gone.Live = http.StatusNotFound, true
	}
	return t.render(w, r, gone)
}

func headerRows(headers map[string]string) []headerRow {
	credentials := []string{"authorization", "proxy-authorization", "cookie", "x-api-key"}
	rows := make([]headerRow, 0, len(headers))
	for _, name := range slices.Sorted(maps.Keys(headers)) {
		if slices.Contains(credentials, strings.ToLower(name)) {
			rows = append(rows, headerRow{Name: name, Hidden: true})
		} else {
			rows = append(rows, headerRow{Name: name, Value: headers[name]})
		}
	}
	return rows
}

func (t *table) downloadPayload(w http.ResponseWriter, r *http.Request) error {
	details, err := t.show(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", `attachment; filename="payload.bin"`)
	_, _ = w.Write(details.Payload) // The client has gone.
	return nil
}
