package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

var (
	errReadOnly     = errors.New("this dashboard is read-only; enable its actions, or use the command line")
	errCountUnknown = errors.New("the messages that were counted can no longer be identified")
)

// actionsFor returns what is offered for messages in a status, the likeliest first.
func actionsFor(status evtoutbox.Status) []evtoutbox.Action {
	if status == evtoutbox.StatusScheduled { // For a scheduled message, cancel does what discard would.
		return []evtoutbox.Action{evtoutbox.ActionCancel}
	}
	all := []evtoutbox.Action{evtoutbox.ActionRetry, evtoutbox.ActionReplay, evtoutbox.ActionDiscard}
	return slices.DeleteFunc(all, func(action evtoutbox.Action) bool { return !slices.Contains(action.AppliesTo(), status) })
}

// repair acts on a confirmation, once.
func (t *table) repair(w http.ResponseWriter, r *http.Request) error {
	c, err := confirmationOf(r)
	if err != nil {
		return err
	}
	retriesOne := c.Selection.ID != "" && c.Action == evtoutbox.ActionRetry
	if retriesOne && c.digest == "" { // This needs no confirmation, so a script can ask for it by ID alone.
		began := time.Now()
		counted, err := t.count(r.Context(), c.Action, c.Selection, func(evtoutbox.Record, int) bool { return true })
		if err != nil {
			return err
		}
		c = newConfirmation(c.Action, c.Selection, counted, began)
	}
	followed := retriesOne || c.Selection.ID != "" && c.Action == evtoutbox.ActionReplay
	if followed {
		t.activity.await(c.Selection.ID)
	}
	r.Body = http.MaxBytesReader(w, r.Body, maxFormLength)
	inForm := r.PostFormValue("fingerprints")

	run, isNew := t.repairs.begin(c)
	if isNew {
		// A browser drops the request at a second click, and a proxy at its time limit.
		t.runRepair(context.WithoutCancel(r.Context()), run, inForm)
	}
	select {
	case <-run.ended:
	case <-r.Context().Done():
		return r.Context().Err()
	}

	next, query := "", url.Values{}
	switch unknown := errors.Is(run.err, errCountUnknown); {
	case run.err != nil && !unknown:
		return fmt.Errorf("stopped after %s of %s; confirm it again for the rest: %w", number(run.result.Done), plural(run.Count, "message", "messages"), run.err)
	case followed:
		next, query = "message", url.Values{"id": {c.Selection.ID}}
	case unknown:
		next, query = "confirm", c.Selection.values()
		query.Set("action", string(c.Action))
	}
	redirect(w, address(next, withOutcome(query, run, isNew)))
	return nil
}

func (t *table) runRepair(ctx context.Context, run *repairRun, inForm string) {
	defer t.repairs.end(run)
	defer t.expire()
	counted, err := t.recall(ctx, run.confirmation, inForm)
	taken, ok := t.repairs.reserve(run, counted)
	if err != nil || !ok || counted.Len() == 0 {
		run.err = cmp.Or(err, errCountUnknown)
		return
	}
	ctx, watch := newStepWatch(ctx)
	defer watch.stop()
	req := run.Selection.request(run.Action)
	req.Progress, req.Only = watch.nextStep, func(r evtoutbox.Record) bool {
		return !slices.ContainsFunc(taken, func(other inspect.Counted) bool { return other.Has(r) })
	}
	if run.result, run.err = counted.Repair(ctx, t.admin, req); run.err != nil {
		// There may be nobody left to read the page.
		t.log.ErrorContext(ctx, "a repair stopped early", "action", string(run.Action), "done", run.result.Done, "counted", run.Count, "error", run.err)
	}
}

// withOutcome adds what noticeOf reads.
func withOutcome(query url.Values, run *repairRun, isNew bool) url.Values {
	query.Set("done", string(run.Action))
	query.Set("count", strconv.Itoa(run.result.Done))
	query.Set("left", strconv.Itoa(run.result.Left))
	if !isNew {
		query.Set("note", "repeat")
	} else if run.result.Others {
		query.Set("note", "others")
	}
	return query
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
		return "Nothing was changed: the messages are no longer those that were counted."
	}
	notice := verb + " " + plural(count, "message", "messages") + "."
	if left, _ := strconv.Atoi(query.Get("left")); left > 0 {
		notice += " Left " + number(left) + " that had changed since the count."
	}
	return notice + map[string]string{
		"others": " Other messages match now, and were not touched.",
		"repeat": " An earlier click did that. Nothing more was changed.",
	}[query.Get("note")]
}
