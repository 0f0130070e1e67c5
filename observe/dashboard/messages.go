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
		Records: slices.DeleteFunc(found.Records, func(r evtoutbox.Record) bool { return !picked.admits(r.LastError) }),
	}})
}

type messageView struct {
	evtoutbox.Details

	MessageID  string
	Selection  selection
	Retry      confirmation
	HeaderRows []headerRow
	Body       payloadView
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
	picked, moving := selectRecord(details.Record), isMoving(details)
	for _, copies := range details.Copies {
		moving = moving || slices.ContainsFunc(copies.Stored, isMoving)
	}
	return t.render(w, r, page{
		Template: "message", Title: "Message",
		Live: moving,
		Data: messageView{
			Details: details, MessageID: inspect.MessageID(t.subscription, details.ID), Selection: picked, HeaderRows: headerRows(details.Headers),
			Retry: newConfirmation(evtoutbox.ActionRetry, picked, inspect.CountedFrom(details.Record), began),
			Body:  viewPayload(details.Payload, r.URL.Query().Get("view") == "hex"),
		},
	})
}

func isMoving(d evtoutbox.Details) bool {
	return d.Status != evtoutbox.StatusPublished && d.Status != evtoutbox.StatusAbandoned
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
