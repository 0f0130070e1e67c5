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
}

func (d *Dashboard) messagesPage(w http.ResponseWriter, r *http.Request) error {
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	query := r.URL.Query()
	picked := selectionOf(query)
	found, err := d.admin.List(ctx, evtoutbox.ListRequest{Filter: picked.filter(), After: query.Get("after"), Limit: pageSize})
	if err != nil {
		return err
	}
	return d.render(w, r, page{Template: "messages", Title: "Messages", Data: messagesView{
		Selection: picked, Next: found.Next, Later: query.Get("after") != "",
		Records: slices.DeleteFunc(found.Records, func(r evtoutbox.Record) bool { return !picked.admits(r.LastError) }),
	}})
}

type messageView struct {
	evtoutbox.Details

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

func (d *Dashboard) show(r *http.Request) (evtoutbox.Details, error) {
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	id := r.URL.Query().Get("id")
	if id == "" {
		return evtoutbox.Details{}, fmt.Errorf("%w: the address names no message", evtoutbox.ErrInvalidRequest)
	}
	return d.admin.Show(ctx, id)
}

func (d *Dashboard) messagePage(w http.ResponseWriter, r *http.Request) error {
	began := time.Now()
	details, err := d.show(r)
	if errors.Is(err, evtoutbox.ErrNotFound) {
		return d.gonePage(w, r)
	}
	if err != nil {
		return err
	}
	picked := selectRecord(details.Record)
	return d.render(w, r, page{
		Template: "message", Title: "Message",
		Live: details.Status != evtoutbox.StatusPublished && details.Status != evtoutbox.StatusAbandoned,
		Data: messageView{
			Details: details, Selection: picked, HeaderRows: headerRows(details.Headers),
			Retry: newConfirmation(evtoutbox.ActionRetry, picked, inspect.CountedFrom(details.Record), began),
			Body:  viewPayload(details.Payload, r.URL.Query().Get("view") == "hex"),
		},
	})
}

func (d *Dashboard) gonePage(w http.ResponseWriter, r *http.Request) error {
	id := r.URL.Query().Get("id")
	view := goneView{ID: id, DeliveredAt: d.activity.deliveredAt(id)}
	gone := page{Template: "gone", Title: "Message", Data: view}
	if view.DeliveredAt.IsZero() {
		// The store deletes a message a moment before the hook says so.
		gone.Status, gone.Live = http.StatusNotFound, true
	}
	return d.render(w, r, gone)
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

func (d *Dashboard) downloadPayload(w http.ResponseWriter, r *http.Request) error {
	details, err := d.show(r)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("Content-Disposition", `attachment; filename="payload.bin"`)
	_, _ = w.Write(details.Payload) // The client has gone.
	return nil
}
