package dashboard

import (
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/internal/inspect"
)

const (
	// A confirmation covers what can be counted within both limits, and says if there is
	// more. Proxies commonly give up after a minute.
	maxCounted   = 2_000_000
	countTimeout = 45 * time.Second

	// maxInForm is the most messages whose fingerprints travel in the form, where any
	// replica finds them. They take about 100 KB, which proxies let through.
	maxInForm     = 10_000
	maxFormLength = 2 * maxInForm * inspect.FingerprintSize

	// maxLargeCounts is how many counts of more than that may run at once.
	maxLargeCounts = 2

	maxErrorsCounted = 200
)

// confirmation is a repair that a viewer was offered. All of it is in the form's address.
type confirmation struct {
	Action    evtoutbox.Action
	Selection selection
	Count     int

	// digest is that of the counted messages, and at is when the count began.
	digest string
	at     time.Time
}

func newConfirmation(action evtoutbox.Action, picked selection, counted inspect.Counted, at time.Time) confirmation {
	return confirmation{Action: action, Selection: picked, Count: counted.Len(), digest: counted.Digest(), at: at}
}

// Link is the form's address.
func (c confirmation) Link() string {
	return c.Selection.Link("repair", "action", string(c.Action), "limit", strconv.Itoa(c.Count),
		"digest", c.digest, "at", strconv.FormatInt(c.at.UnixMicro(), 10))
}

func confirmationOf(r *http.Request) (c confirmation, err error) {
	if c.Action, c.Selection, err = repairOf(r); err != nil {
		return c, err
	}
	query := r.URL.Query()
	if c.Count, err = strconv.Atoi(query.Get("limit")); err != nil || c.Count < 1 || c.Count > maxCounted {
		return c, fmt.Errorf("%w: limit must be the number of messages that was confirmed", evtoutbox.ErrInvalidRequest)
	}
	at, _ := strconv.ParseInt(query.Get("at"), 10, 64) // Without a time, it is older than every repair.
	c.digest, c.at = query.Get("digest"), time.UnixMicro(at)
	return c, nil
}

// repairOf reads a repair from an address, which always names the status that the viewer saw.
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
	confirmation

	Fingerprints string
	Groups       []errorGroup

	// More says that the count ended before the selection did.
	More bool

	// SetAside says that messages match, and that an inbox set them all aside.
	SetAside bool

	// Back is the address, from the top, of the page that led here.
	Back string
}

// confirmPage counts the messages. The repair then changes only those.
func (t *table) confirmPage(w http.ResponseWriter, r *http.Request) error {
	action, picked, err := repairOf(r)
	if err != nil {
		return err
	}
	var view confirmView
	began, byError := time.Now(), map[string]int{}
	counted, err := t.count(r.Context(), action, picked, func(record evtoutbox.Record, soFar int) bool {
		if view.More = soFar == maxCounted || soFar > 0 && time.Since(began) > countTimeout; view.More {
			return false
		}
		if len(byError) < maxErrorsCounted || byError[record.LastError] > 0 {
			byError[record.LastError]++
		}
		return true
	})
	if err != nil {
		return err
	}
	if counted.Len() == 0 && action == evtoutbox.ActionRetry && t.isInbox {
		ctx, cancel := context.WithTimeout(r.Context(), queryTimeout)
		defer cancel()
		passedOver, _ := t.admin.List(ctx, evtoutbox.ListRequest{Filter: picked.filter(), Limit: 1}) // It only adds a hint.
		view.SetAside = len(passedOver.Records) > 0
	}
	if view.Back = t.ownPage(r.URL.Query().Get("from")); !r.URL.Query().Has("from") {
		list := t.placeOf(r.URL.Path)
		list.page = "messages"
		view.Back = list.address(picked.values())
	}
	counted.AwaitUnique(r.Context())
	view.confirmation = newConfirmation(action, picked, counted, began)
	t.counts.add(view.digest, counted)
	if counted.Len() <= maxInForm {
		view.Fingerprints = base64.RawURLEncoding.EncodeToString(counted.Bytes())
	}
	for _, text := range slices.Sorted(maps.Keys(byError)) {
		view.Groups = append(view.Groups, errorGroup{Error: text, Count: byError[text]})
	}
	slices.SortStableFunc(view.Groups, func(a, b errorGroup) int { return cmp.Compare(b.Count, a.Count) })
	return t.render(w, r, page{Template: "confirm", Title: "Confirm", Data: view})
}

// count is [inspect.Count], in which large counts take turns, so that memory is bounded
// however many viewers ask.
func (t *table) count(ctx context.Context, action evtoutbox.Action, picked selection, accept func(evtoutbox.Record, int) bool) (inspect.Counted, error) {
	ctx, watch := newStepWatch(ctx)
	defer watch.stop()
	req, hasTurn := picked.request(action), false
	req.Progress = func(soFar int) {
		if soFar > maxInForm && !hasTurn {
			watch.timer.Stop()
			select {
			case t.largeCounts <- struct{}{}:
				hasTurn = true
			case <-ctx.Done():
			}
		}
		watch.nextStep(soFar)
	}
	defer func() {
		if hasTurn {
			<-t.largeCounts
		}
	}()
	return inspect.Count(ctx, t.admin, req, accept)
}

// recall finds the messages that a confirmation counted: in its form, in this process's
// memory, or else as the oldest of the selection. It returns none if all of those differ.
func (t *table) recall(ctx context.Context, c confirmation, inForm string) (inspect.Counted, error) {
	data, _ := base64.RawURLEncoding.DecodeString(inForm) // The digest tells if it is damaged.
	if counted := inspect.ParseCounted(data); counted.Digest() == c.digest {
		return counted, nil
	}
	if counted, found := t.counts.find(c.digest); found {
		return counted, nil
	}
	counted, err := t.count(ctx, c.Action, c.Selection, func(_ evtoutbox.Record, soFar int) bool { return soFar < c.Count })
	if err != nil || counted.Digest() != c.digest {
		return inspect.Counted{}, err
	}
	return counted, nil
}

// stepWatch ends work, however long, once one of its steps has taken queryTimeout.
type stepWatch struct {
	timer  *time.Timer
	cancel context.CancelCauseFunc
}

func newStepWatch(ctx context.Context) (context.Context, stepWatch) {
	ctx, cancel := context.WithCancelCause(ctx)
	return ctx, stepWatch{time.AfterFunc(queryTimeout, func() { cancel(context.DeadlineExceeded) }), cancel}
}

func (w stepWatch) nextStep(int) { w.timer.Reset(queryTimeout) }

func (w stepWatch) stop() {
	w.timer.Stop()
	w.cancel(nil)
}
