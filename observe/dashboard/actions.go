package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	"github.com/evtoutbox/outbox/evtoutbox"
)

var errReadOnly = errors.New("this dashboard is read-only; enable its actions, or use the command line")

const (
	repairStep      = 500
	maxErrorsListed = 1000
)

// repairOf reads a repair from an address. It always names the status that the viewer
// saw, so that a message that has moved on since is left alone.
func repairOf(r *http.Request) (evtoutbox.Action, selection, error) {
	// URL.Query would drop a part that it cannot read, and so widen the selection.
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return "", selection{}, fmt.Errorf("%w: %w", evtoutbox.ErrInvalidRequest, err)
	}
	action, picked := evtoutbox.Action(query.Get("action")), selectionOf(query)
	if query.Has("id") {
		if picked.ID = query.Get("id"); picked.ID == "" { // A bad row's may have spaces.
			return "", selection{}, fmt.Errorf("%w: the address names no message", evtoutbox.ErrInvalidRequest)
		}
	}
	if !slices.Contains(action.AppliesTo(), picked.Status) {
		return "", selection{}, fmt.Errorf("%w: the action %.20q does not apply to the status %.20q", evtoutbox.ErrInvalidRequest, action, picked.Status)
	}
	return action, picked, nil
}

type confirmView struct {
	Action    string
	Selection selection
	Count     int
	Groups    []errorGroup
}

// confirmPage shows exactly what a repair would touch.
func (d *Dashboard) confirmPage(w http.ResponseWriter, r *http.Request) error {
	action, picked, err := repairOf(r)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
	defer cancel()
	groups, err := d.admin.Summarize(ctx, evtoutbox.SummarizeRequest{Filter: picked.filter(), By: evtoutbox.GroupByError, Limit: maxErrorsListed})
	if err != nil {
		return err
	}
	view := confirmView{Action: string(action), Selection: picked}
	for _, group := range groups {
		if picked.admits(group.Value) {
			view.Count += group.ByStatus[picked.Status]
			view.Groups = append(view.Groups, errorGroup{Error: group.Value, Count: group.ByStatus[picked.Status]})
		}
	}
	if len(groups) == maxErrorsListed && picked.Exact == "" {
		// Errors that name their message make too many groups to add up.
		if view.Count, err = d.admin.Repair(ctx, evtoutbox.RepairRequest{Action: action, Filter: picked.filter(), DryRun: true}); err != nil {
			return err
		}
	}
	return d.render(w, r, page{Template: "confirm", Title: "Confirm", Data: view})
}

func (d *Dashboard) repair(w http.ResponseWriter, r *http.Request) error {
	action, picked, err := repairOf(r)
	if err != nil {
		return err
	}
	limit, err := strconv.Atoi(r.URL.Query().Get("limit"))
	if err != nil || limit < 1 {
		return fmt.Errorf("%w: limit must be the number of messages that was confirmed", evtoutbox.ErrInvalidRequest)
	}
	followed := picked.ID != "" && (action == evtoutbox.ActionRetry || action == evtoutbox.ActionReplay)
	if followed {
		d.activity.await(picked.ID)
	}
	done, err := d.repairUpTo(r.Context(), action, picked, limit)
	d.snapshots.Expire()
	if err != nil {
		return fmt.Errorf("stopped after %s, and can be run again for the rest: %w", plural(done, "message", "messages"), err)
	}
	next, outcome := "", url.Values{"done": {string(action)}, "count": {strconv.Itoa(done)}}
	if followed {
		next = "message"
		outcome.Set("id", picked.ID)
	}
	redirect(w, address(next, outcome))
	return nil
}

// repairUpTo repairs the oldest of the selection. The limit keeps it from going on to
// messages that failed after the viewer had looked.
func (d *Dashboard) repairUpTo(ctx context.Context, action evtoutbox.Action, picked selection, limit int) (done int, err error) {
	list := evtoutbox.ListRequest{Filter: picked.filter(), Limit: repairStep}
	for {
		found, err := d.admin.List(ctx, list)
		if err != nil {
			return done, err
		}
		step := picked.filter()
		step.IDs = nil
		for _, record := range found.Records {
			if picked.admits(record.LastError) && len(step.IDs) < limit {
				step.IDs = append(step.IDs, record.ID)
			}
		}
		picks := len(step.IDs)
		if picks == 1 && picked.ID == "" {
			// Admin retries a message that was set aside if its ID is the only one given,
			// and the viewer did not ask for this one by its ID.
			step.IDs = append(step.IDs, step.IDs[0])
		}
		if picks > 0 {
			n, err := d.admin.Repair(ctx, evtoutbox.RepairRequest{Action: action, Filter: step})
			if done += n; err != nil {
				return done, err
			}
		}
		if limit -= picks; limit == 0 || found.Next == "" {
			return done, nil
		}
		list.After = found.Next
	}
}

func (d *Dashboard) setPaused(set func(ctx context.Context, topic string) error) func(http.ResponseWriter, *http.Request) error {
	return func(w http.ResponseWriter, r *http.Request) error {
		if err := set(r.Context(), r.URL.Query().Get("topic")); err != nil {
			return err
		}
		d.snapshots.Expire()
		redirect(w, "topics")
		return nil
	}
}

// noticeOf says how the repair that led to a page went.
func noticeOf(query url.Values) string {
	verb := map[evtoutbox.Action]string{
		evtoutbox.ActionRetry: "Retried", evtoutbox.ActionDiscard: "Discarded", evtoutbox.ActionCancel: "Cancelled", evtoutbox.ActionReplay: "Replayed",
	}[evtoutbox.Action(query.Get("done"))]
	count, err := strconv.Atoi(query.Get("count"))
	switch {
	case verb == "" || err != nil || count < 0:
		return ""
	case count == 0:
		return "Nothing was changed: the messages had already moved on. One that an inbox set aside is retried only from its own page."
	}
	return verb + " " + plural(count, "message", "messages") + "."
}
