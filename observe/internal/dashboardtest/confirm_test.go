package dashboardtest

import (
	"context"
	"errors"
	"fmt"
	"html"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/evtoutbox/outbox/evtoutbox"
	"github.com/evtoutbox/outbox/stores/memory"
)

const (
	discardAbandoned = "confirm?action=discard&status=abandoned"
	retryAbandoned   = "confirm?action=retry&status=abandoned"
)

var hiddenField = regexp.MustCompile(`<input type="hidden" name="([^"]*)" value="([^"]*)">`)

// formRequest is what a browser sends for the page's repair button.
func formRequest(t *testing.T, page string) *http.Request {
	t.Helper()
	fields := url.Values{}
	for _, field := range hiddenField.FindAllStringSubmatch(page, -1) {
		fields.Add(field[1], html.UnescapeString(field[2]))
	}
	r := request(http.MethodPost, target(t, page, "repair"), strings.NewReader(fields.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	return r
}

// click presses that button, and returns the words of the page that it leads to.
func (s *site) click(t *testing.T, page string) string {
	t.Helper()
	w := s.do(formRequest(t, page))
	require.Equal(t, http.StatusSeeOther, w.Code, w.Body.String())
	return s.read(w.Header().Get("Location"))
}

func (db database) add(t *testing.T, ids ...string) {
	t.Helper()
	msgs := make([]evtoutbox.Message, len(ids))
	for i, id := range ids {
		msgs[i] = order(id)
	}
	require.NoError(t, db.commit(t.Context(), msgs...))
}

// attempt claims the messages, and ends the attempt of each as the failure says.
func (db database) attempt(t *testing.T, failure evtoutbox.Failure, ids ...string) {
	t.Helper()
	batch, err := db.Claim(t.Context(), evtoutbox.ClaimRequest{IDs: ids, Limit: len(ids)})
	require.NoError(t, err)
	require.Len(t, batch.Messages(), len(ids))
	for _, failure.Message = range batch.Messages() {
		require.NoError(t, batch.Fail(t.Context(), failure))
	}
	require.NoError(t, batch.Close(t.Context()))
}

func (db database) abandon(t *testing.T, text string, ids ...string) {
	t.Helper()
	db.attempt(t, evtoutbox.Failure{Error: text, Abandon: evtoutbox.ReasonPermanent}, ids...)
}

func (db database) admin(t *testing.T) *evtoutbox.Admin {
	admin, err := evtoutbox.NewAdmin(db.Store, evtoutbox.AdminConfig{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	return admin
}

// repair is somebody else's, by the command line.
func (db database) repair(t *testing.T, action evtoutbox.Action, ids ...string) {
	t.Helper()
	done, err := db.admin(t).Repair(t.Context(), evtoutbox.RepairRequest{Action: action, Filter: evtoutbox.Filter{IDs: ids}})
	require.NoError(t, err)
	require.Equal(t, len(ids), done)
}

func (db database) abandoned(t *testing.T) (ids []string) {
	t.Helper()
	page, err := db.admin(t).List(t.Context(), evtoutbox.ListRequest{Filter: evtoutbox.Filter{Statuses: []evtoutbox.Status{evtoutbox.StatusAbandoned}}})
	require.NoError(t, err)
	for _, record := range page.Records {
		ids = append(ids, record.ID)
	}
	return ids
}

func onEveryStore(t *testing.T, test func(*testing.T, database)) {
	t.Parallel()
	for name, open := range databases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, open(t))
		})
	}
}

func TestDiscardSparesOlderMessagesThatWereAbandonedAfterTheCount(t *testing.T) {
	onEveryStore(t, func(t *testing.T, db database) {
		db.add(t, "old1", "old2", "old3", "m1", "m2", "m3")
		db.abandon(t, "refused", "m1", "m2", "m3")
		s := db.site(t)
		confirmation := s.get(discardAbandoned)
		require.Contains(t, words(confirmation), "Discard 3 messages?")
		db.abandon(t, "refused", "old1", "old2", "old3")

		result := s.click(t, confirmation)
		assert.Equal(t, []string{"old1", "old2", "old3"}, db.abandoned(t))
		assert.Contains(t, result, "Discarded 3 messages. Other messages match now, and were not touched.")

		assert.Contains(t, s.click(t, confirmation), "Nothing more was changed")
		assert.Contains(t, db.site(t).click(t, confirmation), "Nothing was changed", "on another replica")
		assert.Equal(t, []string{"old1", "old2", "old3"}, db.abandoned(t))
	})
}

func TestAnotherReplicaDiscardsOnlyWhatIsStillAsItWasCounted(t *testing.T) {
	onEveryStore(t, func(t *testing.T, db database) {
		db.add(t, "entered", "retried", "failed-anew", "reused", "same")
		db.abandon(t, "refused", "retried", "failed-anew", "reused", "same")
		confirmation := db.site(t).get(discardAbandoned)

		db.repair(t, evtoutbox.ActionRetry, "retried", "failed-anew")
		db.repair(t, evtoutbox.ActionDiscard, "reused")
		db.add(t, "reused")
		db.abandon(t, "refused", "entered", "reused")
		db.abandon(t, "another cause", "failed-anew")

		result := db.site(t).click(t, confirmation)
		assert.Equal(t, []string{"entered", "failed-anew", "reused"}, db.abandoned(t))
		assert.Contains(t, result, "Discarded 1 message. Left 3 that had changed since the count.")
	})
}

// A retry clears the counters, so the store shows no trace of it once it has failed again.
func TestMessagesThatWereRetriedAndAbandonedAgainNeedANewConfirmation(t *testing.T) {
	onEveryStore(t, func(t *testing.T, db database) {
		db.add(t, "m1", "m2", "m3")
		db.abandon(t, "refused", "m1", "m2")
		db.abandon(t, "too large", "m3")
		s := db.site(t)
		group := retryAbandoned + "&error=refused"
		retry, secondTab, ownPage, discard := s.get(group), s.get(group), s.get("message?id=m1"), s.get(discardAbandoned)
		require.Contains(t, s.click(t, retry), "Retried 2 messages.")
		db.abandon(t, "refused", "m1", "m2")

		for _, page := range []string{retry, secondTab, ownPage} {
			s.click(t, page)
			require.Equal(t, []string{"m1", "m2", "m3"}, db.abandoned(t))
		}
		assert.Contains(t, s.click(t, discard), "Discarded 1 message. Left 2")
		assert.Contains(t, s.click(t, s.get("message?id=m1")), "Retried 1 message.")
		assert.Contains(t, s.click(t, s.get(group)), "Retried 1 message.")
	})
}

func TestRetryingMessageThatHasOnlyFailedAgainIsStillTheOneCounted(t *testing.T) {
	db := inMemory(t)
	db.add(t, "m1")
	db.attempt(t, evtoutbox.Failure{Error: "timeout", Counted: true}, "m1")
	s := db.site(t)
	discard := s.get("confirm?action=discard&status=retrying")
	db.attempt(t, evtoutbox.Failure{Error: "timeout", Counted: true}, "m1")
	assert.Contains(t, s.click(t, discard), "Discarded 1 message.")
}

func TestCancelAndReplayTouchOnlyWhatWasCounted(t *testing.T) {
	db := inMemory(t)
	db.add(t, "m1")
	db.drain(t, nil)
	s := db.site(t)
	replay := s.get("confirm?action=replay&status=published&id=m1")
	assert.Contains(t, s.click(t, replay), "Replayed 1 message.")
	db.drain(t, nil)
	assert.Contains(t, db.site(t).click(t, replay), "Nothing was changed")

	reminder := order("reminder")
	reminder.DeliverAfter = time.Now().Add(time.Hour)
	require.NoError(t, db.commit(t.Context(), reminder))
	cancel := s.get("confirm?action=cancel&status=scheduled")
	db.repair(t, evtoutbox.ActionCancel, "reminder")
	require.NoError(t, db.commit(t.Context(), reminder))
	assert.Contains(t, s.click(t, cancel), "Nothing was changed")
	assert.Contains(t, s.click(t, s.get("confirm?action=cancel&status=scheduled")), "Cancelled 1 message.")
}

// steppedStore counts the messages that are listed, and calls back after each step of a repair.
type steppedStore struct {
	*memory.Store

	listed    int
	afterStep func() error
}

func (s *steppedStore) List(ctx context.Context, req evtoutbox.ListRequest) (evtoutbox.Page, error) {
	page, err := s.Store.List(ctx, req)
	s.listed += len(page.Records)
	return page, err
}

func (s *steppedStore) Repair(ctx context.Context, action evtoutbox.Action, records ...evtoutbox.Record) ([]string, error) {
	changed, err := s.Store.Repair(ctx, action, records...)
	if err == nil && s.afterStep != nil {
		err = s.afterStep()
	}
	return changed, err
}

// crowded returns a store in which "older" is pending, and so many others are abandoned.
func crowded(t *testing.T, n int) (database, *steppedStore) {
	db := inMemory(t)
	require.NoError(t, db.commit(t.Context(), evtoutbox.Message{ID: "older", Topic: "held"}))
	for i := range n {
		db.add(t, fmt.Sprint("m", i))
	}
	batch, err := db.Claim(t.Context(), evtoutbox.ClaimRequest{Limit: n, SkipTopics: []string{"held"}})
	require.NoError(t, err)
	var failures []evtoutbox.Failure
	for _, msg := range batch.Messages() {
		failures = append(failures, evtoutbox.Failure{Message: msg, Error: "refused", Abandon: evtoutbox.ReasonPermanent})
	}
	require.NoError(t, batch.Fail(t.Context(), failures...))
	stepped := &steppedStore{Store: db.Store.(*memory.Store)}
	db.Store = stepped
	return db, stepped
}

// A browser drops its first request when the second click sends another.
func TestDoubleClickRunsOnceAndToTheEnd(t *testing.T) {
	db, store := crowded(t, 1200)
	s := db.site(t)
	confirmation := s.get(discardAbandoned)
	db.abandon(t, "refused", "older")

	ctx, drop := context.WithCancel(t.Context())
	defer drop()
	dropped := make(chan struct{})
	store.afterStep = sync.OnceValue(func() error {
		drop()
		close(dropped)
		return nil
	})
	var first sync.WaitGroup
	r := formRequest(t, confirmation).WithContext(ctx)
	first.Go(func() { s.do(r) })
	<-dropped
	result := s.click(t, confirmation)
	first.Wait()
	assert.Contains(t, result, "Discarded 1,200 messages.")
	assert.Equal(t, []string{"older"}, db.abandoned(t))
}

func TestRepairThatFailsSaysHowFarItGot(t *testing.T) {
	db, store := crowded(t, 1200)
	store.afterStep = func() error { return errors.New("connection reset") }
	s := db.site(t)
	w := s.do(formRequest(t, s.get(discardAbandoned)))
	assert.Equal(t, http.StatusServiceUnavailable, w.Code)
	assert.Regexp(t, "stopped after 500 of 1,200 messages.*connection reset", words(w.Body.String()))
}

func TestSelectionTooLargeForItsForm(t *testing.T) {
	const n = 12_000
	t.Run("unchanged, on another replica", func(t *testing.T) {
		db, store := crowded(t, n)
		confirmation := db.site(t).get(discardAbandoned)
		assert.Less(t, len(confirmation), 10_000)
		db.add(t, "newer")
		db.abandon(t, "refused", "newer")
		assert.Contains(t, db.site(t).click(t, confirmation), "Discarded 12,000 messages.")
		assert.Less(t, store.listed, 3*n+1000, "it is read to count, to compare and to repair")
		assert.Equal(t, []string{"newer"}, db.abandoned(t))
	})
	t.Run("as many left as entered", func(t *testing.T) {
		db, _ := crowded(t, n)
		s := db.site(t)
		confirmation := s.get(discardAbandoned)
		db.repair(t, evtoutbox.ActionRetry, "m7")
		db.abandon(t, "refused", "older")
		assert.Regexp(t, `Nothing was changed.* Discard 12,000 messages\?`, db.site(t).click(t, confirmation), "another replica asks again")
		assert.Contains(t, s.click(t, confirmation), "Discarded 11,999 messages. Left 1 that")
		assert.Equal(t, []string{"older"}, db.abandoned(t))
	})
}

func TestOpenConfirmationsDoNotPileUp(t *testing.T) {
	db, _ := crowded(t, 400)
	s := db.site(t)
	heapAfter := func(from, to int) int {
		for i := from; i < to; i++ {
			db.add(t, fmt.Sprint("more", i)) // Each confirmation is of another selection.
			db.abandon(t, "refused", fmt.Sprint("more", i))
			s.get(discardAbandoned)
			db.repair(t, evtoutbox.ActionDiscard, fmt.Sprint("more", i))
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heapAfter(0, 50)
	assert.Less(t, heapAfter(50, 450)-before, 400*400*8/2)
	runtime.KeepAlive(s)
}
